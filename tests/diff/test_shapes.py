"""Shape inference and comparison: no false alarm when only the data changes, no leak, and no missed break."""

import json
import string

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_client_compat._diff.shapes import diff_shapes
from mcp_client_compat._schema.field_digests import compute_field_digest, index_case_variants
from mcp_client_compat._schema.result_shape import compute_result_digest, infer_shape
from tests.support.fake_server import make_tool

TOOL = make_tool("get_widget")
IMAGE = {"type": "image", "data": "", "mimeType": "image/png"}
LINK = {"type": "resource_link", "name": "page", "uri": "file:///page"}


class Blocks(tuple):
    """Several content blocks: a string or a JSON value for each text block, or `IMAGE` or `LINK`."""


def make_result(body, **fields):
    def make_block(value):
        if value is IMAGE or value is LINK:
            return value
        return {"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}

    return {"content": list(map(make_block, body if isinstance(body, Blocks) else [body])), **fields}


def find_changes(old_result, new_result, arguments=None):
    """Return the changes as `check` finds them, where the locked shape guides the second inference."""
    locked = infer_shape(old_result, arguments or {}, TOOL)
    return diff_shapes("tool", locked, infer_shape(new_result, arguments or {}, TOOL, locked))


def get_breaks(changes):
    return {(change.rule, change.path) for change in changes if change.level != "safe"}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"price": 3}, {"price": 3.5}),
        ({"owner": None}, {"owner": {"id": 1}}),
        ({"items": []}, {"items": [{"id": 1}]}),
        ([{"id": 1, "note": "a"}, {"id": 2}], [{"id": 3, "note": None}, {"id": 4}, {"id": 5, "note": "b"}]),
        ([{"id": 1, "due": None}, {"id": 2, "due": "x"}], [{"id": 3, "due": None}]),
        ({"rows": [[1, None]]}, {"rows": [[1, "a"], [2.5, True]]}),
        ({"values": [["name"]]}, {"values": [["name"], [3]]}),
        (
            [{"id": 1}, {"id": 2, "children": [{"id": 3, "children": []}]}],
            [{"id": 1}, {"id": 2, "children": [{"id": 3}]}],
        ),
        ([1, "a"], ["b", {"id": 1}]),
        ({"meta": {}}, {"meta": {"page": 1}}),
        (Blocks(), Blocks([{"id": 1}, {"id": 2}])),
        (Blocks([{"id": 1}]), Blocks([{"id": 1}, {"id": 2}, {"id": 3}])),
        (Blocks(["found", IMAGE]), Blocks(["found", IMAGE, "and", IMAGE])),
        ('{"id": 1}\n', '{"id": 1}\r\n\r\n{"id": 2}\r\n'),
        ("42", "forty-two"),
        ("true", '"quoted"'),
        ("", {"id": 1}),
        ("null", {"id": 1}),
        ("[info] started", "stopped"),
        ("[1]", "[]"),
        ({"alice": True}, {"bob": True, "carol": 5}),
        ({"test_project": 1, "acme_account": 2}, {"globex_account": 3}),
        ("[{'id': 1}]", "[]"),
        ({"overrides": {"worker": True, "redis": 5}}, {"overrides": {"redis": "on"}}),
        ({"type": "text", "text": "a", "title": "b"}, {"type": "title", "text": "type", "title": "text"}),
        ({"rows": [[{"tea": 2}]]}, {"rows": [[{"coffee": 1, "milk": 1}]]}),
        ({"alice": 1, "bob": "a"}, {"carol": True, "dave": [1]}),
        ([{"id": 1, "flavour": "a"}], [{"id": 1, "flavour": "a"}] * 2),
        ({"PATH": "a", "HOME": "b", "API_KEY": "c"}, {"PATH": "a"}),
    ],
)
def test_different_data_is_no_break_in_either_direction(first, second):
    assert not get_breaks(find_changes(make_result(first), make_result(second)))
    assert not get_breaks(find_changes(make_result(second), make_result(first)))


