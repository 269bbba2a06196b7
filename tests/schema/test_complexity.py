"""Recursive, polymorphic and large schemas. The sizes are such that a walk of every path or pair would not finish."""

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.diff import diff_rules, make_input_tool, run_diff
from tests.support.fake_server import FakeServer
from tests.support.frontends import parametrize_frontends

STRING, INTEGER, NUMBER = ({"type": name} for name in ("string", "integer", "number"))


def make_ref(name):
    return {"$ref": f"#/$defs/{name}"}


def make_object(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def make_array(items, **keywords):
    return {"type": "array", "items": items, **keywords}


def make_tool(definitions, root="Node"):
    return make_input_tool(make_ref(root), **{"$defs": definitions})


def make_tagged_union(value, size=600):
    members = {
        f"N{index}": make_object(["kind"], kind={"const": index}, child={"anyOf": [make_ref("Node"), {"type": "null"}]})
        for index in range(size)
    }
    leaf = make_object(["kind"], kind={"const": "leaf"}, value=value)
    return make_tool({**members, "Node": {"oneOf": [*map(make_ref, members), leaf]}})


def make_union_with_default_tags(value, size=100):
    """Return a union in pydantic's style: a tag that has a default is not required."""
    members = {
        f"N{index}": make_object(kind={"const": index, "default": index}, child=make_ref("Node"), note=STRING)
        for index in range(size)
    }
    members["N7"]["properties"]["value"] = value
    union = {"oneOf": list(map(make_ref, members)), "discriminator": {"propertyName": "kind"}}
    return make_tool({**members, "Node": union})


def make_untagged_union(value, size=100):
    members = [make_object([f"op{index}"], **{f"op{index}": make_array(make_ref("Node"))}) for index in range(size)]
    return make_tool({"Node": {"anyOf": [*members, make_object(value=value)]}})


def make_base_with_subtypes(value, size=100):
    """Return OpenAPI-style inheritance: the base type lists its subtypes, and each of them includes the base type."""
    subtypes = {
        f"N{index}": {"allOf": [make_ref("Node"), make_object(kind={"const": index}, parent=make_ref("Node"))]}
        for index in range(size)
    }
    subtypes["N7"]["allOf"][1]["properties"]["value"] = value
    return make_tool({**subtypes, "Node": {**make_object(["kind"], kind=INTEGER), "oneOf": [*map(make_ref, subtypes)]}})


def make_overriding_subtype(value):
    def make_links(name):
        return {"left": make_ref(name), "right": make_ref(name), "children": make_array(make_ref(name))}

    subtype = {"allOf": [make_ref("Base"), make_object(**make_links("Node"), value=value)]}
    return make_tool({"Base": make_object(**make_links("Base")), "Node": subtype})


def make_nested_unions(value, size=60):
    levels = {f"N{index}": {"anyOf": [make_ref(f"N{index + 1}"), make_ref(f"M{index}")]} for index in range(size)}
    aliases = {f"M{index}": {"anyOf": [make_ref(f"N{index + 1}"), make_ref("N0")]} for index in range(size)}
    return make_tool({**levels, **aliases, f"N{size}": make_object(value=value)}, root="N0")


def make_long_cycle(value, size=1000):
    links = {f"N{index}": make_object(next=make_ref(f"N{(index + 1) % size}")) for index in range(size)}
    links["N0"]["properties"]["value"] = value
    return make_tool(links, root="N0")


@pytest.mark.parametrize(
    "make_version",
    [
        make_tagged_union,
        make_union_with_default_tags,
        make_untagged_union,
        make_base_with_subtypes,
        make_overriding_subtype,
        make_nested_unions,
        make_long_cycle,
    ],
)
def test_a_change_in_a_recursive_schema_is_classified_at_its_path(make_version):
    wide, narrow = make_version(NUMBER), make_version(INTEGER)
    assert diff_rules(narrow, wide) == [("input-widened", "x.value")]
    changes = diff_rules(wide, narrow)
    assert ("input-type-narrowed", "x.value") in changes
    assert {(rule, path.rpartition(".")[2]) for rule, path in changes} == {("input-type-narrowed", "value")}


def test_a_removed_subtype_is_breaking_and_an_added_one_is_safe():
    smaller, larger = make_base_with_subtypes(STRING, size=20), make_base_with_subtypes(STRING, size=21)
    assert diff_rules(larger, smaller)[0] == ("input-enum-narrowed", "x.kind")
    assert {change["level"] for change in run_diff([smaller], [larger])} == {"safe"}


def test_a_large_union_of_constants_is_compared_with_its_enum():
    constants = make_input_tool({"oneOf": [{"const": index, "title": f"Value {index}"} for index in range(5000)]})
    assert diff_rules(constants, make_input_tool({"enum": list(range(5000))})) == []
    assert diff_rules(make_input_tool({"enum": list(range(5001))}), constants) == [("input-enum-narrowed", "x")]


def test_exponentially_many_combinations_are_undecided():
    def make_version(value):
        return make_input_tool(
            {"allOf": [{"anyOf": [make_object(**{f"{side}{n}": value}) for side in "ab"]} for n in range(40)]}
        )

    assert diff_rules(make_version(NUMBER), make_version(INTEGER)) == [("input-undecided", "x")]


def make_expression_tool(field):
    arrays = [make_array(make_ref("Node"), minItems=size, maxItems=size) for size in range(1, 5)]
    leaf = {**make_object(**{field: STRING}), "additionalProperties": False}
    tool = make_tool({"Node": {"anyOf": [leaf, *arrays]}})
    tool["inputSchema"]["properties"]["other"] = make_ref("Node")
    return tool


@pytest.mark.anyio
@parametrize_frontends("transport")
async def test_a_rename_in_a_recursive_union_applies_at_every_depth_of_that_parameter_only(connect_client):
    server = FakeServer(make_expression_tool("fieldName"))
    async with connect_client(server, adapters={"t": {"rename": {"x.field_name": "x.fieldName"}}}) as agent:
        (tool,) = await agent.list_tools()
        await agent.call("t", {"x": [[{"field_name": "a"}]]})
    assert server.calls[0]["arguments"] == {"x": [[{"fieldName": "a"}]]}
    is_valid = jsonschema.Draft202012Validator(tool["inputSchema"]).is_valid
    assert is_valid({"x": [[{"field_name": "a"}]], "other": [{"fieldName": "a"}]})
    assert not is_valid({"x": [[{"fieldName": "a"}]]})
    assert not is_valid({"other": [{"field_name": "a"}]})


@pytest.mark.anyio
@parametrize_frontends("transport")
async def test_a_renamed_parameter_keeps_its_new_name_below_a_reference_to_the_root(connect_client):
    names = [f"p{index}" for index in range(40)]
    schema = {**make_object(child={"$ref": "#"}, **{name.upper(): STRING for name in names}), "required": ["P0"]}
    adapter = {"rename": {name: name.upper() for name in names}}
    async with connect_client(FakeServer({"name": "t", "inputSchema": schema}), adapters={"t": adapter}) as agent:
        (tool,) = await agent.list_tools()
    is_valid = jsonschema.Draft202012Validator(tool["inputSchema"]).is_valid
    assert is_valid({"p0": "a", "child": {"P0": "b"}})
    assert not is_valid({"p0": "a", "child": {"p0": "b"}})


@pytest.mark.anyio
@parametrize_frontends("transport")
async def test_a_value_is_not_wrapped_for_an_array_of_itself(connect_client):
    server = FakeServer(make_tool({"Node": make_array(make_ref("Node"))}))
    async with connect_client(server, adapters={"t": {"rename": {"y": "x"}}}) as agent:
        await agent.call("t", {"y": "text"})
    assert server.calls[0]["arguments"] == {"x": "text"}


@pytest.mark.anyio
@parametrize_frontends("transport")
async def test_a_large_enum_with_renamed_values_is_mapped(connect_client):
    mapping = {f"value-{index}": f"VALUE_{index}" for index in range(20_000)}
    server = FakeServer(make_input_tool({"type": "string", "enum": list(mapping.values())}))
    async with connect_client(server, adapters={"t": {"values": {"x": mapping}}}) as agent:
        (tool,) = await agent.list_tools()
        await agent.call("t", {"x": "value-7"})
    assert tool["inputSchema"]["properties"]["x"]["enum"] == list(mapping)
    assert server.calls[0]["arguments"] == {"x": "VALUE_7"}


def test_a_renamed_tool_with_a_recursive_parameter_is_compared():
    changes = run_diff(
        [{**make_expression_tool("field_name"), "name": "getRows"}],
        [{**make_expression_tool("fieldName"), "name": "get_rows"}],
    )
    assert changes[0]["rule"] == "tool-renamed"


@pytest.mark.anyio
@parametrize_frontends("transport")
async def test_a_deprecated_parameter_in_a_large_recursive_union_is_found(connect_client):
    server = FakeServer(make_untagged_union({**NUMBER, "deprecated": True}, size=600))
    async with connect_client(server) as agent:
        await agent.list_tools()
        await agent.call("t", {"x": {"value": 1}})
    assert "x.value" in [event.as_dict().get("parameter") for event in agent.recorded_events]


references = st.sampled_from("AB").map(make_ref)
children = references | st.sampled_from([STRING, INTEGER, NUMBER])
alternatives = st.one_of(
    st.sampled_from([STRING, INTEGER, NUMBER]),
    children.map(make_array),
    st.builds(make_object, st.sampled_from([(), ("a",)]), a=children),
    st.builds(lambda *members: {"allOf": [make_object(a=member) for member in members]}, children, children),
)
unions = st.lists(alternatives, min_size=1, max_size=3).map(lambda members: {"anyOf": members})
VALUES = ["text", 1, 0.5, [], {}]
for _ in range(3):
    VALUES = [*VALUES[:5], *([value] for value in VALUES), *({"a": value} for value in VALUES)]


@settings(max_examples=100)
@given(unions, unions, unions)
def test_no_safe_change_to_a_recursive_schema_rejects_a_valid_call(shared, before, after):
    old, new = (make_tool({"A": shared, "B": union}, root="A") for union in (before, after))
    was_valid, is_valid = (jsonschema.Draft202012Validator(tool["inputSchema"]).is_valid for tool in (old, new))
    levels = {change["level"] for change in run_diff([old], [new])}
    if any(was_valid({"x": value}) and not is_valid({"x": value}) for value in VALUES):
        assert "breaking" in levels
