"""Every example in the docs runs, and their reference lists match the code. The interop tests cover the rest."""

import ast
import inspect
import os
import re
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import anyio
import mcp
import pytest

import mcp_client_compat
from mcp_client_compat._config.change_rules import CHANGE_RULES
from tests.deprecation.helpers import collect_notices
from tests.support.docs import find_code_blocks
from tests.support.fake_server import make_tool
from tests.support.fork_server import get_forked_python
from tests.support.frontends import ROOT, needs_sdk_v2

pytestmark = needs_sdk_v2
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]
SOURCE = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "mcp_client_compat").rglob("*.py"))


def read_page(page):
    return (ROOT / page).read_text(encoding="utf-8")


def read_section(page, heading):
    return read_page(page).split(f"## {heading}\n")[1].split("\n## ")[0]


def find_defined_names(text):
    """Return the names that the list items of `text` define, as in "- `name`, `method(argument)` (fields): ..."."""
    terms = [re.sub(r"\(.*\)$", "", term) for term in re.findall(r"^- (`.*?): ", text, re.MULTILINE)]
    return {name for term in terms for name in re.findall(r"`([\w-]+)[`(]", term)}


@pytest.fixture
def project(tmp_path, monkeypatch, caplog):
    """A working directory with the files that the docs refer to. Its commands run in the fork server."""
    caplog.set_level("NOTSET", "mcp_client_compat")  # Restores the level after an example changes it.
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "mcp-client-compat.toml").write_text(find_code_blocks("docs/api.md", "toml")[0])
    (tmp_path / "mcp.json").write_text(find_code_blocks("docs/connecting.md", "json")[0])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(get_forked_python()).parent), prepend=os.pathsep)
    monkeypatch.setattr(sys, "executable", get_forked_python())
    return tmp_path


