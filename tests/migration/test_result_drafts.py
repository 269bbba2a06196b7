"""`migrate` drafts `result_rename` from output schemas and samples, and uses samples to choose a successor."""

import json
import tomllib

import anyio
import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from mcp_client_compat._adapters.results import rename_result
from mcp_client_compat._migration.result_drafts import find_shape_moves
from mcp_client_compat._schema.result_shape import infer_shape
from tests.support.fake_server import FakeServer, make_read_only_tool, make_result_handler, make_text_result, make_tool
from tests.support.frontends import needs_sdk_v2

pytestmark = [needs_sdk_v2, pytest.mark.anyio]

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
SAMPLE = '[[samples]]\ntool = "list_users"\n'
LIST_USERS = make_read_only_tool("list_users", description="Lists the users.")
ROW = {"id": 7, "title": "x"}
ROW_TEXT = json.dumps(ROW)


def make_server(bodies, *tools):
    """Return a server whose tools return `bodies` by name, as text. Any other tool returns an error."""

    async def handle_call(request):
        body = bodies.get(request["params"]["name"])
        return make_text_result(body if isinstance(body, str) else json.dumps(body), isError=body is None)

    server = FakeServer(*(tools or [LIST_USERS]))
    server.handlers["tools/call"] = handle_call
    return server


def make_object_schema(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


@pytest.fixture
def lock_sample(run, tmp_path):
    async def lock_server(body, settings=SAMPLE):
        (tmp_path / "mcp-client-compat.toml").write_text(settings)
        await run("lock", server=make_server({"list_users": body}))

    return lock_server


@pytest.fixture
def get_draft(run):
    async def migrate_server(server, *options):
        (draft,) = json.loads(await run("migrate", "--json", *options, server=server))["drafts"]
        return draft["active"], [candidate["adapter"] for candidate in draft["candidates"]]

    return migrate_server


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({"totalCount": 1}, {"total_count": 1}, {"totalCount": "total_count"}),
        ([ROW], {"items": [ROW], "cursor": "c"}, {".": "items"}),
        ({"result": [ROW]}, [ROW], {"result": "."}),
        (ROW, {"result": ROW}, {".": "result"}),
        ({"rows": [{"userId": 1}]}, {"rows": [{"user_id": 1}]}, {"rows.userId": "rows.user_id"}),
        (
            {"rows": [ROW | {"isOpen": True}]},
            {"data": [ROW | {"is_open": True}]},
            {"rows": "data", "rows.isOpen": "data.is_open"},
        ),
        ({"ok": True, **ROW}, {"ok": True, "user": ROW}, {"id": "user.id", "title": "user.title"}),
        ({"ok": True, "user": ROW}, {"ok": True, **ROW}, {"user.id": "id", "user.title": "title"}),
        (ROW | {"flavour_code": 1}, ROW | {"flavourCode": 1}, {"flavour_code": "flavourCode"}),
        ([ROW], {"gizmos": [ROW], "total": 1}, {".": "gizmos"}),
        (ROW | {"data": {"size": 1}}, {"data": ROW | {"data": {"size": 1}}}, {".": "data", "id": "data.id"}),
    ],
)
async def test_a_sample_shows_moved_fields(run, lock_sample, old, new, expected):
    await lock_sample(old)
    server = make_server({"list_users": new})
    await run("check", server=server, status=1)
    output = await run("migrate", "--write", server=server)
    assert tomllib.loads(output) == {"adapters": {"list_users": {"result_rename": expected}}}
    await run("check", server=server)
    await run("check", server=make_server({"list_users": old}))


async def test_an_unwrap_is_inactive_if_the_old_schema_declares_its_key(run, tmp_path, get_draft):
    def make_structured_server(body, tool):
        server = FakeServer(tool)
        server.handlers["tools/call"] = make_result_handler(make_text_result(json.dumps(body), structuredContent=body))
        return server

    (tmp_path / "mcp-client-compat.toml").write_text(SAMPLE)
    tool = LIST_USERS | {"outputSchema": {"type": "object", "properties": {"data": {}}}}
    await run("lock", server=make_structured_server(ROW, tool))
    assert await get_draft(make_structured_server({"data": ROW}, tool)) == (False, [{"result_rename": {".": "data"}}])


