"""Parsing of the command lines in hosts' files, and the edit of their pins."""

import json
import shlex

import pytest

from mcp_client_compat import ConfigError
from mcp_client_compat._config.host_file import ServerConfig, make_stdio_parameters, read_host_file
from mcp_client_compat._tooling.releases.launch_command import UnsupportedCommand, parse_server_config
from mcp_client_compat._tooling.releases.pin import replace_pin


def parse_command_line(text):
    return parse_server_config(ServerConfig(make_stdio_parameters(shlex.split(text), {})))


@pytest.mark.parametrize(
    ("text", "package", "version", "expected"),
    [
        ("npx -y pkg@1.2.3 --port 1.2.3", "pkg", "1.2.3", "npx -y pkg@9.0.0 --port 1.2.3"),
        ("npx --yes @scope/pkg@v1.2.3", "@scope/pkg", "1.2.3", "npx --yes @scope/pkg@v9.0.0"),
        ("npx @scope/pkg@1.0.0-rc.1", "@scope/pkg", "1.0.0-rc.1", "npx @scope/pkg@9.0.0"),
        ("npx -y @scope/pkg /tmp", "@scope/pkg", None, "npx -y @scope/pkg@9.0.0 /tmp"),
        ("npx pkg@latest", "pkg", None, "npx pkg@9.0.0"),
        ("npx pkg@^1.2.3", "pkg", None, "npx pkg@9.0.0"),
        ("npx pkg@1.2", "pkg", None, "npx pkg@9.0.0"),
        ("npx 'pkg@>=1.2.3 <2'", "pkg", None, "npx pkg@9.0.0"),
        ("npx -y --package=pkg@1.2.3 bin", "pkg", "1.2.3", "npx -y --package=pkg@9.0.0 bin"),
        ("npx -p node@22 -p @a/pkg@1.2.3 pkg", "@a/pkg", "1.2.3", "npx -p node@22 -p @a/pkg@9.0.0 pkg"),
        ("npx --loglevel error -- pkg@1.2.3", "pkg", "1.2.3", "npx --loglevel error -- pkg@9.0.0"),
        ("npx pkg@1.2.3 /src/next.js", "pkg", "1.2.3", "npx pkg@9.0.0 /src/next.js"),
        ("uvx --from pkg==1.2.3 python -m pkg", "pkg", "1.2.3", "uvx --from pkg==9.0.0 python -m pkg"),
        ("npm exec --yes --package pkg -- bin", "pkg", None, "npm exec --yes --package pkg@9.0.0 -- bin"),
        ("cmd /c npx -y pkg@1.2.3", "pkg", "1.2.3", "npx -y pkg@9.0.0"),
        ("CMD.EXE /d /s /C 'npx -y pkg@1.2.3'", "pkg", "1.2.3", "npx -y pkg@9.0.0"),
        (r"'C:\Program Files\npx.cmd' pkg@1.2.3", "pkg", "1.2.3", r"'C:\Program Files\npx.cmd' pkg@9.0.0"),
        ("uvx pkg==1.2.3", "pkg", "1.2.3", "uvx pkg==9.0.0"),
        ("/opt/bin/uvx a.b-pkg@1.2", "a.b-pkg", "1.2", "/opt/bin/uvx a.b-pkg@9.0.0"),
        ("uvx pkg", "pkg", None, "uvx pkg==9.0.0"),
        ("uvx pkg@latest", "pkg", None, "uvx pkg@9.0.0"),
        ("uvx pkg[a,b]@1.2.3", "pkg", "1.2.3", "uvx pkg[a,b]@9.0.0"),
        ("uvx --from pkg[cli] bin", "pkg", None, "uvx --from pkg[cli]==9.0.0 bin"),
        ("uvx --from 'pkg == 1.2.post1' bin", "pkg", "1.2.post1", "uvx --from 'pkg == 9.0.0' bin"),
        ("uvx --from=pkg>=1,<2 bin", "pkg", None, "uvx --from=pkg==9.0.0 bin"),
        ("uvx pkg==1.*", "pkg", None, "uvx pkg==9.0.0"),
        ("uvx -q --with mcp==1.9.4 -p 3.12 pkg==1", "pkg", "1", "uvx -q --with mcp==1.9.4 -p 3.12 pkg==9.0.0"),
        ("uv tool run --from pkg@latest pkg.exe", "pkg", None, "uv tool run --from pkg@9.0.0 pkg.exe"),
    ],
)
def test_the_package_and_its_version_are_located(text, package, version, expected):
    command = parse_command_line(text)
    assert (command.package, command.version) == (package, version)
    assert command.with_version("9.0.0") == shlex.split(expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("npx -y --registry R --@a:registry=S @a/pkg --registry T", "--registry R --@a:registry=S"),
        ("uvx --index a=A --no-index --with x -f D --refresh pkg -i B", "--index a=A --no-index -f D"),
    ],
)
def test_only_the_runners_registry_options_are_collected(text, expected):
    assert parse_command_line(text).registry_arguments == tuple(expected.split())


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("docker run -i SECRET", "container"),
        ("python SECRET.py", "local program"),
        ("bash -c 'npx SECRET'", "local program"),
        ("'npx -y SECRET'", "contains arguments"),
        ("cmd /c npx pkg && SECRET", "shell syntax"),
        ("cmd /c npx pkg %SECRET%", "shell syntax"),
        ("cmd /c", "shell syntax"),
        ("npx -y", "no package"),
        ("npx --token SECRET", "not known"),
        ("uvx --from", "not known"),
        ("npx --no-install pkg", "installed package"),
        ("npx tsx SECRET.ts", "local script"),
        ("uvx fastmcp run SECRET.py", "local script"),
        ("uvx --with mcp python -m SECRET", "local script"),
        ("npx -p a -p b SECRET", "several packages"),
        *(
            (text, "not a registry name")
            for text in (
                "npx github:SECRET/repository",
                "npx SECRET/repository",
                "npx ./SECRET",
                "npx SECRET.tgz",
                "npx pkg@npm:SECRET@1.0.0",
                "npx 'pkg@1.0.0; SECRET'",
                "uvx --from git+https://SECRET@example.com/a@v1 bin",
                "uvx --from . bin",
                "uvx --from 'pkg @ file:///SECRET' bin",
                "uvx pkg@SECRET",
            )
        ),
    ],
)
def test_other_commands_are_unsupported_and_are_not_quoted(text, reason):
    with pytest.raises(UnsupportedCommand, match=reason) as error:
        parse_command_line(text)
    assert "SECRET" not in str(error.value)


