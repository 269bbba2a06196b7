"""A stdio server with one fault: `faulty_server.py FAULT LOG_FILE`. It logs each start and each request."""

import json
import os
import sys
import time

fault, log_path = sys.argv[1:]
info = {"capabilities": {"tools": {}}, "serverInfo": {"name": "quirky", "version": "1.0"}}
supports_only_oldest = fault in ("rejects_newer", "rejects_newer_and_exits", "answers_oldest")
is_modern = False


def log_entry(entry):
    with open(log_path, "a") as file:  # noqa: PTH123
        print(entry, file=file)


def send_response(request, **fields):
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **fields}), flush=True)


def discover(request):
    global is_modern
    if fault == "dies_with_pipe_open":
        sys.stdin.readline()
    if fault in ("exits_on_probe", "dies_with_pipe_open"):
        sys.exit(1)
    if fault == "wedges_on_probe":
        sys.stdin.read()
    elif fault == "slow_modern":
        is_modern = True
        send_response(request, result={"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}})
    elif fault != "ignores_probe":
        send_response(request, error={"code": -32601, "message": "Method not found"})
    if fault == "exits_after_probe":
        sys.exit(1)


def initialize(request):
    requested_version = request["params"]["protocolVersion"]
    if is_modern:
        send_response(request, error={"code": -32022, "message": "Unsupported", "data": {"supported": ["2026-07-28"]}})
    elif fault.startswith("rejects_newer") and requested_version != "2024-11-05":
        send_response(request, error={"code": -32602, "message": "Unsupported protocol version"})
        if fault.endswith("exits"):
            sys.exit(1)
    else:
        send_response(
            request, result={"protocolVersion": "2024-11-05" if supports_only_oldest else requested_version, **info}
        )


def list_tools(request):
    hints = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"} if is_modern else {}
    if fault == "exits_after_listing":
        os.close(0)  # First, so that no later request can be written.
    send_response(request, result={"tools": [{"name": "a", "inputSchema": {"type": "object"}}], **hints})
    if fault == "exits_after_listing":
        sys.exit(1)


log_entry(f"start {os.getpid()}")
if fault == "never_starts":
    sys.exit(1)
if fault.startswith("slow"):
    time.sleep(1)
for line in iter(sys.stdin.readline, ""):
    message = json.loads(line)
    log_entry(message["method"])
    if fault == "exits_on_request" and message["method"] == "custom/work":
        sys.exit(1)
    if handler := {"server/discover": discover, "initialize": initialize, "tools/list": list_tools}.get(
        message["method"]
    ):
        handler(message)