@pytest.mark.parametrize(
    ("match", "total", "is_active"), [("shape", 3, False), ("exact", 3, True), ("exact", 4, False)]
)
async def test_another_name_needs_an_exact_sample(lock_sample, get_draft, match, total, is_active):
    await lock_sample({"count": 3}, f'{SAMPLE}match = "{match}"')
    draft = await get_draft(make_server({"list_users": {"total": total}}))
    assert draft == (is_active, [{"result_rename": {"count": "total"}}])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (ROW, {"title": "x", "author": {"id": 1}}),
        ({"ok": True, "sender": ROW, "recipient": ROW}, {"ok": True, "source": ROW, "target": ROW}),
        ({"userId": 1, "title": "x"}, {"user_id": 1}),
    ],
    ids=["one name under another parent", "competing structures", "sample still fails"],
)
async def test_a_mapping_without_evidence_is_inactive(lock_sample, get_draft, old, new):
    await lock_sample(old)
    assert not (await get_draft(make_server({"list_users": new})))[0]


@pytest.mark.parametrize(
    ("key", "expected"), [("globex", []), ("invoiceNbr", [{"result_rename": {"invoice_no": "invoiceNbr"}}])]
)
async def test_a_guess_names_an_unknown_key_only_if_it_shares_a_word(lock_sample, get_draft, key, expected):
    await lock_sample({"invoice_no": 3})
    assert await get_draft(make_server({"list_users": {key: 3}})) == (False, expected)


async def test_a_change_that_no_mapping_covers_is_described(run, lock_sample):
    await lock_sample("| id |")
    server = make_server({"list_users": [ROW]})
    assert "was plain text, and is now JSON text" in await run("migrate", server=server)
    assert (
        await run("migrate", server=server, stderr=True) == "Drafted 0 active adapters. Found no adapter for 1 tool.\n"
    )


async def test_a_second_change_updates_the_result_mapping(run, lock_sample):
    await lock_sample({"rows": [ROW | {"isOpen": True}]}, f'{SAMPLE}[adapters.list_users.result_rename]\nrows = "a"\n')
    server = make_server({"list_users": {"a": [ROW | {"is_open": True}]}})
    await run("migrate", "--write", server=server)
    await run("check", server=server)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (make_object_schema(itemCount=INTEGER), make_object_schema(item_count=INTEGER), {"itemCount": "item_count"}),
        (
            make_object_schema(a=STRING, b=STRING),
            make_object_schema(result={"$ref": "#/$defs/row"})
            | {"$defs": {"row": make_object_schema(a=STRING, b=STRING)}},
            {".": "result"},
        ),
    ],
)
async def test_output_schemas_show_moved_fields(run, old, new, expected):
    await run("lock", server=FakeServer(LIST_USERS | {"outputSchema": old}))
    server = FakeServer(LIST_USERS | {"outputSchema": new})
    output = await run("migrate", "--write", server=server)
    assert tomllib.loads(output) == {"adapters": {"list_users": {"result_rename": expected}}}
    await run("check", server=server)


async def test_restoring_an_unmarked_wrapper_without_a_sample_needs_review(run, get_draft):
    row_schema = make_object_schema(a=STRING, b=STRING)
    await run("lock", server=FakeServer(LIST_USERS | {"outputSchema": make_object_schema(result=row_schema)}))
    draft = await get_draft(FakeServer(LIST_USERS | {"outputSchema": row_schema}))
    assert draft == (False, [{"result_rename": {"result": "."}}])


class Row(BaseModel):
    id: int
    title: str


class Page(BaseModel):
    rows: list[Row]
    total: int


async def record_sdk_server(return_type, value):
    """Return a server that lists and returns what an SDK tool with `return_type` does for `value`, and that result."""
    from mcp import Client
    from mcp.server import MCPServer

    def list_users():
        return value

    list_users.__annotations__["return"] = return_type
    sdk_server = MCPServer("users")
    sdk_server.add_tool(list_users)
    async with Client(sdk_server) as client:
        (tool,) = (await client.list_tools()).tools
        result = await client.call_tool("list_users")
    result = result.model_dump(by_alias=True, exclude_none=True, include={"content", "structured_content"})
    server = FakeServer(LIST_USERS | ({"outputSchema": tool.output_schema} if tool.output_schema else {}))
    server.handlers["tools/call"] = make_result_handler(result)
    return server, result