@pytest.mark.parametrize(
    "keys",
    [
        ["7", "12"],
        ["2027-01-08", "2027-01-09"],
        ["/etc/hosts", "README", "src/main.py"],
        ["ada@example.com", "bob@example.com"],
        ["10.0.0.1", "localhost"],
        ["U024BE7LH", "U0G9QF9C6"],
        ["user_1", "user_2"],
        ["cus_NffrFeUfNVaHib", "cus_QzXwLpTaBnRe"],
        ["f47ac10b-58cc-4372-a567-0e02b2c3d479", "deadbeef"],
        ["alice", "bob", "carol"],
        ["Alice", "Zoë", "Ada Lovelace"],
        ["AAPL", "MSFT"],
        ["paris", "london", "athens"],
        ["beijing", "florence", "alfred"],
        ["api-server", "web-client"],
        ["redis", "web-client", "auth", "worker", "gateway"],
        ["secret_project", "acme_account", "globex_account"],
        ["東京", "大阪"],
    ],
    ids=lambda keys: keys[0],
)
@pytest.mark.parametrize("value", [3, "text", {"size": 1}, [1]], ids=lambda value: type(value).__name__)
@pytest.mark.parametrize("parent", [None, "data"])
def test_the_keys_of_a_map_are_neither_locked_nor_reported(keys, value, parent):
    def make_map_result(selected_keys):
        entries = dict.fromkeys(selected_keys, value)
        return make_result({parent: entries, "total": 1} if parent else entries)

    first = make_map_result(keys[:1])
    for other in (make_map_result(keys[1:]), make_map_result(keys)):
        assert find_changes(first, other) == find_changes(other, first) == []
        assert infer_shape(other, {}, TOOL) == infer_shape(first, {}, TOOL)
    assert json.dumps(keys[0]) not in json.dumps(infer_shape(first, {}, TOOL).model_dump())


@pytest.mark.parametrize(
    ("body", "arguments", "key"),
    [
        ({"table": {"size": 1}}, {"word": "table"}, "table"),
        ({"users": [1], "orders": [2]}, {"names": "Users, Orders"}, "orders"),
        ({"acme": {"size": 1}, "total": 1}, {"customer": "acme"}, "acme"),
        ({"owner": "ada", "ada": True}, {}, "ada"),
        ({"by_status": {"open": 1, "closed": 2}}, {}, "open"),
        ({"tables": {"users": {"size": 1}}}, {}, "users"),
        ({"labels": {"app": "a", "tier": "b"}}, {}, "tier"),
        ({"users": {"size": 1}, "orders": {"size": 2}, "items": {"size": 3}}, {}, "orders"),
        ({"AAPL": {"price": 1}, "count": 1}, {}, "AAPL"),
        ({"acme-west": [1], "ok": True}, {}, "acme-west"),
        ({"matches": {"Data": [1], "Totals": [2]}}, {}, "Totals"),
        ({"counts": {"open": 1}}, {}, "open"),
        ([{"alice": 1}, {"bob": 2}], {}, "alice"),
        ({"total": 2, "Bob Smith": {"age": 1}, "alice": {"age": 2}}, {}, "alice"),
    ],
)
def test_an_ordinary_word_is_data_in_some_contexts(body, arguments, key):
    assert f'"{key}"' not in infer_shape(make_result(body), arguments, TOOL).model_dump_json()


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({"count": 1}, {"tally": 1}, ("output-removed", "count")),
        ({"width": 1, "height": 2}, {"width": 1}, ("output-removed", "height")),
        ({"user_id": 1}, {"userId": 1}, ("output-renamed", "user_id")),
        ({"Name": "a", "Status": "b"}, {"Name": "a"}, ("output-removed", "Status")),
        ({"widget": {"id": 1}}, {"id": 1}, ("output-removed", "widget")),
        ({"gizmos": [1]}, {"items": [1]}, ("output-removed", compute_field_digest("gizmos"))),
        ({"sha256": "a", "size": 1}, {"size": 1}, ("output-removed", "sha256")),
        ([{"flavour": "a"}] * 2, [{"taste": "a"}] * 2, ("output-removed", "flavour")),
        ({"id": 1, "flavour": "a"}, {"id": 1, "taste": "a"}, ("output-removed", compute_field_digest("flavour"))),
        ({"id": 1, "flavour": "a"}, {"id": 1, "flavour": 1}, ("output-widened", compute_field_digest("flavour"))),
        ({"id": 1, "flavour_code": "a"}, {"id": 1, "flavourCode": "a"}, ("output-renamed", "flavour_code")),
        ([{"flavour": "a"}], [{"flavour": 1}] * 2, ("output-widened", "flavour")),
        ({"user-name": "a", "size": 1}, {"userName": "a", "size": 1}, ("output-renamed", "user-name")),
        ({"ORDER_ID": 1, "STATUS": "a"}, {"STATUS": "a"}, ("output-removed", "ORDER_ID")),
        ([{"id": 1, "Due Date": "a"}] * 2, [{"id": 1}], ("output-removed", compute_field_digest("Due Date"))),
        ({"alice": 1}, {"users": {"alice": 1}, "total": 1}, ("output-widened", "*")),
        ({"invoice_no": 1}, {"invoiceNumber": 1}, ("output-renamed", "invoice_no")),
        ({"id": 1}, {"id": "1"}, ("output-widened", "id")),
        ({"id": 1}, {}, ("output-removed", "id")),
        ([], {"items": []}, ("output-widened", "")),
        ([{"id": 1}, {"id": 2}], [{"id": 1}, {"key": 2}], ("output-optional", "id")),
        ({"7": {"name": "a", "age": 1}}, {"8": {"name": "a"}}, ("output-removed", "*.age")),
        ({"alice": 1}, {"users": {"alice": 1}}, ("output-widened", "*")),
        ({"id": 1, "@odata.etag": "a", "name": "b"}, {"id": 1, "@odata.etag": "a"}, ("output-removed", "name")),
        ("| id |", {"id": 1}, ("output-format-changed", "")),
        ("42", {"count": 42}, ("output-format-changed", "")),
        ("page", Blocks([LINK]), ("output-format-changed", "")),
        (Blocks(["done", IMAGE]), "done", ("output-format-changed", "")),
        ({"id": 1}, Blocks(["Found one:", {"id": 1}]), ("output-format-changed", "")),
    ],
)
def test_a_break_is_found(old, new, expected):
    assert get_breaks(find_changes(make_result(old), make_result(new))) == {expected}


