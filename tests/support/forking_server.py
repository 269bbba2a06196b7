"""A stdio server with a child process: `forking_server.py LOG_FILE [OPTION...]`. Each tool name selects a behavior."""

import json
import os
import signal
import subprocess
import sys
import time

log_path, *options = sys.argv[1:]


def log_entry(entry):
    with open(log_path, "a") as file:  # noqa: PTH123
        print(entry, file=file)


def send_message(**fields):
    message = {"jsonrpc": "2.0", **fields}
    print(json.dumps([message] if "batches" in options else message), flush=True)


def call_tool(name):
    if name.startswith("exit"):
        os._exit(int(name[-1]))
    if name == "block":
        time.sleep(60)
    elif name == "respond_at_eof":
        sys.stdin.read()
    elif name == "log":
        print("x" * 100_000, file=sys.stderr, flush=True)
    elif name == "flood":
        for _ in range(1000):
            send_message(method="notifications/message", params={"level": "info", "data": "x" * 100_000})
    return {"content": [{"type": "text", "text": name}]}


def handle_sigterm(*arguments):
    log_entry("SIGTERM")
    if "ignores_sigterm" not in options:
        os._exit(0)


signal.signal(signal.SIGTERM, handle_sigterm)
child_command = ["sh", "-c", "trap '' TERM; exec sleep 60"] if "stubborn_child" in options else ["sleep", "60"]
child_stdout = None if "child_inherits_stdout" in options else subprocess.DEVNULL
child = subprocess.Popen(child_command, stdin=subprocess.DEVNULL, stdout=child_stdout, stderr=subprocess.DEVNULL)
log_entry(f"start {os.getpid()}\nstart {child.pid}")
TOOL_NAMES = ("work", "exit0", "exit1", "block", "ignore", "respond_at_eof", "log", "flood")
for line in sys.stdin:
    request = json.loads(line)
    method, params = request["method"], request.get("params", {})
    log_entry(params.get("name", method))
    if "id" not in request or params.get("name") == "ignore":
        continue
    if method == "initialize":
        info = {"capabilities": {"tools": {}}, "serverInfo": {"name": "forking", "version": "1"}}
        send_message(id=request["id"], result={"protocolVersion": params["protocolVersion"], **info})
    elif method == "tools/list":
        fields = {"inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
        send_message(id=request["id"], result={"tools": [{"name": name, **fields} for name in TOOL_NAMES]})
    elif method == "tools/call":
        send_message(id=request["id"], result=call_tool(params["name"]))
    else:
        send_message(id=request["id"], error={"code": -32601, "message": "Method not found"})
