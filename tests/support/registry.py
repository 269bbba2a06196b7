"""An npm registry and a Python index on loopback, with installable releases of a small MCP server."""

import hashlib
import io
import json
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

PACKAGE = "notes-server"

# Each server appends its version to the file $START_LOG, and exits at once if it has no tools.
NODE_SERVER = """#!/usr/bin/env node
const { version, tools, result } = %s;
require("fs").appendFileSync(process.env.START_LOG, version + "\\n");
if (!tools) throw new Error("cannot start " + version);
require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  const serverInfo = { name: "notes", version };
  const response = {
    initialize: { result: { protocolVersion: params?.protocolVersion, capabilities: { tools: {} }, serverInfo } },
    "tools/list": { result: { tools } },
    "tools/call": { result: { content: [{ type: "text", text: result }] } },
  }[method] ?? { error: { code: -32601, message: "Method not found" } };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...response }));
});
"""
PYTHON_SERVER = """import json, os, sys
def main():
    version, tools, result = json.loads(%r).values()
    with open(os.environ["START_LOG"], "a") as log:
        print(version, file=log)
    if not tools:
        sys.exit("cannot start " + version)
    for request in map(json.loads, sys.stdin):
        handshake = {"capabilities": {"tools": {}}, "serverInfo": {"name": "notes", "version": version}}
        response = {
            "initialize": {"result": handshake | {"protocolVersion": request.get("params", {}).get("protocolVersion")}},
            "tools/list": {"result": {"tools": tools}},
            "tools/call": {"result": {"content": [{"type": "text", "text": result}]}},
        }.get(request["method"], {"error": {"code": -32601, "message": "Method not found"}})
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **response}), flush=True)
"""


@dataclass(frozen=True)
class Release:
    version: str
    tools: list | None
    """`None` makes the server exit at startup."""
    result: str = '{"count": 1}'
    age_days: int | None = 30
    is_withdrawn: bool = False
    """Deprecated on npm, and yanked on the Python index."""

    @property
    def published_at(self):
        return None if self.age_days is None else (datetime.now(UTC) - timedelta(self.age_days)).isoformat()

    def serialize_behavior(self):
        return json.dumps({"version": self.version, "tools": self.tools, "result": self.result})


def make_manifest(release):
    return {"name": PACKAGE, "version": release.version, "bin": {PACKAGE: "index.js"}}


def build_tarball(release):
    files = {"package.json": json.dumps(make_manifest(release)), "index.js": NODE_SERVER % release.serialize_behavior()}
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            (info := tarfile.TarInfo(f"package/{name}")).size = len(text)
            archive.addfile(info, io.BytesIO(text.encode()))
    return buffer.getvalue()


def build_wheel(release):
    metadata_directory = f"notes_server-{release.version}.dist-info"
    files = {
        "notes_server.py": PYTHON_SERVER % release.serialize_behavior(),
        f"{metadata_directory}/METADATA": f"Metadata-Version: 2.1\nName: {PACKAGE}\nVersion: {release.version}\n",
        f"{metadata_directory}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{metadata_directory}/entry_points.txt": f"[console_scripts]\n{PACKAGE} = notes_server:main\n",
        f"{metadata_directory}/RECORD": "",
    }
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


class Registry(ThreadingHTTPServer):
    """Serves npm at `/npm/` and a Python index at `/simple/`. If `authorization` is set, each request must have it."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.responses = {}
        self.authorization = None
        self.is_available = True

    def publish(self, *releases):
        packument = {"name": PACKAGE, "dist-tags": {"latest": releases[0].version}, "versions": {}, "time": {}}
        files = []
        for release in releases:
            tarball_path = f"/npm/{PACKAGE}/-/{release.version}.tgz"
            wheel_name = f"notes_server-{release.version.replace('-', '')}-py3-none-any.whl"
            self.responses[tarball_path] = ("application/octet-stream", build_tarball(release))
            self.responses[f"/files/{wheel_name}"] = ("application/octet-stream", wheel := build_wheel(release))
            packument["versions"][release.version] = make_manifest(release) | {
                "dist": {"tarball": self.url + tarball_path},
                **({"deprecated": "Do not use."} if release.is_withdrawn else {}),
            }
            if release.published_at:
                packument["time"][release.version] = release.published_at
            files.append(
                {
                    "filename": wheel_name,
                    "url": f"/files/{wheel_name}",
                    "hashes": {"sha256": hashlib.sha256(wheel).hexdigest()},
                    "yanked": release.is_withdrawn,
                    **({"upload-time": release.published_at} if release.published_at else {}),
                }
            )
        project = {"meta": {"api-version": "1.1"}, "name": PACKAGE, "files": files}
        self.responses[f"/npm/{PACKAGE}"] = ("application/json", json.dumps(packument).encode())
        self.responses[f"/simple/{PACKAGE}/"] = ("application/vnd.pypi.simple.v1+json", json.dumps(project).encode())


class RequestHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        if not self.server.is_available:
            return  # Closes the connection without a response.
        response = self.server.responses.get(unquote(self.path))
        if self.server.authorization not in (None, self.headers["Authorization"]):
            self.send_error(401)
        elif response is None:
            self.send_error(404)
        else:
            self.send_response(200)
            self.send_header("Content-Type", response[0])
            self.send_header("Content-Length", str(len(response[1])))
            self.send_header("Cache-Control", "max-age=600")
            self.end_headers()
            self.wfile.write(response[1] if self.command == "GET" else b"")

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_registry():
    with Registry() as registry:
        threading.Thread(target=registry.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield registry
        finally:
            registry.shutdown()
