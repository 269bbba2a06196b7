"""`upgrade`, with the real npx and uvx and a registry on loopback."""

import base64
import json
import math
import os
import shutil
import signal
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

import anyio
import pytest

from tests.support.docs import find_code_blocks
from tests.support.fake_server import make_tool
from tests.support.fork_server import get_forked_python
from tests.support.frontends import COMMAND, needs_sdk_v2
from tests.support.registry import PACKAGE, Registry, Release, serve_registry

pytestmark = [pytest.mark.anyio, needs_sdk_v2]
both_runners = pytest.mark.parametrize("runner", ["npx", "uvx"])
LOCK, SETTINGS = "mcp-client-compat.lock", "mcp-client-compat.toml"
SEARCH = make_tool("search", "Search the notes.", {"page_size": {"type": "integer"}})
ORIGINAL = [SEARCH]
EXTENDED = [SEARCH, make_tool("count", "Count the notes.")]
RENAMED = [make_tool("search", "Search the notes.", {"pageSize": {"type": "integer"}})]
REMOVED = [make_tool("shutdown", "Stop.")]


@dataclass
class Project:
    directory: Path
    registry: Registry
    runner: str
    run: object
    start_log: Path

    def make_entry(self, specifier="@1.0.0", *options, **environment):
        arguments = [*options, PACKAGE + specifier]
        return {"command": self.runner, "args": arguments, "env": {"START_LOG": str(self.start_log), **environment}}

    def write_host_file(self, **entries):
        (self.directory / "mcp.json").write_text(f"// Pinned at 1.0.0.\n{json.dumps({'mcpServers': entries})}")

    async def lock(self, *releases):
        """Lock the release 1.0.0 as the server `notes`, and publish `releases` after it."""
        self.registry.publish(Release("1.0.0", ORIGINAL), *releases)
        # `lock` passes a server only the variables of its entry.
        names = [name for name in os.environ if name.startswith(("UV_", "npm_config_"))]
        self.write_host_file(notes=self.make_entry(**{name: os.environ[name] for name in names}))
        await self.run("lock", "mcp.json")
        self.start_log.unlink()

    async def upgrade(self, *options):
        return json.loads(await self.run("upgrade", "mcp.json", "--json", *options))["servers"]

    async def get_boundary(self, *options):
        (server,) = await self.upgrade(*options)
        return tuple(server[key] for key in ("verdict", "latest", "newest_compatible", "first_breaking"))

    def read_files(self):
        return {path.name: path.read_bytes() for path in self.directory.iterdir()}

    def get_started_versions(self):
        return set(self.start_log.read_text().split())


@pytest.fixture
def runner():
    return "uvx"


@pytest.fixture
def project(tmp_path, tmp_path_factory, monkeypatch, run, runner):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    if not shutil.which(runner):
        pytest.skip(f"needs {runner}")
    home = tmp_path_factory.mktemp("home")
    for name in [name for name in os.environ if name.lower().startswith(("uv_", "npm_config_", "xdg_"))]:
        monkeypatch.delenv(name)
    with serve_registry() as registry:
        for name, value in {
            "HOME": home,
            "npm_config_registry": f"{registry.url}/npm/",
            "npm_config_audit": "false",
            "npm_config_update_notifier": "false",
            "UV_DEFAULT_INDEX": f"{registry.url}/simple/",
            "UV_PYTHON": sys.executable,
            "UV_HTTP_RETRIES": "0",
        }.items():
            monkeypatch.setenv(name, str(value))
        yield Project(tmp_path, registry, runner, run, home / "starts.log")


async def test_bisection_finds_the_boundary_and_changes_no_file(project):
    releases = [Release(f"1.{minor}.0", EXTENDED if minor <= 10 else REMOVED) for minor in range(1, 14)]
    await project.lock(*releases)
    files = project.read_files()
    (server,) = await project.upgrade()
    assert {change["rule"] for change in server.pop("changes")} == {"tool-added", "tool-removed"}
    assert server == {
        "server": "notes",
        "package": PACKAGE,
        "current": "1.0.0",
        "latest": "1.13.0",
        "newest_compatible": "1.10.0",
        "first_breaking": "1.11.0",
        "verdict": "breaking",
    }
    assert len(project.get_started_versions()) <= 3 + math.log2(len(releases))
    assert project.read_files() == files


