import json
import shutil
import subprocess
import sys
from pathlib import Path

from tests.interop.installs import install_node_modules, isolate_network
from tests.support.frontends import COMMAND, ROOT


def test_the_typescript_sdks_client_works_through_the_proxy(tmp_path):
    modules = install_node_modules("@modelcontextprotocol/sdk@1.32.3")
    host = shutil.copy(Path(__file__).with_name("typescript_host.mjs"), modules.parent)
    (tmp_path / "c.toml").write_text("tools.locate = 1")
    proxy = [*COMMAND, "proxy", "--config", "c.toml", "--log-file", "log", "--"]
    server = [sys.executable, ROOT / "tests/support/sdk_server.py"]
    observed = json.loads(
        subprocess.check_output(isolate_network(["node", host, *proxy, *server]), cwd=tmp_path, timeout=120)
    )

    assert [name for name in observed["before"] if name.startswith("locate")] == ["locate_v1"]
    assert (observed["progress"], observed["cancelled"], observed["elicited"]) == ([1, 2], "true", "Ada")
    # This server does not declare `listChanged`, so each of the three lists is fetched.
    assert (set(observed["after"]) - set(observed["before"]), observed["changes"], observed["lists"]) == (
        {"added"},
        1,
        "3",
    )
    assert (tmp_path / "log").read_text().count("compat.sunset_call") == 1
