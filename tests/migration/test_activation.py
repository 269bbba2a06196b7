"""A drafted adapter is active only if it preserves the meaning of every call."""

import json
import tomllib

import pytest
from click.testing import CliRunner

from mcp_client_compat.cli import main
from tests.support.fake_server import FakeServer, make_tool
from tests.support.frontends import needs_sdk_v2

pytestmark = needs_sdk_v2
READ_ONLY = {"readOnlyHint": True}
ARRAY = {"type": "array", "items": {"type": "string"}}


def make_schema(json_type, description="", **keywords):
    return {"type": json_type, "description": description, **keywords}


@pytest.fixture
def is_active(tmp_path):
    """Return a function that reports whether the successor of a tool would get an active adapter."""

    def check_tools(old, new):
        paths = [tmp_path / "old.json", tmp_path / "new.json"]
        for path, definition in zip(paths, (old, new), strict=True):
            path.write_text(json.dumps({"tools": [definition]}))
        result = CliRunner().invoke(main, ["diff", *map(str, paths), "--json"], catch_exceptions=False)
        (successor,) = [
            change["successor"] for change in json.loads(result.stdout)["changes"] if change.get("successor")
        ]
        return successor["sure"]

    return check_tools


@pytest.fixture
def is_active_with(is_active):
    """Like `is_active`, for a tool with a clear successor and the given old and new properties."""

    def check_properties(old, new):
        shared = {name: {"type": "string"} for name in ("account", "region")}
        description = "Submit an order for processing."
        return is_active(
            make_tool("submit_order", description, shared | old), make_tool("order_submit", description, shared | new)
        )

    return check_properties


@pytest.mark.parametrize(
    ("json_type", "old", "new"),
    [
        ("number", "Amount in dollars", "Amount in cents"),
        ("number", "Amount", "Amount, in the smallest currency unit"),
        ("integer", "Time to live in seconds", "How long the key is retained (ms)"),
        ("integer", "Retention in days", "Retention in weeks"),
        ("number", "Depth in fathoms", "Depth in leagues"),
        ("number", "Opacity, 0-1", "Opacity, 0-100"),
        ("integer", "Line, 0-based", "Line to read, starting at 1"),
        ("integer", "Index of the tab", "The unique ID that the browser assigned"),
        ("integer", "Priority: 1 is high, 5 is low", "Priority: 1 is low, 5 is high"),
        ("string", "Due date in ISO 8601", "When it is due, as a Unix timestamp"),
        ("string", "Date as DD/MM/YYYY", "Date as MM/DD/YYYY"),
        ("string", "Body in Markdown", "The HTML that is rendered"),
        ("string", "File content", "File content, base64-encoded"),
        ("string", "Text to search for", "Text to search for, as a regular expression"),
        ("string", "Comma-separated tags", "Tags, separated by spaces"),
        ("string", "Username of the assignee", "Email address of whoever is assigned"),
        ("string", "Delete files that match this", "Delete files that do not match this"),
        ("boolean", "Whether to keep the branch", "If set, the branch is deleted after the merge"),
        ("integer", "Issue number", "Global ID of the issue"),
        ("integer", "Page limit. Zero means unlimited.", "Page limit. Zero means nothing."),
        ("string", "Country code (ISO 3166 alpha-2)", "Country code (ISO 3166 alpha-3)"),
        ("string", "SHA1 digest of the file", "SHA256 digest of the file"),
        ("integer", "Value to add to the counter", "Resulting value after the operation"),
        ("string", "Branch to build", "Target environment"),
        ("boolean", "Lock the thread", "Unlock the thread"),
        ("boolean", "Whether to mute the channel", "Whether to broadcast the channel"),
        ("boolean", "Preview only. Defaults to true.", "Preview only. Defaults to false."),
        ("boolean", "Preview, on by default", "Preview, off by default"),
        ("boolean", "Run in the background", "Wait for the run to finish"),
        ("integer", "Gas price in gwei", "The price of gas, denominated in wei"),
        ("integer", "Depth. -1 for unlimited", "Depth. 0 for unlimited"),
        ("integer", "Volume from 0 to 10", "Volume from 0 to 100"),
        ("integer", "Line number", "Line number (0-based)"),
        ("string", "CSS selector of the element", "XPath expression that locates the element"),
        ("string", "Duration, e.g. 30s or 5m", "Duration in ISO 8601, e.g. PT30S"),
        ("string", "Phone number", "Phone number in E.164 format"),
        ("string", "ID of the user", "ID of the team that the user is in"),
        ("string", "Path relative to the workspace", "Path relative to the user's home directory"),
    ],
)
def test_changed_meaning_under_the_same_name_blocks_activation(is_active_with, json_type, old, new):
    old_properties, new_properties = ({"value": make_schema(json_type, text)} for text in (old, new))
    assert is_active_with(old_properties, old_properties)
    assert not is_active_with(old_properties, new_properties)


