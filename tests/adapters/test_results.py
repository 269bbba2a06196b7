"""`result_rename` and `result`, which must keep a result's text, structured content and output schema consistent."""

import json

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcp_client_compat import Adapter, Compat, CompatGroup
from mcp_client_compat._adapters.output_schema import rename_output_schema
from mcp_client_compat._adapters.results import DISCARDED_FIELDS_META_KEY, rename_result
from tests.support.adapters import INTEGER, STRING, check_adapters, make_object_schema, write_lock
from tests.support.fake_server import FakeServer, make_result_handler, make_text_result, make_tool
from tests.support.frontends import in_process_frontends, needs_sdk_v2, only_legacy, parametrize_frontends

pytestmark = pytest.mark.anyio
CLOSED = {"additionalProperties": False}
OLD_TOOL = make_tool("search", outputSchema=make_object_schema("count", count=INTEGER) | CLOSED)
NEW_TOOL = make_tool("search", outputSchema=make_object_schema("total", total=INTEGER) | CLOSED)
ADAPTERS = {"search": {"result_rename": {"count": "total"}}}


def make_json_result(document):
    return make_text_result(json.dumps(document), structuredContent=document)


def make_blocks(*texts):
    return [{"type": "text", "text": text} for text in texts]


def set_result(server, result):
    server.handlers["tools/call"] = make_result_handler(result)
    return server


def get_texts(result):
    return [block["text"] for block in result["content"]]


@pytest.mark.parametrize("offer", ["live", "locked"])
async def test_result_rename_works_across_an_upgrade_and_a_rollback(connect_client, make_server, tmp_path, offer):
    server = make_server(ttl_ms=0, list_changed=False)
    lock = {"lock": write_lock(tmp_path, OLD_TOOL), "offer": offer} if offer == "locked" else {}
    async with connect_client(server, adapters=ADAPTERS, **lock) as agent:
        for tool, key, event_count in ((OLD_TOOL, "count", 0), (NEW_TOOL, "total", 1), (OLD_TOOL, "count", 1)):
            set_result(server, make_json_result({key: 3})).tools = [tool]
            assert (await agent.list_tools())[0]["outputSchema"] == OLD_TOOL["outputSchema"]
            result = await agent.call("search")
            assert (result["structuredContent"], get_texts(result)) == ({"count": 3}, ['{"count": 3}'])
            assert len(agent.get_events("adapted")) == len(agent.get_events("adapted_call")) == event_count


async def test_unwrapped_array_is_structured_content_only_if_the_protocol_allows(connect_client, make_server, modern):
    schema = make_object_schema("items", items={"type": "array"}, total=INTEGER)
    server = make_server(make_tool("search", outputSchema=schema))
    set_result(server, make_json_result({"items": [1, 2], "total": 9}))
    async with connect_client(server, adapters={"search": {"result_rename": {".": "items"}}}) as agent:
        assert "outputSchema" not in (await agent.list_tools())[0]
        result = await agent.call("search")
    assert (get_texts(result), result.get("structuredContent")) == (["[1, 2]"], [1, 2] if modern else None)
    assert result["_meta"][DISCARDED_FIELDS_META_KEY] == [{"total": 9}]


@needs_sdk_v2
async def test_group_applies_result_rename():
    server = set_result(FakeServer(NEW_TOOL), make_json_result({"total": 3}))
    async with CompatGroup({"db": server.transport}, {"db": Compat(adapters=ADAPTERS)}) as group:
        assert (await group.list_tools()).tools[0].output_schema == OLD_TOOL["outputSchema"]
        assert (await group.call_tool("db__search")).structured_content == {"count": 3}


@only_legacy
@in_process_frontends
async def test_error_result_is_not_adapted(connect_client, make_server):
    server = set_result(make_server("search"), make_text_result('{"total": 3}', isError=True))
    async with connect_client(server, adapters=ADAPTERS) as agent:
        assert get_texts(await agent.call("search")) == ['{"total": 3}']


