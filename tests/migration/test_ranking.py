"""Ranking of a removed tool's successors, and the adapter tables that are drafted for them."""

import json
from itertools import product

import pytest
from click.testing import CliRunner

from mcp_client_compat.cli import main
from tests.support.fake_server import FakeServer, make_read_only_tool, make_tool
from tests.support.frontends import ClientFactory, needs_sdk_v2

pytestmark = [needs_sdk_v2, pytest.mark.anyio]

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
PAGE = {"page_id": STRING}
GET_PAGE = make_read_only_tool("get_page", description="Get a page.", properties=PAGE)
GET_HISTORY = make_tool("get_page_history", "Past.", PAGE)
PAGE_READ = make_read_only_tool(
    "page_read", description="Read.", properties={"method": {"enum": ["get", "get_history"]}, **PAGE}
)


def describe(description, **keywords):
    return {**STRING, "description": description, **keywords}


def require(tool, *names):
    return tool | {"inputSchema": tool["inputSchema"] | {"required": list(names)}}


def get_first_adapter(draft):
    return draft["candidates"][0]["adapter"]


def get_active_adapters(drafts):
    return {name: get_first_adapter(draft) for name, draft in drafts.items() if draft["active"]}


@pytest.fixture
def diff_tools(tmp_path):
    def run_diff(old, new):
        paths = [tmp_path / "old.json", tmp_path / "new.json"]
        for path, tools in zip(paths, (old, new), strict=True):
            path.write_text(json.dumps({"tools": tools}))
        result = CliRunner().invoke(main, ["diff", *map(str, paths), "--json"], catch_exceptions=False)
        return json.loads(result.stdout)["changes"]

    return run_diff


@pytest.fixture
def find_successors(diff_tools):
    return lambda *listings: {item["tool"]: item["successor"] for item in diff_tools(*listings) if "successor" in item}


@pytest.fixture
def draft_adapters(run):
    async def run_migrate(old, new):
        await run("lock", server=FakeServer(*old))
        return {
            item["tool"]: item for item in json.loads(await run("migrate", "--json", server=FakeServer(*new)))["drafts"]
        }

    return run_migrate


@pytest.mark.parametrize("was_listed", [False, True])
def test_each_merged_tool_gets_its_discriminator_value(find_successors, was_listed):
    assert find_successors([GET_PAGE, GET_HISTORY, *[PAGE_READ] * was_listed], [PAGE_READ]) == {
        "get_page": {"to": "page_read", "set": {"method": "get"}, "rename": {}, "sure": True},
        "get_page_history": {"to": "page_read", "set": {"method": "get_history"}, "rename": {}, "sure": True},
    }


@pytest.mark.parametrize(
    "description",
    ["One of: add, remove, or list", "Either 'add' or 'remove'", "- add: Adds a tag\n- remove: Removes it"],
)
def test_discriminator_values_are_read_from_the_description(find_successors, description):
    old = [make_tool(f"{verb}_tag", f"{verb} a tag.", {"tag": STRING}) for verb in ("add", "remove")]
    new = require(make_tool("manage_tag", "Manage a tag.", {"action": describe(description), "tag": STRING}), "action")
    assert [item["set"] for item in find_successors(old, [new]).values()] == [{"action": "add"}, {"action": "remove"}]


def test_an_equal_schema_under_an_unrelated_name_is_likely_but_not_sure(find_successors):
    numbers = {"first": INTEGER, "second": INTEGER}
    successors = find_successors([make_tool("times", "Multiplies.", numbers)], [make_tool("product", "x*y", numbers)])
    assert (successors["times"]["to"], successors["times"]["sure"]) == ("product", False)