@both_runners
async def test_ineligible_releases_are_never_started(project):
    await project.lock(
        Release("0.9.0", REMOVED),
        Release("1.10.0", EXTENDED),
        Release("1.9.0", REMOVED),
        Release("2.0.0", REMOVED, is_withdrawn=True),
        Release("3.0.0", REMOVED, age_days=6),
        Release("4.0.0", REMOVED, age_days=None),
        Release("5.0.0-rc1", REMOVED),
    )
    assert (await project.run("upgrade", "mcp.json")).splitlines()[:3] == [
        "notes: 1.0.0 -> 1.10.0: passes as it is",
        "  Skipped 1 release (up to 3.0.0) younger than --min-age.",
        "  Skipped 1 release (up to 4.0.0) with no publish time in the registry, which only --min-age 0 allows.",
    ]
    assert project.get_started_versions() == {"1.0.0", "1.10.0"}


async def test_the_probe_timeout_does_not_restart_an_installation(project):
    await project.lock()
    (project.directory / SETTINGS).write_text("probe_timeout = 0.0001")
    (wrapper := project.directory / "uvx").write_text('#!/bin/sh\necho install >> "$START_LOG"\nexec uvx "$@"\n')
    wrapper.chmod(0o755)
    project.write_host_file(notes=project.make_entry() | {"command": str(wrapper)})
    await project.upgrade()
    assert project.start_log.read_text().split() == ["install", "1.0.0"]


async def test_a_minimum_age_of_zero_needs_no_publish_time(project):
    await project.lock(Release("2.0.0", EXTENDED, age_days=None))
    assert await project.get_boundary() == ("up_to_date", "1.0.0", "1.0.0", None)
    assert await project.get_boundary("--min-age", "0") == ("compatible", "2.0.0", "2.0.0", None)


@both_runners
async def test_write_moves_the_pin_and_adds_the_adapters(project):
    (project.directory / SETTINGS).write_text("# A comment.\n")
    await project.lock(Release("1.1.0", EXTENDED), Release("2.0.0", RENAMED))
    old_host_file = project.read_files()["mcp.json"]
    assert (await project.run("upgrade", "mcp.json", "--write")).splitlines()[:2] == [
        "notes: 1.0.0 -> 2.0.0: 1 break, adapter available; 1.1.0 passes as it is",
        f"  Pinned {PACKAGE} to 2.0.0, added adapters for search, and renewed the lock.",
    ]
    files = project.read_files()
    assert files.keys() == {"mcp.json", SETTINGS, LOCK}
    assert files["mcp.json"] == old_host_file.replace(b"@1.0.0", b"@2.0.0")
    assert files[SETTINGS].startswith(b"# A comment.\n")
    adapters = tomllib.loads(files[SETTINGS].decode())["servers"]["notes"]["adapters"]
    assert adapters == {"search": {"rename": {"page_size": "pageSize"}}}
    assert b"pageSize" in files[LOCK]
    assert await project.get_boundary("--write") == ("up_to_date", "2.0.0", "2.0.0", None)
    assert project.read_files() == files


async def test_a_sample_stops_the_pin_at_the_newest_compatible_release(project):
    (project.directory / SETTINGS).write_text('[[servers.notes.samples]]\ntool = "search"\n')
    await project.lock(Release("1.1.0", EXTENDED), Release("2.0.0", EXTENDED, result="One note."))
    assert await project.get_boundary("--no-samples") == ("compatible", "2.0.0", "2.0.0", None)
    assert await project.get_boundary("--write") == ("breaking", "2.0.0", "1.1.0", "2.0.0")
    assert b"@1.1.0" in project.read_files()["mcp.json"]
    assert "No changes" in await project.run("check", "mcp.json")


async def test_only_used_tools_decide_the_verdict(project):
    await project.lock(Release("2.0.0", REMOVED))
    (project.directory / "agent.py").write_text("")
    assert (await project.get_boundary("--only-used", "--scan", "agent.py"))[0] == "compatible"
    (project.directory / "agent.py").write_text('call_tool("search")')
    assert "1 break in what you use" in await project.run("upgrade", "mcp.json", "--only-used", "--scan", "agent.py")


@pytest.mark.parametrize(("tools", "expected"), [(EXTENDED, "@2.0.0"), (REMOVED, "@latest")])
async def test_an_unpinned_entry_is_pinned_only_if_the_latest_release_passes(project, tools, expected):
    await project.lock(Release("1.1.0", ORIGINAL), Release("2.0.0", tools))
    project.write_host_file(notes=project.make_entry("@latest"))
    (server,) = await project.upgrade("--write")
    assert (server["current"], project.get_started_versions()) == (None, {"2.0.0"})
    assert (PACKAGE + expected).encode() in project.read_files()["mcp.json"]


