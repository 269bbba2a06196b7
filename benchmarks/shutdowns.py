"""100 shutdowns of the proxy at seeded random moments in a call, and the processes that they leave. For Linux."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from benchmarks.commands import COMMAND, HANDSHAKE

SHUTDOWN_COUNT, CONCURRENCY = 100, 5
EXIT_TIMEOUT_SECONDS = 0.5
"""The time for the kernel to end the processes that were sent SIGKILL."""
SERVER_SCRIPT = """
import json, os, signal, subprocess, sys, time
if sys.argv[1] == "True":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # The child inherits this.
child = subprocess.Popen(["sleep", "60"])
info = {"name": json.dumps([os.getpid(), child.pid]), "version": "1"}
for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "tools/call":
        time.sleep(float(sys.argv[2]))
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info},
        "tools/list": {"tools": [{"name": "build", "inputSchema": {"type": "object"}}]},
    }.get(request["method"], {"content": []})
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""
CALL = b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"build"}}\n'


def is_running(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def count_survivors(seed, prefix):
    """Shut down one server behind the command `prefix`, and return how many of its two processes are left."""
    generator = random.Random(seed)
    ignores_sigterm, call_seconds = generator.choice([False, True]), generator.choice([0.3, 1.5, 60, 60])
    send_signal, timeout = generator.choice([os.kill, os.killpg]), generator.choice([0.1, 0.5, 2, 2])
    command = [*prefix, sys.executable, "-S", "-c", SERVER_SCRIPT, str(ignores_sigterm), str(call_seconds)]
    with subprocess.Popen(
        command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, process_group=0
    ) as process:
        process.stdin.write(HANDSHAKE)
        pids = json.loads(json.loads(process.stdout.readline())["result"]["serverInfo"]["name"])
        process.stdin.write(CALL)
        time.sleep(0.3 * generator.random() ** 2)
        process.stdin.close()
        for signal_number in (signal.SIGTERM, signal.SIGKILL):
            try:
                process.wait(timeout)
            except subprocess.TimeoutExpired:
                send_signal(process.pid, signal_number)
    time.sleep(EXIT_TIMEOUT_SECONDS)
    survivors = list(filter(is_running, pids))
    for pid in survivors:
        os.kill(pid, signal.SIGKILL)
    return len(survivors)


def print_all():
    for label, prefix in (("the proxy", [*COMMAND, "proxy", "--"]), ("the server with no proxy", [])):
        with ThreadPoolExecutor(CONCURRENCY) as executor:
            counts = list(executor.map(count_survivors, range(SHUTDOWN_COUNT), [prefix] * SHUTDOWN_COUNT))
        print(f"{len(counts)} shutdowns of {label}: {sum(counts)} of {2 * len(counts)} processes left", flush=True)
