"""Installs published packages, each in its own directory under `.envs/`. Needs `uv` and `npm` on the PATH."""

import hashlib
import shutil
import subprocess
import sys

from tests.support.frontends import ROOT

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}


def _install_once(key, *commands):
    directory = ROOT / ".envs" / hashlib.sha256(repr(key).encode()).hexdigest()[:12]
    if not (directory / "installed").exists():
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        for command in commands:
            subprocess.run(command, cwd=directory, check=True, timeout=900)
        (directory / "installed").write_text(repr(key))
    return directory


def install_python(*requirements, with_checkout=False, python=sys.executable):
    """Return the interpreter of an environment with `requirements`, and with this checkout if `with_checkout`.

    `python` is the base interpreter, as a path or a version.
    """
    checkout = ["--editable", str(ROOT)] if with_checkout else []
    directory = _install_once(
        (requirements, with_checkout, python),
        ["uv", "venv", "--quiet", "--no-project", "--python", python, "venv"],
        ["uv", "pip", "install", "--quiet", "--python", "venv", *requirements, *checkout],
    )
    return directory / "venv/bin/python"


def install_node_modules(*packages):
    install = ["npm", "install", "--prefix", ".", "--no-audit", "--no-fund", "--no-package-lock", "--ignore-scripts"]
    return _install_once(packages, [*install, "--loglevel=error", *packages]) / "node_modules"


def get_node_server_command(name, version, *arguments):
    package = f"@modelcontextprotocol/{name}"
    return isolate_network(
        ["node", str(install_node_modules(f"{package}@{version}") / package / "dist/index.js"), *map(str, arguments)]
    )


def can_isolate():
    return shutil.which("unshare") is not None and subprocess.run(["unshare", "-rn", "true"]).returncode == 0


def isolate_network(command):
    """Return `command` in an empty network namespace where the system allows it, to block telemetry."""
    return ["unshare", "-rn", *command] if can_isolate() else command