async def test_failed_starts_neither_stop_other_servers_nor_mislead_the_bisection(project):
    history = [EXTENDED, None, EXTENDED, REMOVED, None]
    await project.lock(*(Release(f"1.{minor}.0", tools) for minor, tools in enumerate(history, 1)))
    project.write_host_file(remote={"url": project.registry.url}, notes=project.make_entry())
    remote, notes = await project.upgrade()
    assert (remote["verdict"], remote["reason"]) == ("unsupported", "the server is a URL")
    assert (notes["verdict"], notes["newest_compatible"], notes["first_breaking"]) == (
        "failed_to_start",
        "1.3.0",
        "1.4.0",
    )


@pytest.mark.parametrize("option", ["--json", "--markdown"])
async def test_a_servers_stderr_is_written_only_to_stderr(project, option):
    await project.lock(Release("2.0.0", None))
    process = await anyio.run_process([*COMMAND, "upgrade", "mcp.json", option], cwd=project.directory)
    assert b"exited before it responded" in process.stdout
    assert b"cannot start 2.0.0" not in process.stdout
    assert b"cannot start 2.0.0" in process.stderr


@pytest.mark.parametrize(
    ("sibling_version", "expected"), [("1.1.0", ["breaking", "compatible"]), ("1.0.0", ["compatible", "breaking"])]
)
async def test_write_keeps_a_match_for_a_shared_include(project, sibling_version, expected):
    project.registry.publish(Release("1.0.0", ORIGINAL), Release("1.1.0", REMOVED), Release("2.0.0", REMOVED))
    environment = {name: value for name, value in os.environ.items() if name.startswith("UV_")}
    project.write_host_file(
        notes=project.make_entry(**environment), sibling=project.make_entry(f"@{sibling_version}", **environment)
    )
    (project.directory / SETTINGS).write_text('include = ["search"]')
    (project.directory / "agent.py").write_text("")
    await project.run("lock", "mcp.json")
    options = ["--scan", "agent.py", "--only-used"]
    assert [server["verdict"] for server in await project.upgrade("--write", *options)] == expected
    await project.run("check", "mcp.json", *options)


async def test_a_pinned_release_that_fails_to_start_is_reported(project):
    await project.lock(Release("1.1.0", None), Release("1.2.0", ORIGINAL))
    project.write_host_file(notes=project.make_entry("==1.1.0"))
    markdown = await project.run("upgrade", "mcp.json", "--markdown")
    assert markdown.startswith("- **notes**: 1.1.0 -&gt; 1.2.0: passes as it is\n")
    assert "The pinned release 1.1.0 itself failed to start" in markdown
    assert "cannot start" not in markdown


@both_runners
async def test_an_unreachable_registry_is_an_error_despite_a_warm_cache(project):
    await project.lock(Release("2.0.0", EXTENDED))
    files = project.read_files()
    project.registry.is_available = False
    assert f"cannot list the releases of {PACKAGE}" in await project.run("upgrade", "mcp.json", "--write", status=2)
    assert project.read_files() == files


@both_runners
async def test_the_users_configuration_file_supplies_the_registry_and_its_credentials(project, monkeypatch):
    await project.lock(Release("2.0.0", EXTENDED))
    project.write_host_file(notes=project.make_entry())
    credentials, address = base64.b64encode(b"user:secret").decode(), project.registry.url.removeprefix("http:")
    project.registry.authorization = f"Basic {credentials}"
    monkeypatch.delenv("npm_config_registry")
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    (Path.home() / ".npmrc").write_text(f"registry=http:{address}/npm/\n{address}/npm/:_auth={credentials}\n")
    (uv_directory := Path.home() / ".config/uv").mkdir(parents=True)
    (uv_directory / "uv.toml").write_text(f'index-url = "http://user:secret@{address[2:]}/simple/"')
    (project.directory / "uv.toml").write_text("no-index = true")  # uvx ignores a project's configuration.
    assert (await project.get_boundary())[:2] == ("compatible", "2.0.0")