@pytest.mark.parametrize(
    ("rename", "new", "old"),
    [
        ({"b": "x"}, {"a": 1, "x": None, "c": 3}, {"a": 1, "b": None, "c": 3}),
        ({"b": "x"}, [{"x": 1}, {"b": 2, "x": 3}, 4], [{"b": 1}, {"b": 2, "x": 3}, 4]),
        ({"rows.b": "rows.x"}, {"rows": [[{"x": 1}], None]}, {"rows": [[{"b": 1}], None]}),
        ({"rows.b": "items.x", "rows": "items"}, {"items": [{"x": 1}]}, {"rows": [{"b": 1}]}),
        ({"b": "c", "a": "b"}, {"b": 1, "c": 2}, {"a": 1, "b": 2}),
        ({"a": "data.a"}, {"data": {"a": 1, "b": 2}}, {"a": 1, "data": {"b": 2}}),
        ({"a": "data.a"}, {"data": {"a": 1}, "z": 0}, {"a": 1, "z": 0}),
        ({"meta.a": "a"}, {"a": 1}, {"meta": {"a": 1}}),
        ({"user": "user.profile"}, {"user": {"profile": {"a": 1}}}, {"user": {"a": 1}}),
        ({"user.profile": "user"}, {"user": {"a": 1}}, {"user": {"profile": {"a": 1}}}),
        ({".": "items", "b": "items.x"}, {"items": [{"x": 1}]}, [{"b": 1}]),
        ({".": "data", "count": "total"}, {"data": {"a": 1}, "total": 2}, {"a": 1, "count": 2}),
        ({".": "items"}, {"items": [{"items": [1]}]}, [{"items": [1]}]),
        ({".": "data", "id": "data.id"}, {"data": {"id": 1, "data": {"data": 2}}}, {"id": 1, "data": {"data": 2}}),
        ({".": "value"}, {"value": 0}, 0),
        ({"rows": ".", "rows.b": "x"}, [{"x": 1}], {"rows": [{"b": 1}]}),
        ({"result": ".", "result.b": "x"}, {"x": 1}, {"result": {"b": 1}}),
        ({"count": "@odata.count"}, {"@odata.count": 1}, {"count": 1}),
    ],
)
def test_paths_restore_the_old_result_and_leave_an_old_result_unchanged(rename, new, old):
    adapted = rename_result(make_json_result(new), rename)
    assert adapted == make_json_result(old)
    assert rename_result(adapted, rename) is adapted


@pytest.mark.parametrize("rename", [{"a": "rows.x"}, {"text.a": "total"}, {"a": "missing"}])
def test_field_that_cannot_be_moved_stays(rename):
    result = make_json_result({"rows": [{"x": 1}], "text": "", "total": 1})
    assert rename_result(result, rename) is result


@pytest.mark.parametrize(
    "text",
    [
        '{"z":123456789012345678901234567890,"KEY":1.10,"a":[1e400,-0,1E5,0.1234567890123456789012,NaN]}',
        '{\n\t"z": "é😀\\ud83d",\n\t"KEY": [\n\t\t1\n\t]\n}\n',
        '{"KEY": "\\u00e9", "a": {}}',
        '{"KEY":"a\\": b, c"}',
        '{"KEY": ' + "9" * 5_000 + "}",
    ],
    ids=["numbers", "indented", "escaped", "compact", "huge"],
)
def test_only_the_key_changes_in_the_text(text):
    result = rename_result(make_text_result(text.replace("KEY", "total")), {"count": "total"})
    assert get_texts(result) == [text.replace("KEY", "count")]


def test_each_json_block_is_adapted_and_other_blocks_are_unchanged():
    others = [*make_blocks('Found "total"', '{"total":1,"total":2}', "[" * 100_000), {"type": "image", "data": ""}]
    annotated = {"type": "text", "annotations": {"priority": 1}}
    result = {"content": [annotated | {"text": '{"total":1}'}, *others, *make_blocks('{"total":2}')]}
    expected = [annotated | {"text": '{"count":1}'}, *others, *make_blocks('{"count":2}')]
    assert rename_result(result, {"count": "total"}) == {"content": expected}