@pytest.mark.parametrize(
    ("json_type", "old", "new"),
    [
        ("integer", "Timeout in seconds", "How long to wait, in secs"),
        ("string", "Body in Markdown", "Body in Markdown or HTML"),
        ("string", "ID of the project", "Name or ID of the project. Required for: get, list."),
        ("integer", "Results per page (1-50)", "Results per page (1-100)"),
        ("integer", "Timeout in ms", "Timeout, milliseconds"),
        ("integer", "Parent of the commit", "Parent of the commit(s)"),
        ("string", "Due date", "Due date in ISO 8601"),
        ("string", "ID of the query", "ID of the saved query"),
        ("string", "ID of the list containing the task", "ID of the list. Required for all actions."),
    ],
)
def test_reworded_or_widened_description_stays_active(is_active_with, json_type, old, new):
    assert is_active_with({"value": make_schema(json_type, old)}, {"value": make_schema(json_type, new)})


@pytest.mark.parametrize(
    ("json_type", "old", "new", "description", "expected"),
    [
        ("boolean", "keep_branch", "delete_branch", "What happens to the source branch after the merge", False),
        ("boolean", "dry_run", "commit", "Controls whether a dry run or a commit is made", False),
        ("boolean", "archived", "only_archived", "Filter by the archived state of a project", False),
        ("string", "older_than", "newer_than", "Cutoff date for older or newer messages", False),
        ("string", "cc", "bcc", "Email addresses that receive a copy", False),
        ("string", "author", "reviewer", "Login of a member of the team", False),
        ("integer", "size_gb", "size_tb", "The new size of the storage volume", False),
        ("integer", "timeout", "timeout_ms", "How long to wait for the response", False),
        ("integer", "tab_index", "tab_id", "Selects the browser tab to close", False),
        ("string", "user", "user_id", "The user who owns the order", False),
        ("string", "branch", "base_branch", "The branch of the pull request", False),
        ("string", "branch", "base_branch", "The base branch of the pull request", True),
        ("boolean", "dryRun", "dry_run", "Preview the changes", True),
        ("boolean", "draft", "is_draft", "Whether the order is a draft", True),
        ("string", "content", "body", "The comment content in Markdown", True),
        ("string", "q", "query", "", True),
        ("boolean", "force", "force_disabled", "Force, unless it is disabled", False),
        ("string", "to", "from", "The address to or from which mail is sent", False),
        ("string", "issue_keys", "issue_key", "Selects what to read", False),
        ("string", "aliases", "alias_list", "The list of aliases", True),
    ],
)
def test_rename_needs_evidence(is_active_with, json_type, old, new, description, expected):
    schema = make_schema(json_type, description)
    assert is_active_with({old: schema}, {new: schema}) is expected


@pytest.mark.parametrize("new_name", ["quantity", "stock_quantity", "qty"])
def test_an_increment_does_not_become_a_total(is_active_with, new_name):
    old = {"quantity": make_schema("integer", "Quantity to add to the stock")}
    assert not is_active_with(old, {new_name: make_schema("integer", "New total quantity")})


def test_competing_parameters_block_activation(is_active_with):
    old = {"selector": make_schema("string", "YML selector for the nodes to build")}
    new = {"yml_selector": make_schema("string", "YML selector for the nodes to build")}
    assert is_active_with(old, new)
    assert not is_active_with(old, new | {"node_selection": make_schema("string", "Graph expression")})


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({"labels": make_schema("string")}, {"labels": ARRAY}, False),
        ({"label": make_schema("string", "Comma-separated")}, {"labels": ARRAY}, False),
        ({"filter": make_schema("string", "For example bug,urgent")}, {"filter": ARRAY}, False),
        ({"command": make_schema("string", "The command to run")}, {"command": ARRAY}, False),
        ({"label": make_schema("string", "The label to add")}, {"labels": ARRAY}, True),
        ({"states": {"enum": ["open", "closed"]}}, {"states": ARRAY}, True),
    ],
)
def test_string_is_wrapped_in_a_list_only_if_it_holds_one_value(is_active_with, old, new, expected):
    assert is_active_with(old, new) is expected


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (make_schema("boolean", default=True), make_schema("boolean", default=False), False),
        (make_schema("boolean", default=True), make_schema("boolean"), False),
        (make_schema("boolean"), make_schema("boolean", default=True), False),
        (make_schema("integer", default=10), make_schema("integer", "Defaults to 20"), False),
        (make_schema("integer", default=10), make_schema("integer", "Defaults to 10"), True),
        (make_schema("integer", default=10), make_schema("string", default="10"), True),
        ({"enum": ["in-use"], "default": "in-use"}, {"enum": ["IN_USE"], "default": "IN_USE"}, True),
        (make_schema("boolean"), make_schema("boolean", default=False), True),
    ],
)
def test_changed_default_blocks_activation(is_active_with, old, new, expected):
    assert is_active_with({"option": old}, {"option": new}) is expected
    nested_old, nested_new = ({"options": {"type": "object", "properties": {"a": schema}}} for schema in (old, new))
    assert is_active_with(nested_old, nested_new) is expected