@pytest.mark.parametrize(("runner", "option", "path"), [("npx", "--registry", "npm"), ("uvx", "--index", "simple")])
async def test_an_option_of_the_command_overrides_the_variables(project, option, path):
    await project.lock()
    with serve_registry() as other:
        other.publish(Release("1.0.0", ORIGINAL), Release("2.0.0", EXTENDED))
        project.write_host_file(notes=project.make_entry("@1.0.0", option, f"{other.url}/{path}/"))
        assert (await project.get_boundary())[:2] == ("compatible", "2.0.0")


@pytest.mark.parametrize("runner", ["npx"])
async def test_the_npmrc_in_the_working_directory_applies_and_invalid_versions_are_ignored(project, monkeypatch):
    await project.lock(Release("2.0.0", EXTENDED), Release("3.0.0 & echo", EXTENDED))
    (cwd := project.directory / "cwd").mkdir()
    (cwd / "package.json").write_text("{}")
    (cwd / ".npmrc").write_text(f"registry={project.registry.url}/npm/")
    (Path.home() / ".npmrc").write_text(f"registry={project.registry.url}/missing/")
    monkeypatch.delenv("npm_config_registry")
    entry = project.make_entry() | {"command": "cmd", "args": ["/c", "npx", f"{PACKAGE}@1.0.0"], "cwd": str(cwd)}
    project.write_host_file(notes=entry)
    assert (await project.get_boundary())[:2] == ("compatible", "2.0.0")


@pytest.mark.parametrize("runner", ["npx"])
async def test_a_locally_installed_executable_is_not_looked_up_in_the_registry(project):
    (project.directory / "node_modules" / PACKAGE).mkdir(parents=True)
    project.write_host_file(notes=project.make_entry(""))
    assert (await project.get_boundary())[0] == "unsupported"


async def test_a_command_can_be_checked_but_not_written(project, monkeypatch):
    await project.lock(Release("2.0.0", RENAMED))
    monkeypatch.setenv("START_LOG", str(project.start_log))
    command = ["--", "uvx", f"{PACKAGE}==1.0.0"]
    assert "notes: 1.0.0 -> 2.0.0: 1 break, adapter available\n" in await project.run("upgrade", *command)
    assert "--write requires a host file" in await project.run("upgrade", "--write", *command, status=2)


INTERRUPTED_WRITE = """
import os, signal, sys
from mcp_client_compat.cli import main

def replace_or_interrupt(source, target, replace=os.replace):
    if os.path.basename(target) == sys.argv[1]:
        signal.raise_signal(int(sys.argv[2]))
    replace(source, target)

os.replace = replace_or_interrupt
main(["upgrade", "mcp.json", "--write"])
"""


@pytest.mark.parametrize(
    ("file_name", "signal_number"), [("mcp.json", signal.SIGKILL), (LOCK, signal.SIGKILL), (LOCK, signal.SIGINT)]
)
async def test_the_files_pass_the_check_after_a_signal_between_two_renames(project, file_name, signal_number):
    await project.lock(Release("2.0.0", RENAMED))
    files = project.read_files()
    command = [get_forked_python(), "-c", INTERRUPTED_WRITE, file_name, str(signal_number)]
    process = await anyio.run_process(command, cwd=project.directory, check=False)
    assert process.returncode in (-signal_number, 128 + signal_number)
    assert (project.read_files() == files) == (signal_number == signal.SIGINT)
    await project.run("check", "mcp.json")
    assert (await project.get_boundary("--write"))[1] == "2.0.0"


async def test_the_documented_commands_run(project):
    await project.lock(Release("2.0.0", RENAMED))
    (project.directory / "agent.py").write_text('call_tool("search")')
    (workflow,) = find_code_blocks("docs/upgrade.md", "yaml")
    lines = [*find_code_blocks("docs/upgrade.md", "console")[0].splitlines(), *workflow.splitlines()]
    commands = [
        line[line.index("mcp-client-compat upgrade") :] for line in lines if "mcp-client-compat upgrade" in line
    ]
    path = f"{Path(get_forked_python()).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"RUNNER_TEMP": str(project.directory), "PATH": path}
    for command in commands:
        await anyio.run_process(["bash", "-c", command], cwd=project.directory, env=environment)
    assert f"Pinned {PACKAGE} to 2.0.0" in (project.directory / "body.md").read_text()


async def test_write_moves_the_pin_of_a_server_with_a_name_setting(project):
    (project.directory / SETTINGS).write_text('servers.notes.name = "notebook"')
    await project.lock(Release("1.1.0", EXTENDED))
    await project.run("upgrade", "mcp.json", "--write")
    assert b"@1.1.0" in project.read_files()["mcp.json"]