def test_merges_are_found_when_every_term_is_frequent(find_successors):
    vocabulary = [("red", "blue"), ("big", "tiny"), ("tall", "wide"), ("hot", "cold"), ("dry", "wet"), ("cup", "pot")]
    resources, verbs = list(map("_".join, product(*vocabulary))), ["get", "list", "update", "delete"]
    old = [make_tool(f"{verb}_{resource}", f"{verb} {resource}", PAGE) for resource in resources for verb in verbs]
    new = [make_tool(f"manage_{resource}", "Manages.", {"action": {"enum": verbs}, **PAGE}) for resource in resources]
    assert {name: (item["to"], item["set"]) for name, item in find_successors(old, new).items()} == {
        f"{verb}_{resource}": (f"manage_{resource}", {"action": verb}) for resource in resources for verb in verbs
    }


def test_a_write_is_not_a_likely_successor_of_a_read(find_successors):
    old = make_read_only_tool("list_comments", description="List the comments on a page.", properties=PAGE)
    assert find_successors([old], [make_tool("add_comment", "Add a comment on a page.", PAGE)]) == {}


@pytest.mark.parametrize("was_listed", [False, True])
@pytest.mark.parametrize(
    ("old_name", "new_name"),
    [
        ("delete_project", "delete_team"),
        ("delete_draft", "delete_draft_folder"),
        ("delete_draft_folder", "delete_draft"),
        ("go_forward", "go_back"),
        ("lock_account", "unlock_account"),
        ("start_worker", "stop_worker"),
        ("create_label", "delete_label"),
        ("list_runs", "get_run"),
        ("purge_logs", "purge_all_logs"),
        ("convert_csv_to_json", "convert_json_to_csv"),
        ("get_orders", "get_order"),
        ("delete_message", "delete_messages"),
    ],
)
def test_a_similar_tool_is_not_a_sure_successor(find_successors, old_name, new_name, was_listed):
    old, new = (make_tool(name, name.replace("_", " "), PAGE) for name in (old_name, new_name))
    assert not any(item["sure"] for item in find_successors([old, *[new] * was_listed], [new]).values())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (("soft_delete_user", "Deactivates a user."), ("delete_user", "Deletes a user.")),
        (("remove_user", "Remove a user from the team roster."), ("delete_user", "Delete a user's account forever.")),
        (("pause_job", "Part of the Acme cloud API."), ("cancel_job", "Part of the Acme cloud API.")),
        (("hire_worker", "Change the contract of a worker."), ("fire_worker", "Change the contract of a worker.")),
        (("follow_user", "Change whether you follow a user."), ("unfollow_user", "Change whether you follow a user.")),
        (("plan_stack", "Plan changes to a stack."), ("plan_and_apply_stack", "Plan changes to a stack.")),
        (("run_select_query", "Run a SQL query on a table."), ("run_query", "Run a SQL query on a table.")),
        (("describe_book", "Get a generated summary of a book."), ("get_book", "Get a book with its sources.")),
        (
            ("cancel_orders", "Cancel all open orders."),
            ("close_positions", "Sell every position.", {"cancel_orders": {"type": "boolean"}}),
        ),
        (
            ("remove_entity", "Remove an entity."),
            ("set_entity", "Edit an entity.", {"label_operation": {"enum": ["add", "remove"], "default": "add"}}),
        ),
        (
            ("delete_comment", "Delete a comment of an issue."),
            ("issue", "Manage issues and comments.", {"action": {"enum": ["get", "delete"]}}),
        ),
        (
            ("list_closed_issues", "List closed issues."),
            ("list_issues", "List open or closed issues.", {"state": describe("Use it for closed issues")}),
        ),
    ],
)
def test_a_summary_that_leaves_the_meaning_open_is_not_evidence(find_successors, old, new):
    assert not any(item["sure"] for item in find_successors([make_tool(*old)], [make_tool(*new)]).values())


def test_a_removed_operation_does_not_take_the_value_of_another_tool(find_successors):
    removed = make_tool("get_page_author", "Get a page's author.", PAGE)
    successors = find_successors([GET_PAGE, GET_HISTORY, removed], [PAGE_READ])
    assert {name for name, item in successors.items() if item["sure"]} == {"get_page", "get_page_history"}