@pytest.mark.parametrize(
    ("name", "schema", "expected"),
    [
        ("force", make_schema("boolean", default=False), True),
        ("force", make_schema("boolean", default=True), False),
        ("force", make_schema("boolean", "Skip the checks. Defaults to true."), False),
        ("mode", {"enum": ["append", "overwrite"], "default": "overwrite"}, False),
        ("unit", {"enum": ["cents", "dollars"], "default": "cents"}, False),
    ],
)
def test_new_parameter_whose_default_changes_the_behavior_blocks_activation(is_active_with, name, schema, expected):
    assert is_active_with({}, {name: schema}) is expected


def test_a_fraction_does_not_become_a_percentage(is_active_with):
    old, new = ({"discount": make_schema("number", maximum=maximum)} for maximum in (1, 100))
    assert not is_active_with(old, new)


@pytest.mark.parametrize(
    ("old_description", "new_description"),
    [
        ("Move a file to the trash.", "Permanently delete a file."),
        ("Create or update a file.", "Create a file."),
        ("Returns the file.", "Emails the file to all members."),
    ],
)
def test_changed_effect_in_the_tool_description_blocks_activation(is_active, old_description, new_description):
    old = make_tool("process_file", old_description)
    assert is_active(old, make_tool("file_process", old_description))
    assert not is_active(old, make_tool("file_process", new_description))


@pytest.mark.parametrize(
    ("name", "description", "expected"),
    [
        ("verbose", "Include the logs. Used for get and list.", True),
        ("verbose", "Include the logs. Required for list.", True),
        ("verbose", "For action=list: include the logs", False),
        ("verbose", "Include the logs when action='list'", False),
        ("project", "Required for list.", True),
        ("project", "Required for all actions except get.", True),
        ("project", "Required for get.", False),
    ],
)
def test_parameters_of_a_merged_tool_must_fit_the_selected_operation(is_active, name, description, expected):
    properties = {"verbose": make_schema("boolean", "Include the logs")}
    merged = properties | {"action": {"enum": ["get", "list"]}, name: make_schema("boolean", description)}
    old, new = make_tool("get_build", "Get a build.", properties), make_tool("build", "Work on builds.", merged)
    assert is_active(old, new) is expected


@pytest.mark.parametrize("template", ["Refund a payment. The amount is in {}.", "Refund.\n\nArgs:\n  amount: In {}."])
def test_unit_in_the_tool_description_is_compared(is_active, template):
    properties = {"amount": {"type": "number"}}
    old = make_tool("create_refund", template.format("dollars"), properties)
    assert is_active(old, make_tool("refund_create", template.format("dollars"), properties))
    assert not is_active(old, make_tool("refund_create", template.format("cents"), properties))


@pytest.mark.parametrize(
    ("old_hints", "name", "suffix", "new_hints", "expected"),
    [
        (READ_ONLY, "fetch_messages", "", READ_ONLY, True),
        ({}, "fetch_messages", "", {}, True),
        (READ_ONLY, "fetch_messages", "", {}, False),
        ({}, "fetch_messages", "", {"destructiveHint": True}, False),
        ({}, "fetch_messages", " They are deleted from the queue.", {}, False),
        ({}, "get_or_create_messages", "", {}, False),
        ({}, "get_and_flush_messages", "", {}, False),
        ({}, "fetch_messages", " Reads the oldest and evicts them.", {}, False),
    ],
)
def test_read_does_not_become_a_write(is_active, old_hints, name, suffix, new_hints, expected):
    description, properties = "Get the messages in a queue.", {"queue": {"type": "string"}}
    old = make_tool("get_messages", description, properties, annotations=old_hints)
    assert is_active(old, make_tool(name, description + suffix, properties, annotations=new_hints)) is expected


@pytest.mark.parametrize(
    ("action", "expected"), [("get_repository", True), ("status", True), ("add_repository", False)]
)
def test_discriminator_value_of_a_read_must_be_a_read(is_active, action, expected):
    properties = {"repository_id": {"type": "string"}}
    old = make_tool("store_repository_status", "Get a repository.", properties, annotations=READ_ONLY)
    new = make_tool("manage_store", "Manage the store. Replaces store_repository_status.", dict(properties))
    new["inputSchema"]["properties"]["action"] = {"enum": [action, "purge"]}
    assert is_active(old, new) is expected


@pytest.mark.anyio
async def test_write_comments_out_the_table_with_the_reason_and_check_still_fails(run, tmp_path):
    def make_server(name, unit):
        return FakeServer(make_tool(name, "Refund a payment.", {"amount": make_schema("number", f"Amount in {unit}")}))

    await run("lock", server=make_server("create_refund", "dollars"))
    await run("migrate", "--write", server=make_server("refund_create", "cents"))
    settings = (tmp_path / "mcp-client-compat.toml").read_text()
    reason = "# 'amount' changed its unit (dollars -> cents).\n"
    expected = f'{reason}# [adapters.create_refund]\n# to = "refund_create"\n'
    assert expected in settings
    assert "adapters" not in tomllib.loads(settings)
    await run("check", server=make_server("refund_create", "cents"), status=1)