@pytest.mark.parametrize("settings", ["", SAMPLE], ids=["schemas", "sample"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ((Row | None, Row(**ROW)), (Row, Row(**ROW))),
        ((list[Row], [Row(**ROW)] * 2), (Page, Page(rows=[Row(**ROW)] * 2, total=2))),
        ((str, ROW_TEXT), (Row, Row(**ROW))),
        ((str, ROW_TEXT), (dict, ROW)),
    ],
    ids=["object", "list", "string", "no schema"],
)
async def test_a_lost_sdk_wrapper_is_restored_exactly(run, tmp_path, get_draft, settings, old, new):
    (old_server, old_result), (new_server, new_result) = await record_sdk_server(*old), await record_sdk_server(*new)
    (settings_path := tmp_path / "mcp-client-compat.toml").write_text(settings)
    await run("lock", server=old_server)
    is_active, (adapter,) = await get_draft(new_server)
    assert is_active == (old[0] is not str or bool(settings))
    restored = rename_result(new_result, adapter["result_rename"])
    expected = make_text_result(text := new_result["content"][0]["text"], structuredContent={"result": text})
    assert {key: restored[key] for key in old_result} == (expected if old[0] is str else old_result)
    assert rename_result(old_result, adapter["result_rename"]) is old_result
    settings_path.write_text(settings + tomlkit.dumps({"adapters": {"list_users": adapter}}))
    await run("check", server=new_server)
    await run("check", server=old_server)


async def test_a_redirect_notes_a_result_change_that_it_does_not_cover(run):
    def make_total_server(name, schema):
        return FakeServer(make_tool(name, "Adds up the cart.", outputSchema=make_object_schema(sum=schema)))

    await run("lock", server=make_total_server("get_total", INTEGER))
    assert "does not adapt a change to the result: 'sum'" in await run(
        "migrate", server=make_total_server("get_cart_total", STRING)
    )


async def test_a_first_output_schema_is_reported(run):
    await run("lock", server=FakeServer(LIST_USERS))
    server = FakeServer(LIST_USERS | {"outputSchema": make_object_schema(a=STRING)})
    assert "change to the results of: list_users" in await run("migrate", server=server, stderr=True)


SUCCESSORS = [make_read_only_tool(f"list_{word}_users", description="Lists users.") for word in ("guest", "team")]


@pytest.mark.parametrize("name", ["list_guest_users", "list_team_users"])
async def test_samples_choose_between_candidates(lock_sample, get_draft, name):
    await lock_sample([ROW])
    server = make_server({name: [ROW]}, *SUCCESSORS)
    assert not (await get_draft(server, "--no-samples"))[0]
    assert server.calls == []
    is_active, adapters = await get_draft(server)
    assert (is_active, adapters[0]) == (True, {"to": name})


async def test_samples_that_pass_through_two_candidates_confirm_neither(lock_sample, get_draft):
    await lock_sample([ROW])
    assert not (await get_draft(make_server({tool["name"]: [ROW] for tool in SUCCESSORS}, *SUCCESSORS)))[0]


@pytest.mark.parametrize("fault", ["riskier hints", "timeout", "lost connection"])
@pytest.mark.parametrize("body", ["ada", [ROW]], ids=["text", "json"])
async def test_an_inconclusive_sample_does_not_confirm_a_rival(run, tmp_path, get_draft, fault, body):
    async def handle_call(request):
        if request["params"]["name"] == "list_guest_users":
            if fault == "lost connection":
                server.disconnect()
            await anyio.sleep_forever()
        return make_text_result(body if isinstance(body, str) else json.dumps(body))

    closed_world = {"annotations": {"readOnlyHint": True, "openWorldHint": False}}
    (tmp_path / "mcp-client-compat.toml").write_text(f"{SAMPLE}timeout = 1")
    await run("lock", server=make_server({"list_users": body}, LIST_USERS | closed_world))
    guest_tool = SUCCESSORS[0] if fault == "riskier hints" else SUCCESSORS[0] | closed_world
    server = FakeServer(guest_tool, SUCCESSORS[1] | closed_world)
    server.handlers["tools/call"] = handle_call
    assert await get_draft(server) == (False, [{"to": "list_guest_users"}, {"to": "list_team_users"}])
    assert server.calls[-1]["name"] == "list_team_users"