async def test_a_candidate_that_keeps_a_required_argument_leads(draft_adapters):
    old = require(make_tool("query", "Query the warehouse database.", {"query": describe("SQL to run")}), "query")
    new = [
        make_read_only_tool("list_databases", description="List each database of the warehouse."),
        require(make_tool("execute_query", "Execute a statement.", {"sql": describe("SQL to run")}), "sql"),
    ]
    draft = (await draft_adapters([old], new))["query"]
    assert get_first_adapter(draft) == {"to": "execute_query", "rename": {"query": "sql"}}


@pytest.mark.parametrize(
    ("old_names", "new_names"),
    [
        (["fetch_bucket", "fetch_buckets"], ["get_bucket", "list_buckets"]),
        (["fetch_news", "fetch_alias"], ["get_news", "get_alias"]),
        (["remove_task_list", "fetch_task_list"], ["delete_task_list", "get_task_list"]),
    ],
)
def test_verbs_and_plurals_select_among_similar_names(find_successors, old_names, new_names):
    old, new = ([make_tool(name, "", PAGE) for name in names] for names in (old_names, new_names))
    successors = {name: item["to"] for name, item in find_successors(old, new).items() if item["sure"]}
    assert successors == dict(zip(old_names, new_names, strict=True))


@pytest.mark.parametrize(("make_new_tool", "is_sure"), [(make_read_only_tool, True), (make_tool, False)])
def test_an_added_write_verb_is_harmless_only_on_a_read_only_tool(find_successors, make_new_tool, is_sure):
    description = "Demonstrates a slow report with progress updates."
    new = make_new_tool("trigger_slow_report", description=description, properties=PAGE)
    assert find_successors([make_tool("slow_report", description, PAGE)], [new])["slow_report"]["sure"] is is_sure


@pytest.mark.parametrize(("old_name", "expected"), [("add", ["get_sum"]), ("add_entry", [])])
def test_a_verb_without_an_object_does_not_rule_out_a_successor(find_successors, old_name, expected):
    operands = {"a": describe("First number"), "b": describe("Second number")}
    new = make_read_only_tool("get_sum", description="Returns the sum of two numbers", properties=operands)
    successors = find_successors([make_tool(old_name, "Adds two numbers", operands)], [new]).values()
    assert [(item["to"], item["sure"]) for item in successors] == [(name, False) for name in expected]


def test_a_singular_that_ends_in_s_is_not_a_list(find_successors):
    old, new = make_tool("list_aliases", "Aliases.", PAGE), make_tool("get_alias", "Aliases.", PAGE)
    assert not any(item["sure"] for item in find_successors([old], [new]).values())


def test_a_compound_discriminator_value_is_split_into_words(find_successors):
    new = make_tool("interact", "Use the mouse.", {"action": {"enum": ["click", "doubleclick"]}})
    successor = find_successors([make_tool("double_click", "Click twice.")], [new])["double_click"]
    assert (successor["set"], successor["sure"]) == ({"action": "doubleclick"}, True)


async def test_an_argument_moves_if_its_name_now_belongs_to_another_operation(draft_adapters):
    old = make_tool("set_shelf", "Edit a shelf.", {"shelf_id": describe("ID to update")})
    properties = {
        "kind": {"enum": ["book", "shelf"]},
        "id": describe("ID to update"),
        "shelf_id": describe("Location when kind='book'"),
    }
    drafts = await draft_adapters([old], [require(make_tool("set_book_or_shelf", "Edit one.", properties), "kind")])
    expected = {"to": "set_book_or_shelf", "set": {"kind": "shelf"}, "rename": {"shelf_id": "id"}}
    assert get_active_adapters(drafts) == {"set_shelf": expected}


