"""A stdio server that lists a file's tools without parsing them: `listing_server.py TOOLS_JSON`.

It starts in a few milliseconds, so that its start-up does not hide the client's share of a short session.
"""

import json
import sys

with open(sys.argv[1], "rb") as file:  # noqa: PTH123  Importing pathlib would slow the start.
    tools_json = file.read()
CACHE_HINTS = b'"ttlMs":0,"cacheScope":"public"'
RESULT_FIELDS = {
    "server/discover": b'"supportedVersions":["2026-07-28"],"capabilities":{"tools":{}},' + CACHE_HINTS,
    "tools/list": b'"tools":%b,%b' % (tools_json, CACHE_HINTS),
    "tools/call": b'"content":[{"type":"text","text":"ok"}]',
}
for line in sys.stdin.buffer:
    if "id" in (request := json.loads(line)):
        response = b'{"jsonrpc":"2.0","id":%b,"result":{"resultType":"complete",%b}}\n'
        sys.stdout.buffer.write(response % (json.dumps(request["id"]).encode(), RESULT_FIELDS[request["method"]]))
        sys.stdout.buffer.flush()
