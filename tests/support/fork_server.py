"""A substitute for the Python executable that saves the second which a new interpreter takes to import the SDK.

The executable runs `fork_client.py`, which sends its arguments, environment, working directory and standard streams to
a server. The server has already imported the SDK and this package, and forks a process to run the program. Use
`sys.executable` instead to test imports, interpreter shutdown or process groups.
"""

import atexit
import gc
import marshal
import multiprocessing
import os
import pkgutil
import runpy
import shlex
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from importlib import import_module
from multiprocessing.connection import wait
from pathlib import Path

lazy from mcp_client_compat._deprecation.definitions import parse_definition_notices
lazy from mcp_client_compat._deprecation.scope import ListedNames

_PRELOADED_PACKAGES = ("anyio._core", "mcp.client", "mcp.server", "mcp.shared", "mcp_client_compat")
_PRELOADED_MODULES = ("anyio._backends._asyncio", "httpcore2", "jsonschema", "rich.logging")


@cache
def get_forked_python():
    """Return the path of the executable, whose directory also has `mcp-client-compat`. Starts the server once."""
    directory = tempfile.TemporaryDirectory()
    python, socket_path = Path(directory.name, "python"), f"{directory.name}/socket"
    client = [sys.executable, "-IS", str(Path(__file__).with_name("fork_client.py")), socket_path]
    for path, command in {
        python: client,
        python.with_name("mcp-client-compat"): [*client, "-m", "mcp_client_compat"],
    }.items():
        path.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        path.chmod(0o755)
    with socket.create_server(socket_path, family=socket.AF_UNIX) as listener:
        command = [sys.executable, "-P", __file__, str(listener.fileno()), python]
        server = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()])
    atexit.register(directory.cleanup)
    atexit.register(server.communicate)  # The server exits on EOF.
    return str(python)


def _preload_modules():
    names = list(_PRELOADED_MODULES)
    for package in map(import_module, _PRELOADED_PACKAGES):
        names += [module.name for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")]
    for name in names:
        if not name.endswith("__main__") and ".integrations." not in name:
            with suppress(ImportError):  # Some modules need mcp 2 or an optional dependency.
                import_module(name)


def _compile_notice_patterns():
    """Parse notices, since the parser takes longer to compile its patterns than a forked process takes to run."""
    for description in (
        "Deprecated: use `a_v2`. Removed on 1 June 2027.",
        "v1 已弃用，将于 2027-06-01 下线，请迁移到 v2",
    ):
        parse_definition_notices("a_v1", {"description": description}, {}, ListedNames(["a_v1", "a_v2"]))


def _run_program(descriptors, arguments, environment, working_directory):
    """Do what `python ARGUMENTS` does, for a script, `-m` or `-c`."""
    for target, descriptor in enumerate(descriptors):
        os.dup2(descriptor, target)
        os.close(descriptor)
    sys.stdin, sys.stdout = open(0, closefd=False), open(1, "w", closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    os.environb.clear()
    os.environb.update(environment)
    os.chdir(working_directory)
    match arguments:
        case ["-c", source, *rest]:
            sys.argv, sys.path[:0] = ["-c", *rest], [""]
            exec(source, {"__name__": "__main__"})
        case ["-m", module, *rest]:
            sys.argv, sys.path[:0] = ["-m", *rest], [working_directory]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *_]:
            sys.argv, sys.path[:0] = arguments, [str(Path(script).absolute().parent)]
            runpy.run_path(str(Path(script).absolute()), run_name="__main__")


def _start_process(connection):
    descriptors = socket.recv_fds(connection, 1, 3)[1]
    try:
        with connection.makefile("rb") as file:
            request = marshal.load(file)
        process = multiprocessing.get_context("fork").Process(target=_run_program, args=(descriptors, *request))
        process.start()
    finally:
        for descriptor in descriptors:
            os.close(descriptor)
    return process


def _send_number(connection, number):
    with suppress(OSError):  # The client may have been killed.
        connection.sendall(number.to_bytes(4, signed=True))


def _serve_clients(listener):
    """Fork a process for each client and send the client its pid and its exit code, until standard input ends."""
    processes = {}
    while True:
        ready = wait([sys.stdin, listener, *processes, *(process.sentinel for process in processes.values())])
        for connection, process in list(processes.items()):
            if {sys.stdin, connection, process.sentinel}.intersection(ready):
                process.kill()  # A readable connection means that the client was killed.
                process.join()
                with connection:
                    _send_number(connection, processes.pop(connection).exitcode)
        if sys.stdin in ready:
            return
        if listener in ready:
            connection = listener.accept()[0]
            with suppress(EOFError):  # The client was killed before it had sent its request.
                processes[connection] = _start_process(connection)
                _send_number(connection, processes[connection].pid)


if __name__ == "__main__":
    _preload_modules()
    _compile_notice_patterns()
    gc.freeze()  # A garbage collection in a forked process would otherwise copy every page.
    sys.executable = sys.argv[2]  # So that a program's own Python subprocesses are forked too.
    _serve_clients(socket.socket(fileno=int(sys.argv[1])))