@pytest.mark.parametrize(("default", "is_omitted"), [(None, True), ("Untitled", False)])
async def test_null_is_omitted_only_if_it_was_the_default(draft_adapters, tmp_path, default, is_omitted):
    old = make_tool("create_page", "Create a page.", {"title": {"type": ["string", "null"], "default": default}})
    new = make_tool("page_create", "Create a page.", {"title": STRING})
    draft = (await draft_adapters([old], [new]))["create_page"]
    assert draft["active"] is is_omitted
    server = FakeServer(new)
    settings = {"lock": tmp_path / "mcp-client-compat.lock", "adapters": {"create_page": get_first_adapter(draft)}}
    async with ClientFactory("wrap")(server, **settings) as agent:
        await agent.call("create_page", {"title": None})
    assert [call["arguments"] for call in server.calls] == [{} if is_omitted else {"title": None}]


async def test_several_tools_share_a_successor(draft_adapters):
    old = [make_tool(f"{verb}_zone", f"{verb} a zone.", {"name": STRING}) for verb in ("create", "update")]
    drafts = await draft_adapters(old, [make_tool("set_zone", "Create or update a zone.", {"name": STRING})])
    assert get_active_adapters(drafts) == {"create_zone": {"to": "set_zone"}, "update_zone": {"to": "set_zone"}}


async def test_tied_candidates_are_complete_and_inactive(draft_adapters):
    new = [
        make_tool(f"export_{kind}", "Export a page.", {"pageId": STRING}) for kind in ("pdf", "html", "text", "epub")
    ]
    draft = (await draft_adapters([make_tool("export", "Export a page.", PAGE)], new))["export"]
    assert not draft["active"]
    assert [candidate["adapter"]["rename"] for candidate in draft["candidates"]] == [{"page_id": "pageId"}] * 3


async def test_a_hidden_toolset_is_noted(run):
    await run("lock", server=FakeServer(GET_PAGE))
    output = await run("migrate", server=FakeServer(make_tool("enable_toolset", "Turns on a group.", {"name": STRING})))
    assert "toolset that is not enabled: see 'enable_toolset'" in output


@pytest.mark.parametrize("has_enum", [False, True])
async def test_arguments_are_nested_for_a_dispatcher(draft_adapters, has_enum):
    name = {"enum": ["get_page", "get_user"]} if has_enum else STRING
    new = require(make_read_only_tool("execute", properties={"name": name, "arguments": {"type": "object"}}), "name")
    draft = (await draft_adapters([GET_PAGE], [new]))["get_page"]
    expected = {"to": "execute", "set": {"name": "get_page"}, "rename": {"page_id": "arguments.page_id"}}
    assert (get_first_adapter(draft), draft["active"]) == (expected, has_enum)


async def test_an_unrelated_open_object_does_not_receive_an_argument_without_review(draft_adapters):
    old, new = make_tool("send", properties=PAGE), make_tool("send", properties={"headers": {"type": "object"}})
    assert not (await draft_adapters([old], [new]))["send"]["active"]


@pytest.mark.parametrize(("values", "is_active"), [([], True), (["list_agents"], False)])
async def test_a_split_is_active_only_if_each_value_has_a_tool(draft_adapters, diff_tools, values, is_active):
    names = ["list_pipelines", "list_runs"]
    old = [make_tool("ci_list", "Lists CI objects.", {"method": {"enum": [*names, *values]}, "repo": STRING})]
    new = [make_tool(name, name.replace("_", " "), {"repo": STRING}) for name in names]
    draft = (await draft_adapters(old, new))["ci_list"]
    assert get_first_adapter(draft) == {"discriminator": "method", "to": {name: name for name in names}}
    assert draft["active"] is is_active
    assert diff_tools(old, new)[0]["message"].endswith("split into 'list_pipelines', 'list_runs'.")


async def test_an_exclusion_follows_each_tool_of_a_split(run, tmp_path):
    names = ["drop_table", "drop_index"]
    (tmp_path / "mcp-client-compat.toml").write_text('exclude = ["drop"]')
    await run("lock", server=FakeServer(make_tool("drop", "Drops an object.", {"action": {"enum": names}})))
    await run("lock", server=FakeServer(*(make_tool(name, name.replace("_", " ")) for name in names)))
    lock = (tmp_path / "mcp-client-compat.lock").read_text()
    assert all(f'"to": "{name}"' in lock for name in names)