async def test_a_missing_required_argument_does_not_make_a_plain_text_sample_selective(lock_sample, get_draft):
    await lock_sample("ada")
    guest_tool = SUCCESSORS[0] | {"inputSchema": make_object_schema(region=STRING)}
    is_active, adapters = await get_draft(make_server({"list_team_users": "bob"}, guest_tool, SUCCESSORS[1]))
    assert (is_active, len(adapters)) == (False, 2)


async def test_a_rival_is_not_confirmed_over_a_clear_successor(lock_sample, get_draft):
    await lock_sample([ROW])
    server = make_server({"list_guest_users": [ROW]}, LIST_USERS | {"name": "listUsers"}, SUCCESSORS[0])
    assert await get_draft(server) == (False, [{"to": "listUsers"}, {"to": "list_guest_users"}])


async def test_a_plain_text_result_does_not_confirm_the_only_candidate(lock_sample, get_draft):
    await lock_sample("ada")
    assert await get_draft(make_server({"list_guest_users": "bob"}, SUCCESSORS[0])) == (
        False,
        [{"to": "list_guest_users"}],
    )


async def test_an_unconfirmed_candidate_is_called_only_if_it_is_read_only(run, tmp_path, get_draft):
    (tmp_path / "mcp-client-compat.toml").write_text(SAMPLE)
    await run("lock", server=make_server({"list_users": [ROW]}, make_tool("list_users", "Lists the users.")))
    server = make_server({"list_guest_users": [ROW]}, make_tool("list_guest_users", "Lists users."))
    assert await get_draft(server) == (False, [{"to": "list_guest_users"}])
    assert server.calls == []


async def test_a_failing_sample_deactivates_a_clear_successor(lock_sample, get_draft):
    await lock_sample([ROW])
    server = make_server({}, LIST_USERS | {"name": "listUsers"})
    assert await get_draft(server, "--no-samples") == (True, [{"to": "listUsers"}])
    assert await get_draft(server) == (False, [{"to": "listUsers"}])


async def test_the_samples_of_an_adapted_tool_test_the_next_link_of_its_chain(run, lock_sample, get_draft):
    await lock_sample([ROW], f'{SAMPLE}[adapters.list_users]\nto = "listUsers"\n')
    await run("lock", server=make_server({"listUsers": [ROW]}, LIST_USERS | {"name": "listUsers"}))
    server = make_server({"list-users": {"items": [ROW]}}, LIST_USERS | {"name": "list-users"})
    assert await get_draft(server) == (True, [{"to": "list-users", "result_rename": {".": "items"}}])


FIELD_NAMES = st.sampled_from(["user_name", "created_at", "page_size", "total_count", "next_page", "file_path"])


@st.composite
def generate_changed_values(draw, depth=2):
    """Return an object, and a copy in which some keys are in camel case. Its values are numbers, objects or arrays."""
    old, new = {}, {}
    for name in draw(st.lists(FIELD_NAMES, min_size=2, unique=True)):
        old_value = new_value = draw(st.integers())
        if depth and draw(st.booleans()):
            old_value, new_value = draw(generate_changed_values(depth - 1))
            if draw(st.booleans()):
                old_value, new_value = [old_value] * 2, [new_value] * 2
        first, second = name.split("_")
        old[name], new[first + second.title() if draw(st.booleans()) else name] = old_value, new_value
    return old, new


@given(generate_changed_values(), st.booleans(), st.sampled_from(["kept", "added", "removed", "renamed"]))
def test_a_drafted_mapping_restores_the_old_fields(values, is_array, wrapper):
    old, new = ([value] if is_array else value for value in values)
    old = {"result": old} if wrapper in ("removed", "renamed") else old
    new = {"items": new} if wrapper in ("added", "renamed") else new
    old_result, new_result = (make_text_result(json.dumps(value)) for value in (old, new))
    old_shape = infer_shape(old_result, {}, {})
    new_shape = infer_shape(new_result, {}, {}, old_shape)
    moves = find_shape_moves(old_shape, new_shape)
    restored = rename_result(new_result, {move.old_path: move.new_path for move in moves})
    assert json.loads(restored["content"][0]["text"]) == old
    assert all(move.evidence for move in moves)
