"""Syntax errors in host files, settings files and saved listings name their cause."""

import pytest

from mcp_client_compat import Compat, CompatGroup, ConfigError
from tests.support.frontends import needs_sdk_v2

pytestmark = pytest.mark.anyio

JSON_CASES = [
    ('```json\n{"mcpServers": {}}\n```\n', "Markdown code fence"),
    ('{\n"key": \u201csecret\u201d\n}', "LEFT DOUBLE QUOTATION MARK"),
    ('{\n\u201ckey\u201d: "secret"\n}', "LEFT DOUBLE QUOTATION MARK"),
    ('{\n"key": "secret\u201d\n}', "RIGHT DOUBLE QUOTATION MARK"),
    ('{"key": "secret"\uff0c "other": 1}', "FULLWIDTH COMMA"),
    ('{"key": \u200b"secret"}', "ZERO WIDTH SPACE"),
    ('{"key": "C:\\Tools\\secret"}', "escape"),
]
TOML_CASES = [
    ('```toml\nname = "secret"\n```\n', "Markdown code fence"),
    ('name =\u00a0"secret"\n', "NO-BREAK SPACE"),
    ("name = \u201csecret\u201d\n", "LEFT DOUBLE QUOTATION MARK"),
    ('// Comment\nname = "secret"\n', "comment syntax"),
]


@pytest.mark.parametrize(
    ("name", "text", "expected_cause"),
    [*(("mcp.json", *case) for case in JSON_CASES), *(("config.toml", *case) for case in TOML_CASES)],
)
def test_host_file_error_names_the_cause_and_no_secret(tmp_path, name, text, expected_cause):
    (path := tmp_path / name).write_text(text, encoding="utf-8")
    with pytest.raises(ConfigError, match=expected_cause) as raised:
        CompatGroup.from_file(path)
    assert "secret" not in str(raised.value).replace(str(path), "")


@needs_sdk_v2
async def test_backslash_is_valid_in_a_comment_and_when_escaped(tmp_path):
    (path := tmp_path / "mcp.json").write_text('// "C:\\Tools"\n{"mcpServers": {"db": {"cwd": "C:\\\\Tools"}}}')
    async with CompatGroup.from_file(path) as group:
        assert 'needs a "command"' in str(group.failures["db"])


@pytest.mark.parametrize(("text", "expected_cause"), TOML_CASES)
def test_settings_file_error_names_the_cause(tmp_path, text, expected_cause):
    (path := tmp_path / "settings.toml").write_text(text, encoding="utf-8")
    with pytest.raises(ConfigError, match=expected_cause):
        Compat.from_file(path)


@pytest.mark.parametrize(
    ("text", "expected_cause"), [*JSON_CASES, ("", "is empty"), ('{"tools":\u00a0[]}', "NO-BREAK SPACE")]
)
async def test_saved_listing_error_names_the_cause(tmp_path, run, text, expected_cause):
    (path := tmp_path / "tools.json").write_text(text, encoding="utf-8")
    assert expected_cause in await run("diff", str(path), str(path), status=2)