def edit_pin(path, content):
    path.write_bytes(content)
    command = parse_server_config(read_host_file(path, None)[0]["b"])
    return replace_pin(path, content, "b", command, "9.0.0")


JSONC = """{ // pkg@1.2.3\r
\t"mcpServers": {\r
\t\t"a": {"command": "npx", "args": ["pkg@1.2.3"]},\r
\t\t"b": {"note": "é pkg@1.2.3", "command": "npx", "args": [/* "pkg@1.2.3" */ "pkg@VERSION", "1.2.3",],},\r
}}"""


@pytest.mark.parametrize(
    ("name", "template", "old", "new"),
    [
        ("mcp.jsonc", JSONC, "1.2.3", "9.0.0"),
        ("mcp.json", JSONC, "latest", "9.0.0"),
        ("mcp.json", '{"b": {"command": "npx", "args": ["@b\\/bVERSION", "b"]}}', "", "@9.0.0"),
        ("mcp.json", '{"b": {"command": "uvx", "args": ["--from", "bVERSION", "b"]}}', "\\u003E=1", "==9.0.0"),
        ("mcp.json", '{"b": {"command": "cmd", "args": ["/c", "npx -y b@VERSION"]}}', "1.2.3", "9.0.0"),
        ("mcp.json", '{"b": {"command": "npx", "args": ["b@${V}"], "env": {"V": "VERSION"}}}', "1.2.3", "9.0.0"),
        ("opencode.json", '{"mcp": {"b": {"command": ["uvx", "b[x]VERSION"]}}}', "", "==9.0.0"),
        ("config.toml", "# 1\n[mcp_servers.b]\ntimeout = 1\ncommand='uvx'\nargs=[\n'b==VERSION', # 1\n]", "1", "9.0.0"),
    ],
)
def test_only_the_version_changes(tmp_path, name, template, old, new):
    edited = edit_pin(tmp_path / name, template.replace("VERSION", old).encode())
    assert edited.decode() == template.replace("VERSION", new)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_the_encoding_and_the_byte_order_mark_are_preserved(tmp_path, encoding):
    old, new = (f"\ufeff{JSONC}".replace("VERSION", version).encode(encoding) for version in ("1.2.3", "9.0.0"))
    assert edit_pin(tmp_path / "mcp.json", old) == new


def test_a_version_from_the_environment_is_not_edited(tmp_path, monkeypatch):
    monkeypatch.setenv("VERSION", "1.2.3")
    content = json.dumps({"b": {"command": "npx", "args": ["b@${VERSION}", "1.2.3"]}}).encode()
    with pytest.raises(ConfigError, match="comes from a variable"):
        edit_pin(tmp_path / "mcp.json", content)
