"""Which files `--scan` reads."""

import json
import subprocess

import pytest

from tests.support.fake_server import FakeServer, make_tool
from tests.support.frontends import needs_sdk_v2

pytestmark = [pytest.mark.anyio, needs_sdk_v2]


def run_git(directory, *arguments):
    subprocess.run(["git", "-C", directory, *arguments], check=True, capture_output=True)


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text("export_report")


@pytest.fixture
def scan(run):
    async def list_scanned_files(root="."):
        server = FakeServer(make_tool("export_report", "Deprecated: do not use."))
        (notice,) = json.loads(await run("inspect", "--json", "--scan", root, server=server))["deprecations"]
        return {location["file"] for location in notice["places"]}

    return list_scanned_files


async def test_a_tracked_file_is_scanned_even_if_a_pattern_matches_it(scan, tmp_path):
    create_files(tmp_path, "src/lib/tracked.py", "deleted.py")
    run_git(tmp_path, "init")
    run_git(tmp_path, "add", ".")
    (tmp_path / "deleted.py").unlink()
    create_files(tmp_path, "src/lib/ignored.py", "src/new é.py", "node_modules/a.js", "env/pyvenv.cfg", "env/lib.py")
    (tmp_path / ".gitignore").write_text("lib/\n")
    (tmp_path / "link.py").symlink_to("src/lib/ignored.py")
    assert await scan() == await scan("src") == {"src/lib/tracked.py", "src/new é.py"}
    assert await scan("src/lib") == {"src/lib/tracked.py", "src/lib/ignored.py"}


@pytest.mark.parametrize("outer", ["directory", "repository", "superproject"])
async def test_a_nested_repository_lists_its_own_files(scan, tmp_path, outer):
    create_files(tmp_path, "inner/tracked.py")
    run_git(tmp_path / "inner", "init")
    run_git(tmp_path / "inner", "add", ".")
    create_files(tmp_path, "inner/ignored.py")
    (tmp_path / "inner/.gitignore").write_text("*.py\n")
    if outer != "directory":
        run_git(tmp_path, "init")
    if outer == "superproject":
        (tmp_path / "uninitialized").mkdir()
        for name in ("inner", "uninitialized"):
            run_git(tmp_path, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},{name}")
    assert await scan() == {"inner/tracked.py"}


@pytest.mark.parametrize(
    ("patterns", "expected_files"),
    [
        ("*\n!*/\n!*.py\n", {"a.py", "src/b.py", "src/deep/c.py"}),
        ("src/**\n!src/b.py\n", {"1.md", "a.py", "src/b.py"}),
        ("src/\n!src/b.py\n", {"1.md", "a.py"}),
        ("src/**/\n", {"1.md", "a.py", "src/b.py"}),
        ("[[:digit:]].md\n a.py\n", {"a.py", "src/b.py", "src/deep/c.py"}),
        ("\ufeffsrc\r\n[z-a\r\n!\r\n", {"1.md", "a.py"}),
    ],
)
async def test_patterns_outside_a_repository_have_gits_meaning(scan, tmp_path, patterns, expected_files):
    create_files(tmp_path, "1.md", "a.py", "src/b.py", "src/deep/c.py")
    (tmp_path / ".gitignore").write_bytes(patterns.encode())
    assert await scan() == expected_files
    assert not (tmp_path / ".git").exists()


async def test_a_git_hooks_environment_does_not_change_the_repository(scan, tmp_path, monkeypatch):
    create_files(tmp_path, "src/tracked.py")
    (tmp_path / "src/.gitignore").write_text("*.py\n")
    run_git(tmp_path, "init")
    run_git(tmp_path, "add", "--force", ".")
    monkeypatch.setenv("GIT_DIR", str(tmp_path / ".git"))
    assert await scan("src") == {"src/tracked.py"}


@pytest.mark.parametrize("cause", ["git is not installed", "the repository is damaged"])
async def test_no_file_is_ignored_if_git_fails(run, scan, tmp_path, monkeypatch, cause):
    create_files(tmp_path, "lib/agent.py", "node_modules/a.js")
    (tmp_path / ".gitignore").write_text("lib/\n")
    if cause == "git is not installed":
        monkeypatch.setenv("PATH", "")
    else:
        (tmp_path / ".git").write_text("damaged")
    assert await scan() == {"lib/agent.py"}
    assert "Scanning ignored files too" in await run("inspect", "--scan", ".", server=FakeServer("a"), stderr=True)