@pytest.mark.parametrize(
    ("rename", "texts", "value", "expected_texts", "expected_structured"),
    [
        (
            {"a": "x"},
            ['{"x":1}', '{"x":2}'],
            [{"x": 1}, {"x": 2}],
            ['{"a":1}', '{"a":2}'],
            {"result": [{"a": 1}, {"a": 2}]},
        ),
        ({"result.a": "result.x"}, ['{"x":1}'], [{"x": 1}], ['{"a":1}'], {"result": [{"a": 1}]}),
        ({"a": "x"}, ['{"x":1}'], '{"x":1}', ['{"a":1}'], {"result": '{"a":1}'}),
        ({"rows": "."}, ["1", "2"], [1, 2], ['{"rows":[1,2]}'], {"rows": [1, 2]}),
        ({"rows": "result"}, ["1", "2"], [1, 2], ['{"rows":[1,2]}'], {"rows": [1, 2]}),
        ({"rows": "."}, ["[1.10]"], [1.1], ['{"rows":[1.10]}'], {"rows": [1.1]}),
        ({"rows": "."}, ["[]"], [], ['{"rows":[]}'], {"rows": []}),
        ({"rows": "."}, [], [], ['{"rows":[]}'], {"rows": []}),
        ({"rows": "."}, [], None, ['{"rows":null}'], {"rows": None}),
        ({"rows": "result"}, [], [], ['{"rows":[]}'], {"rows": []}),
        ({"a": "x"}, [], [], [], {"result": []}),
        ({"a": "x"}, ['{"x":1}', "2"], ['{"x":1}', "2"], ['{"a":1}', "2"], {"result": ['{"a":1}', "2"]}),
        (
            {".": "x", "a": "b"},
            ['{"x":1,"b":2}'],
            [{"x": 1, "b": 2}],
            ['{"x":1,"a":2}'],
            {"result": [{"x": 1, "a": 2}]},
        ),
        ({"result": "."}, ['{"x":1}'], [{"x": 1}], ['{"x":1}'], {"result": [{"x": 1}]}),
    ],
)
def test_text_stays_consistent_with_the_sdks_result_wrapper(rename, texts, value, expected_texts, expected_structured):
    result = rename_result({"content": make_blocks(*texts), "structuredContent": {"result": value}}, rename)
    assert (get_texts(result), result["structuredContent"]) == (expected_texts, expected_structured)


ORDERS = [{"id": 1, "items": ["pen"]}, {"id": 2, "items": ["ink"]}]


@needs_sdk_v2
@pytest.mark.parametrize(
    ("rename", "rows", "expected_documents", "expected_structured"),
    [
        ({".": "items"}, ORDERS, ORDERS, {"result": ORDERS}),
        ({".": "items"}, ORDERS[:1], ORDERS[:1], {"result": ORDERS[:1]}),
        ({"items": "."}, ORDERS, [{"items": ORDERS}], {"items": ORDERS}),
        ({"items": "."}, [], [{"items": []}], {"items": []}),
        ({"count": "total"}, ['{"total":1}'], [{"count": 1}], {"result": ['{"count":1}']}),
    ],
    ids=["unwrap_rows", "unwrap_one_row", "wrap_rows", "wrap_empty", "json_strings"],
)
async def test_list_from_an_sdk_server_is_adapted_as_one_array(rename, rows, expected_documents, expected_structured):
    from mcp.server import MCPServer

    server = MCPServer("orders")

    @server.tool()
    def search() -> list[dict | str]:
        return rows

    async with Compat(adapters={"search": {"result_rename": rename}}).connect(server) as client:
        result = await client.call_tool("search")
    assert [json.loads(block.text) for block in result.content] == expected_documents
    assert result.structured_content == expected_structured


@only_legacy
@parametrize_frontends("wrap", "transport")
@pytest.mark.parametrize(
    ("changes", "expected_texts", "expected_structured"),
    [
        ({"content": make_blocks('{"count": 3}')}, ['{"count": 3}'], {"count": 3}),
        ({"structuredContent": {"count": 3}}, ['{"count": 3}'], {"count": 3}),
        ({"content": make_blocks("3 rows")}, ["3 rows"], None),
        ({"content": make_blocks('{"total": 3}', "A note.")}, ['{"total": 3}', "A note."], {"total": 3}),
        ({"content": make_blocks("3 rows"), "structuredContent": {"count": 3}}, ["3 rows"], {"count": 3}),
    ],
    ids=["text", "structured", "prose", "appended", "both"],
)
async def test_result_hook_keeps_text_and_structured_content_consistent(
    connect_client, make_server, changes, expected_texts, expected_structured
):
    server = set_result(make_server(NEW_TOOL), make_json_result({"total": 3}))
    async with connect_client(server, adapters={"search": Adapter(result=lambda result: result | changes)}) as agent:
        assert "outputSchema" not in (await agent.list_tools())[0]
        result = await agent.call("search")
    assert (get_texts(result), result.get("structuredContent")) == (expected_texts, expected_structured)