async def test_a_changed_default_is_supplied_and_reported(draft_adapters, diff_tools):
    old, new = (
        [make_tool(name, "Delete the files.", {"dry_run": {"type": "boolean", "default": default}})]
        for name, default in (("delete_files", True), ("remove_files", False))
    )
    expected = {"delete_files": {"to": "remove_files", "defaults": {"dry_run": True}}}
    assert get_active_adapters(await draft_adapters(old, new)) == expected
    assert ("input-default-changed", "dry_run") in [(item["rule"], item["path"]) for item in diff_tools(old, new)]


async def test_a_deprecated_tool_is_redirected_to_its_listed_replacement(draft_adapters):
    deprecated = GET_PAGE | {"description": "Deprecated: use load_document instead."}
    replacement = make_read_only_tool("load_document", description="Load a document.", properties=PAGE)
    drafts = await draft_adapters([GET_PAGE], [deprecated, replacement])
    assert get_active_adapters(drafts) == {"get_page": {"to": "load_document"}}


@pytest.mark.parametrize(
    ("old", "new", "rule"),
    [
        ({"issueNumber": STRING}, {"issue_number": STRING}, "input-renamed"),
        ({"toDate": STRING}, {"orderBy": STRING}, "input-removed"),
        ({"start_date": STRING}, {"end_date": STRING}, "input-removed"),
        ({"query_options": {"type": "object", "properties": {"query": STRING}}}, {"query": STRING}, "input-removed"),
    ],
)
def test_a_probable_rename_needs_more_than_an_equal_type(diff_tools, old, new, rule):
    changes = diff_tools([make_tool("a", properties=old)], [make_tool("a", properties=new)])
    assert [change["rule"] for change in changes if change["level"] == "breaking"] == [rule]


@pytest.mark.parametrize("names", [["click"], ["click", "hover"]])
async def test_a_repeated_rename_is_evidence(draft_adapters, names):
    element = describe("Element in the page snapshot")
    old, new = ([make_tool(name, properties={parameter: element}) for name in names] for parameter in ("ref", "target"))
    draft = (await draft_adapters(old, new))["click"]
    assert (get_first_adapter(draft), draft["active"]) == ({"rename": {"ref": "target"}}, len(names) > 1)


async def test_a_new_required_parameter_takes_the_removed_one_subject_to_review(draft_adapters):
    old, new = (require(make_tool("notify", properties={name: STRING}), name) for name in ("comment", "body"))
    draft = (await draft_adapters([old], [new]))["notify"]
    assert (get_first_adapter(draft), draft["active"]) == ({"rename": {"comment": "body"}}, False)


async def test_the_discriminator_value_selects_among_similar_parameters(draft_adapters):
    properties = {"kind": {"enum": ["audio", "video"]}, "audio_codec": STRING, "video_codec": STRING}
    old = make_tool("create_video", "Create a video.", {"codec": STRING})
    drafts = await draft_adapters([old], [require(make_tool("create_media", "Create media.", properties), "kind")])
    expected = {"to": "create_media", "set": {"kind": "video"}, "rename": {"codec": "video_codec"}}
    assert get_active_adapters(drafts) == {"create_video": expected}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (["in-use"], ["IN_USE"], {"a": {"values": {"p": {"in-use": "IN_USE"}}}}),
        ([">=", ">"], [">"], {}),
        (["c++"], ["c"], {}),
        (["-a"], ["a"], {}),
    ],
)
async def test_only_a_value_that_differs_in_form_is_mapped(draft_adapters, old, new, expected):
    listings = ([make_tool("a", properties={"p": {"enum": values}})] for values in (old, new))
    assert get_active_adapters(await draft_adapters(*listings)) == expected