def run_python(code):
    names = {name: getattr(mcp_client_compat, name) for name in mcp_client_compat.__all__}
    names |= {"ClientSession": mcp.ClientSession, "stdio_client": mcp.stdio_client, "pytest": pytest}
    names |= {"StdioServerParameters": mcp.StdioServerParameters, "sys": sys}
    names["server"] = mcp.StdioServerParameters(command=sys.executable, args=["examples/users_server.py"])
    names["compat"] = mcp_client_compat.Compat(tools={"query_users": ">=1,<3"})
    outcome = eval(compile(code, "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    if inspect.iscoroutine(outcome):
        anyio.run(lambda: outcome)


def run_shell(code):
    if "jq " in code and not shutil.which("jq"):
        pytest.skip("needs jq")
    process = subprocess.run(["bash", "-euo", "pipefail", "-c", code], capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    assert process.stdout or ">" in code
    return process.stdout


@pytest.mark.parametrize("page", [page for page in PAGES if Path(page).stem not in ("frameworks", "tutorial")])
def test_the_examples_of_a_page_run_in_order(project, page):
    for language, code in re.findall(r"^```(python|sh)\n(.*?)^```$", read_page(page), re.DOTALL | re.MULTILINE):
        (run_python if language == "python" else run_shell)(code)


def test_the_readme_shows_the_log_that_its_example_prints(project):
    (project / "agent.py").write_text(find_code_blocks("README.md", "python")[0])
    log = subprocess.run(
        [sys.executable, "-X", "utf8", "agent.py"], capture_output=True, encoding="utf-8", check=True
    ).stderr
    sunset = datetime.now(UTC).date() + timedelta(150)
    assert log == find_code_blocks("README.md", "text")[0].replace("2027-06-01", str(sunset))


def test_the_demo_prints_the_expected_output():
    process = subprocess.run(
        [sys.executable, "examples/demo.py"], cwd=ROOT, capture_output=True, encoding="utf-8", check=True
    )
    assert re.findall("Offered: (.*)", process.stdout) == [
        "enable_counting, query_users_v2",
        "count_users, enable_counting, query_users_v2",
    ]
    assert re.findall("reached the server: (.*)", process.stdout) == ["1", "2"]
    (line,) = re.findall(r"compat.sunset_call .* days_left=150 caller=examples/demo.py:(\d+)", process.stderr)
    assert "query_users_v1" in read_page("examples/demo.py").splitlines()[int(line) - 1]


def test_the_upgrade_demo_ends_with_the_initial_result():
    demo = [get_forked_python(), "examples/upgrade_demo.py"]
    output = subprocess.run(demo, cwd=ROOT, capture_output=True, encoding="utf-8", check=True).stdout
    assert output.count("The kettle is broken") == 2
    assert output.count("Open orders are worth 42") == 2
    assert "result_rename" in output.partition("drafts a result_rename")[2]


def test_the_readme_shows_what_its_upgrade_prints(project):
    (project / "mcp-client-compat.toml").unlink()
    for step in re.split(r"(?m)^\$ ", find_code_blocks("README.md", "console")[-1])[1:]:
        command, _, expected_output = step.partition("\n")
        assert subprocess.run(command.split(), capture_output=True, text=True).stdout == expected_output


def test_the_adapters_in_toml_are_valid_settings(project):
    (project / "adapters.toml").write_text(find_code_blocks("docs/adapters.md", "toml")[0])
    run_shell("mcp-client-compat lock -- python examples/issues_server.py 1")
    used = "--only-used --scan examples/issues_agent.py"
    run_shell(f"mcp-client-compat check --config adapters.toml {used} -- python examples/issues_server.py 2")


def test_the_sample_in_toml_runs(project):
    (project / "mcp-client-compat.toml").write_text(find_code_blocks("docs/lock.md", "toml")[0])
    assert "1 sample" in run_shell("mcp-client-compat lock -- python examples/users_server.py")


def test_the_workflow_runs_its_check(project):
    run_shell("mcp-client-compat lock mcp.json")
    run_shell(find_code_blocks("docs/lock.md", "yaml")[0].rpartition("run: ")[2])


def test_the_generated_usage_shows_every_verdict(project):
    run_shell("python examples/generate_usage.py u.db && mcp-client-compat report --usage u.db --html > page")
    assert set(re.findall(r'<article class="(\w+)"', (project / "page").read_text())) == {
        "in_use",
        "quiet",
        "not_observed",
    }


@pytest.mark.anyio
async def test_notices_are_read_as_the_page_for_server_authors_says():
    (notice,) = await collect_notices([ast.literal_eval(find_code_blocks("docs/notices.md", "json")[0]), "search_v2"])
    assert (notice["replacement"], notice["sunset"]) == ("search_v2", "2027-06-01")
    rows = re.findall(r"^\| `(.*)` \| (a notice|nothing)", read_page("docs/notices.md"), re.MULTILINE)
    assert [
        (
            description,
            "a notice" if await collect_notices([make_tool("search_v1", description), "search_v2"]) else "nothing",
        )
        for description, _ in rows
    ] == rows
    assert len(rows) > 5


@pytest.mark.parametrize("level", ["breaking", "caution", "safe"])
def test_the_rules_page_has_every_rule_under_its_level(level):
    documented = find_defined_names(read_section("docs/rules.md", level.title()))
    assert documented == {rule.id for rule in CHANGE_RULES.values() if rule.level == level}


def test_the_events_page_has_every_event():
    emitted = re.findall(r'(?:emit(?:_event)?\(\s*"|Event\("compat\.)(\w+)"', SOURCE)
    assert find_defined_names(read_page("docs/events.md")) == set(emitted)


def test_the_settings_table_has_every_setting():
    documented = re.findall(r"^\| `(\w+)` \|", read_section("docs/api.md", "Settings"), re.MULTILINE)
    assert [*documented, "unknown"] == list(inspect.signature(mcp_client_compat.Compat).parameters)


@pytest.mark.parametrize("name", ["Compat", "CompatGroup", "Status", "Selection", "Notice", "Event"])
def test_the_api_page_has_every_member(name):
    public_class = getattr(mcp_client_compat, name)
    members = {
        member for member in (*vars(public_class), *inspect.get_annotations(public_class)) if not member.startswith("_")
    }
    assert find_defined_names(read_section("docs/api.md", name)) == members


def is_valid_link(link, page):
    file, _, section = link.partition("#")
    target = (ROOT / page).parent / file if file else ROOT / page
    if not (section and target.exists()):
        return target.exists()
    headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
    return section in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES)
def test_links_are_valid(page):
    links = re.findall(r"\]\((?!https:)([^)]+)", read_page(page))
    assert [link for link in links if not is_valid_link(link, page)] == []