def test_a_change_of_type_names_both_types():
    (change,) = find_changes(make_result([{"ids": [1]}]), make_result([{"ids": ["1"]}]))
    assert change.message == "The type of 'ids' changed from array of number to array of string."


def test_structured_content_is_compared_and_a_change_in_both_copies_is_reported_once():
    def make_structured_result(body):
        return make_result(body, structuredContent=body)

    old = make_structured_result({"id": 1, "name": "a"})
    assert [change.path for change in find_changes(old, make_structured_result({"id": 1}))] == ["name"]
    assert get_breaks(find_changes(old, old | {"structuredContent": {"id": 1}})) == {("output-removed", "name")}
    assert get_breaks(find_changes(old, {"content": old["content"]})) == {("output-format-changed", "")}
    assert get_breaks(find_changes(old, old | {"content": []})) == {("output-format-changed", "")}


def test_the_sdks_result_for_an_empty_list_is_no_change():
    old = make_result(Blocks([{"id": 1}]), structuredContent={"result": [{"id": 1}]})
    assert find_changes(old, make_result(Blocks(), structuredContent={"result": []})) == []


def test_blank_text_beside_structured_content_is_no_change():
    old, new = (make_result(text, structuredContent={"content": text}) for text in ("notes", ""))
    assert find_changes(old, new) == find_changes(new, old) == []


