"""A process's first session pays for every module that it imports."""

import subprocess
import sys

from tests.support.frontends import ROOT

SCRIPT = """
import sys
from datetime import date
from mcp_client_compat import Compat
from mcp_client_compat._catalog.lockfile import LockedServer
from mcp_client_compat._catalog_builder import build_catalog
from mcp_client_compat._config.settings import Settings
from mcp_client_compat._protocol.wire import TOOLS

def build(*names):
    locked = LockedServer(tools={name: {"name": name, "inputSchema": {}} for name in names})
    return build_catalog(TOOLS, locked.tool_definitions, Settings(), today=date.min)

def print_imported():
    suffixes = ("_schema.comparison", "_telemetry.usage_writer", "_migration.successors")
    print([suffix for suffix in suffixes if f"mcp_client_compat.{suffix}" in sys.modules])

Compat()
old = build("search", "fetch")
print_imported()
from mcp_client_compat._migration.catalog_diff import diff_catalogs
for new in (build("search", "fetch", "export"), build("search")):
    diff_catalogs(old, new, date.min)
    print_imported()
"""


def test_optional_modules_are_imported_on_first_use():
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=ROOT, text=True)
    assert output.splitlines() == ["[]", "['_schema.comparison']", "['_schema.comparison', '_migration.successors']"]
