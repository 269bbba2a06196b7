"""Samples find the changed results of published servers, and pass when only the data changes."""

import json
import os
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.interop.installs import NO_TELEMETRY, install_node_modules, install_python, isolate_network
from tests.support.frontends import COMMAND


@pytest.fixture
def run_command(tmp_path):
    """Return a function that runs a command on `server`, asserts its exit `status` and returns standard output."""

    def run_in_project(*arguments, server, status=0):
        process = subprocess.run(
            [*COMMAND, *arguments, "--", *map(str, server)],
            cwd=tmp_path,
            env=os.environ | NO_TELEMETRY,
            capture_output=True,
            text=True,
            timeout=180,
        )
        assert process.returncode == status, process.stdout + process.stderr
        return process.stdout

    return run_in_project


def get_breaking_rules(output, tool):
    changes = json.loads(output)["changes"]
    return [change["rule"] for change in changes if change["tool"] == tool and change["level"] == "breaking"]


def get_motherduck_command(*requirements):
    python = install_python(*requirements, python="3.14")  # DuckDB has no wheel for 3.15.
    return isolate_network([python.with_name("mcp-server-motherduck"), "--db-path", ":memory:"])


def test_a_sample_finds_that_motherduck_returns_json_instead_of_a_table(run_command, tmp_path):
    (tmp_path / "mcp-client-compat.toml").write_text("""
        adapters.query = { to = "execute_query", rename = { query = "sql" } }

        [[samples]]
        tool = "query"
        arguments = { query = "select random() as n" }
    """)
    old = get_motherduck_command("mcp-server-motherduck==0.8.1", "mcp<2")
    new = [*get_motherduck_command("mcp-server-motherduck==1.1.0"), "--read-write"]
    run_command("lock", server=old)
    run_command("check", server=old)
    assert get_breaking_rules(run_command("check", "--json", server=new, status=1), "query") == [
        "output-format-changed"
    ]


@pytest.fixture
def page_url(tmp_path):
    (site_directory := tmp_path / "site").mkdir()
    (site_directory / "index.html").write_text("<title>Shop</title><h1>Kettles in stock</h1>")
    handler = partial(SimpleHTTPRequestHandler, directory=site_directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def get_playwright_command(version, directory):
    """Return a command whose browser resolves no host name, and so can reach only the loopback address."""
    chromium = shutil.which("chromium")
    assert chromium, "this test needs chromium on the PATH"
    launch_options = {"executablePath": chromium, "args": ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]}
    config = directory / "playwright.json"
    config.write_text(json.dumps({"browser": {"browserName": "chromium", "launchOptions": launch_options}}))
    script = install_node_modules(f"@playwright/mcp@{version}") / "@playwright/mcp/cli.js"
    return ["node", script, "--config", config, "--headless", "--isolated", "--no-sandbox"]


def test_a_pattern_finds_that_playwright_links_to_the_page_snapshot(run_command, page_url, tmp_path):
    (tmp_path / "mcp-client-compat.toml").write_text(f"""
        [[samples]]
        tool = "browser_navigate"
        arguments = {{ url = "{page_url}" }}
        pattern = 'heading "Kettles in stock"'
    """)
    old, new = (get_playwright_command(version, tmp_path) for version in ("0.0.40", "0.0.88"))
    run_command("lock", server=old)
    run_command("check", server=old)
    output = run_command("check", "--json", server=new, status=1)
    assert get_breaking_rules(output, "browser_navigate") == ["output-value-changed"]
