"""The docs' recipe for OAuth: mcp-remote in front, and an authorization server on loopback."""

import json
import os
import subprocess
import sys
from urllib.parse import parse_qs, urlencode, urlsplit

from tests.interop.installs import NO_TELEMETRY, install_node_modules
from tests.support.frontends import COMMAND
from tests.support.http_server import FakeHTTPServer

BROWSER = f"#!{sys.executable}\nimport sys, urllib.request\nurllib.request.urlopen(sys.argv[1]).read()\n"


def make_oauth_handler(origin):
    metadata = {
        "issuer": origin,
        **{f"{name}_endpoint": f"{origin}/{name}" for name in ("authorization", "token", "registration")},
        "response_types_supported": ["code"],
        "code_challenge_methods_supported": ["S256"],
    }

    def handle_request(path, headers, message):
        address = urlsplit(path)
        if address.path == "/authorization":  # Consent is granted immediately.
            query = {key: values[0] for key, values in parse_qs(address.query).items()}
            redirect_query = urlencode({"code": "code", "state": query.get("state", "")})
            return 302, {"Location": f"{query['redirect_uri']}?{redirect_query}"}, None
        bodies = {
            "/.well-known/oauth-authorization-server": metadata,
            "/.well-known/oauth-protected-resource/mcp": {
                "resource": f"{origin}/mcp",
                "authorization_servers": [origin],
            },
            "/registration": {**message, "client_id": "client"},
            "/token": {"access_token": "granted", "token_type": "Bearer", "expires_in": 3600},
        }
        if address.path != "/mcp":
            return (200, {}, bodies[address.path]) if address.path in bodies else (404, {}, None)
        is_logged_in = headers.get("Authorization") == "Bearer granted"
        return None if is_logged_in else (401, {"WWW-Authenticate": "Bearer"}, None)

    return handle_request


def test_mcp_remote_logs_in_for_the_command_line(tmp_path):
    (browser := tmp_path / "browser").write_text(BROWSER)
    browser.chmod(0o755)
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "BROWSER": str(browser), **NO_TELEMETRY}
    remote = install_node_modules("mcp-remote@0.18.3") / ".bin/mcp-remote"
    with FakeHTTPServer().serve() as http_server:
        http_server.intercept = make_oauth_handler(origin := f"http://127.0.0.1:{http_server.port}")

        def inspect(*arguments):
            command = [*COMMAND, "inspect", "--json", *arguments, f"{origin}/mcp"]
            return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

        assert "mcp-remote" in inspect().stderr
        process = inspect("--", remote)
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout)["tools"] == ["a"]