@pytest.mark.parametrize(("required", "expected"), [([], set()), (["note"], {("output-removed", "tags.note")})])
def test_a_field_that_the_output_schema_declares_optional_may_be_absent(required, expected):
    tag = {"type": "object", "properties": {"name": {}, "note": {}}, "required": ["name", *required]}
    tool = TOOL | {"outputSchema": {"properties": {"tags": {"items": {"$ref": "#/$defs/Tag"}}}, "$defs": {"Tag": tag}}}
    result = make_result({"tags": [{"name": "a", "note": "b"}]})
    locked = infer_shape(result, {}, tool)
    shape = infer_shape(make_result({"tags": [{"name": "a"}]}), {}, tool, locked)
    assert get_breaks(diff_shapes("tool", locked, shape)) == expected
    assert diff_shapes("tool", infer_shape(result, {}, TOOL), locked) == []


@pytest.mark.parametrize(
    "text",
    ['{"next":' * 500 + "1" + "}" * 500, "[" * 500_000, json.dumps({f"k{index}": index for index in range(50_000)})],
    ids=["deep", "unterminated", "wide"],
)
def test_a_huge_result_has_a_small_shape(text):
    result = make_result(text)
    assert len(infer_shape(result, {}, TOOL).model_dump_json()) < 2_000
    assert find_changes(result, result) == []
    assert compute_result_digest(result) != compute_result_digest(make_result(""))


def test_the_digest_ignores_formatting_and_metadata_but_not_the_order_of_elements():
    digest = compute_result_digest(make_result({"a": [1, 2], "b": 3}))
    assert compute_result_digest(make_result('{"b":3,\n"a":[1,2]}', _meta={"trace": 1})) == digest
    assert compute_result_digest(make_result({"a": [2, 1], "b": 3})) != digest


WORDS = st.text(string.ascii_lowercase, min_size=6, max_size=10).map("zq{}x".format)
KEYS = st.sampled_from(["id", "name", "items", "type", "required", "properties", "*", ""]) | WORDS | st.text(max_size=4)
SCALARS = st.none() | st.booleans() | st.integers(10**6) | st.floats(allow_nan=False) | WORDS
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=4))
DOCUMENTS = st.lists(VALUES, max_size=4) | st.dictionaries(KEYS, VALUES, max_size=4)


@given(st.lists(DOCUMENTS, min_size=1, max_size=2), DOCUMENTS)
def test_a_result_fits_its_own_shape(documents, structured):
    result = make_result(Blocks(documents), structuredContent=structured)
    shape = infer_shape(result, {}, TOOL)
    shape = shape.replace_digests(index_case_variants(shape.digested_names))
    jsonschema.Draft202012Validator(shape.structured_schema).validate(structured)
    for document in documents:
        jsonschema.Draft202012Validator(shape.text_schema).validate(document)
    assert find_changes(result, result) == []


def iter_scalars(value):
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_scalars(item)
    elif value is not None and not isinstance(value, bool):
        yield value


@given(DOCUMENTS, WORDS)
def test_no_value_is_in_the_shape_even_if_it_is_also_a_key(document, word):
    body = {"data": document, "name": word, word: 1_000_000, "rows": [{word: None, "id": word}]}
    shape = infer_shape(make_result(Blocks([word, body]), structuredContent=body), {}, TOOL)
    text = json.dumps(shape.model_dump())
    assert not [value for value in iter_scalars(body) if json.dumps(value) in text]


@given(DOCUMENTS, DOCUMENTS, WORDS, VALUES, st.sampled_from(["{}", "{}_account", "user{}", "{}Count"]))
def test_a_key_with_an_unknown_word_is_neither_locked_nor_reported(first, second, word, value, template):
    key = template.format(f"yq{word}")

    def make_keyed_result(document):
        return make_result({"id": 1, "data": document, key: value, "rows": [{"id": 1, key: value}, {"id": 2}]})

    result = make_keyed_result(first)
    assert key not in infer_shape(result, {}, TOOL).model_dump_json()
    for other in (make_keyed_result(second), make_result({"id": 1, "rows": [{"id": 1}]})):
        assert key not in repr([find_changes(result, other), find_changes(other, result)])


def test_a_word_in_the_tools_description_is_known():
    tool = make_tool("get_widget", "Returns the flavour of a widget such as 'gizmo'.")
    shape = infer_shape(make_result({"flavour_id": "a", "gizmo": 1}), {}, tool)
    assert shape.field_names == {"flavour_id", compute_field_digest("gizmo")}