ROWS = {"type": "array", "items": {"$ref": "#/$defs/Row"}}


@pytest.mark.parametrize(
    ("rename", "new_schema", "expected"),
    [
        ({"count": "total"}, make_object_schema("total", total=INTEGER), []),
        ({"count": "page.total"}, make_object_schema("page", page=make_object_schema("total", total=INTEGER)), []),
        ({".": "data"}, make_object_schema("data", data=make_object_schema("count", count=INTEGER)), []),
        ({"count": "."}, {"type": "object"}, [("output-removed", "count")]),
        ({"count": "total"}, make_object_schema("total", total=STRING), [("output-widened", "count")]),
        ({"count": "total"}, make_object_schema(total=INTEGER), [("output-optional", "count")]),
        ({"count": "total"}, make_object_schema(), [("output-removed", "count")]),
    ],
)
@needs_sdk_v2
async def test_check_counts_only_the_restored_fields_as_adapted(run, tmp_path, rename, new_schema, expected):
    old, new = (
        make_tool("search", outputSchema=schema) for schema in (make_object_schema("count", count=INTEGER), new_schema)
    )
    adapters = {"search": {"result_rename": rename}}
    assert await check_adapters(run, tmp_path, adapters, [old], [new], status=int(bool(expected))) == expected


def test_schema_is_renamed_only_at_the_given_path_of_a_shared_definition():
    row = make_object_schema("x", x=INTEGER) | CLOSED
    schema = make_object_schema(rows=ROWS, others=ROWS | {"items": {"$ref": "#/$defs/Row"}}) | {"$defs": {"Row": row}}
    jsonschema.validate({"rows": [{"a": 1}], "others": [{"x": 1}]}, rename_output_schema(schema, {"rows.a": "rows.x"}))


KEYS = st.sampled_from(["a", "b", "c", "result"])
PATHS = st.just(".") | st.lists(KEYS, min_size=1, max_size=2).map(".".join)
RENAMES = st.lists(
    st.tuples(PATHS, PATHS).filter(lambda pair: pair[0] != pair[1]),
    min_size=1,
    max_size=3,
    unique_by=(lambda pair: pair[0], lambda pair: pair[1]),
).map(dict)


@st.composite
def generate_schemas_with_documents(draw, depth=0):
    """Draw a schema and a document that it accepts. Each leaf of the document is an integer or null."""
    kind = (
        draw(st.sampled_from(["object", "object", "array", "nullable", "leaf"][4 * (depth > 2) :]))
        if depth
        else "object"
    )
    if kind == "leaf":
        return INTEGER, draw(st.integers(0, 1_000))
    if kind != "object":
        schema, document = draw(generate_schemas_with_documents(depth + 1))
        if kind == "array":
            return {"type": "array", "items": schema}, [document]
        return {"anyOf": [schema, {"type": "null"}]}, draw(st.sampled_from([document, None]))
    fields = draw(st.dictionaries(KEYS, generate_schemas_with_documents(depth + 1), max_size=3))
    document = {key: field[1] for key, field in fields.items() if draw(st.integers(0, 3)) < 3}
    required = [key for key in document if draw(st.booleans())]
    schema = make_object_schema(*required, **{key: field[0] for key, field in fields.items()})
    return schema | (CLOSED if draw(st.booleans()) else {}), document


def list_leaves(node):
    if isinstance(node, dict | list):
        return sorted(
            leaf for item in (node.values() if isinstance(node, dict) else node) for leaf in list_leaves(item)
        )
    return [] if node is None else [node]


@settings(max_examples=150)
@given(generate_schemas_with_documents(), RENAMES)
def test_adapted_result_loses_no_value_and_satisfies_the_adapted_schema(schema_with_document, rename):
    schema, document = schema_with_document
    result = rename_result(make_json_result(document), rename)
    structured = result["structuredContent"]
    assert json.dumps(json.loads(*get_texts(result))) == json.dumps(structured)
    assert list_leaves([structured, result.get("_meta")]) == list_leaves(document)
    if adapted_schema := rename_output_schema(schema, rename):
        jsonschema.validate(structured, adapted_schema)
