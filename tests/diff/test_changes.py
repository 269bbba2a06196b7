"""Classification of changes by the `diff` command on saved listings."""

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.cases import get_case_id, load_cases
from tests.support.diff import diff_rules, make_input_tool, make_output_tool, run_diff
from tests.support.fake_server import make_tool
from tests.support.schemas import SCALARS, generate_schemas, json_values


@pytest.mark.parametrize("case", load_cases("schema-changes"), ids=get_case_id)
def test_breaking_level_matches_the_case_label(case):
    changes = run_diff([{"name": "t", "inputSchema": case["old"]}], [{"name": "t", "inputSchema": case["new"]}])
    assert any(change["level"] == "breaking" for change in changes) == case["breaking"]


@pytest.mark.parametrize(
    ("old", "new", "rule"),
    [
        ({"type": "number"}, {"type": "integer"}, "input-type-narrowed"),
        ({"type": "object"}, {"type": "string"}, "input-type-narrowed"),
        ({"type": "string"}, {"enum": ["a"]}, "input-enum-narrowed"),
        ({"type": "string", "maxLength": 9}, {"type": "string", "maxLength": 5}, "input-bound-narrowed"),
        ({"type": "array"}, {"type": "array", "minItems": 1}, "input-bound-narrowed"),
        (
            {"type": "array", "items": {"type": "number"}},
            {"type": "array", "items": {"type": "integer"}},
            "input-type-narrowed",
        ),
        ({"type": "string"}, {"type": "string", "pattern": "^\\d+$"}, "input-pattern-narrowed"),
        (
            {"type": "string", "pattern": "^[A-Z]{2}-\\d+$"},
            {"type": "string", "pattern": "^[A-Z]{2}-\\d{4}$"},
            "input-pattern-narrowed",
        ),
        ({"type": "string", "pattern": "^[a-c]+$"}, {"type": "string", "pattern": "^[a-z]+$"}, "input-undecided"),
        ({"type": "string"}, {"type": "string", "format": "uri"}, "input-undecided"),
        ({"$ref": "https://example.com/a"}, {"$ref": "https://example.com/b"}, "input-undecided"),
        ({"type": "string"}, {"type": "string", "not": {"const": "a"}}, "input-undecided"),
        ({"type": "integer", "default": 1}, {"type": "integer", "default": 2}, "input-default-changed"),
        ({"enum": ["a"]}, {"enum": ["a", "b"]}, "input-widened"),
    ],
)
def test_parameter_change_gets_the_expected_rule(old, new, rule):
    assert diff_rules(make_input_tool(old), make_input_tool(new))[0] == (rule, "x")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            make_input_tool({"title": "A"}),
            make_input_tool(
                {"title": "B"}, **{"$schema": "http://json-schema.org/draft-07/schema#", "$defs": {"U": {}}}
            ),
        ),
        (make_input_tool({"enum": ["a", "b"]}), make_input_tool({"enum": ["b", "a"]})),
        (
            make_input_tool({"type": ["string", "null"]}),
            make_input_tool({"anyOf": [{"type": "null"}, {"type": "string"}]}),
        ),
        (make_input_tool({}), make_input_tool({}, additionalProperties=False)),
        (
            make_input_tool({"type": "object", "properties": {"y": {}}}),
            make_input_tool({"type": "object", "properties": {"y": {}}, "additionalProperties": False}),
        ),
        (
            make_input_tool({"type": "integer"}),
            make_input_tool({"type": "integer", "minimum": -(2**53) + 1, "maximum": 2**53 - 1}),
        ),
        (
            make_input_tool({"type": "integer", "minimum": 1}),
            make_input_tool({"type": "integer", "exclusiveMinimum": 0}),
        ),
        (
            make_input_tool({"type": "string"}),
            make_input_tool({"allOf": [{"$ref": "#/definitions/S"}]}, definitions={"S": {"type": "string"}}),
        ),
    ],
)
def test_equivalent_schemas_are_not_breaking(old, new):
    output_tools = [make_tool("t", outputSchema=tool["inputSchema"]) for tool in (old, new)]
    for first, second in ((old, new), (new, old), output_tools, output_tools[::-1]):
        assert "breaking" not in [change["level"] for change in run_diff([first], [second])]


def test_a_renamed_parameter_is_one_change_that_names_its_successor():
    old = make_tool("t", properties={"q": {"type": "string"}})
    new = make_tool("t", properties={"query": {"type": "string"}})
    new["inputSchema"]["required"] = ["query"]
    (change,) = run_diff([old], [new])
    assert (change["rule"], change["message"]) == ("input-renamed", "'q' was removed, and probably renamed to 'query'.")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (make_output_tool({"enum": ["a"]}), make_output_tool({"enum": ["a", "b"]}), ("output-widened", "x")),
        (make_output_tool({"enum": ["a", "b"]}), make_output_tool({"enum": ["a"]}), ("output-narrowed", "x")),
        (make_output_tool({}, required=["x"]), make_output_tool({}), ("output-optional", "x")),
        (make_output_tool({}, required=["x"]), make_output_tool({}, properties={}), ("output-removed", "x")),
        (make_output_tool({}, properties={}), make_output_tool({}, required=["x"]), ("output-added", "x")),
        (make_output_tool({}), make_tool("t"), ("output-removed", "")),
        (
            make_tool("t", annotations={"readOnlyHint": True}),
            make_tool("t", annotations={"destructiveHint": False, "idempotentHint": True}),
            ("annotation-riskier", "readOnlyHint"),
        ),
        (
            make_tool("t", annotations={"destructiveHint": False}),
            make_tool("t"),
            ("annotation-riskier", "destructiveHint"),
        ),
        (make_tool("t"), make_tool("t", execution={"taskSupport": "required"}), ("task-required", "")),
        (
            make_tool("t", _meta={"sunset": "2099-06-01"}),
            make_tool("t", _meta={"sunset": "2099-01-01"}),
            ("sunset-earlier", ""),
        ),
        (make_tool("t"), make_tool("t", _meta={"deprecated": True}), ("tool-deprecated", "")),
        (make_tool("t", "One."), make_tool("t", "Two."), ("description-changed", "")),
        (make_tool("getSum", "One."), make_tool("get-sum", "Two."), ("tool-renamed", "")),
    ],
)
def test_tool_change_gets_the_expected_rule(old, new, expected):
    assert diff_rules(old, new) == [expected]


def test_removal_before_the_sunset_date_has_a_separate_rule():
    changes = run_diff(
        [make_tool("a", _meta={"sunset": "2099-01-01"}), make_tool("b", _meta={"sunset": "2020-01-01"})], []
    )
    assert [change["rule"] for change in changes] == ["tool-removed-early", "tool-removed"]


def test_a_schema_with_exponentially_many_paths_is_compared_quickly():
    def make_binary_tree_tool(leaf):
        levels = {
            f"d{n}": {"type": "object", "properties": {side: {"$ref": f"#/$defs/d{n + 1}"} for side in "lr"}}
            for n in range(25)
        }
        return make_input_tool({"$ref": "#/$defs/d0"}, **{"$defs": {**levels, "d25": {"type": leaf}}})

    assert (
        run_diff([make_binary_tree_tool("number")], [make_binary_tree_tool("integer")])[0]["rule"]
        == "input-type-narrowed"
    )


def make_linked_models_tool(**extra_properties):
    links = {f"d{n}": {side: {"$ref": f"#/$defs/d{(n * 7 + side) % 40}"} for side in range(1, 5)} for n in range(40)}
    models = {name: {"type": "object", "properties": {**fields, **extra_properties}} for name, fields in links.items()}
    return make_input_tool({"$ref": "#/$defs/d0"}, **{"$defs": models})


def test_a_field_that_is_added_to_linked_definitions_is_one_safe_change_for_each():
    changes = run_diff([make_linked_models_tool()], [make_linked_models_tool(note={"type": "string"})])
    assert [change["rule"] for change in changes] == ["input-added"] * 40


def test_a_break_in_a_shared_definition_is_reported_for_each_parameter_that_uses_it():
    def make_order_tool(*fields):
        address = {"type": "object", "properties": {field: {} for field in fields}}
        properties = {name: {"$ref": "#/$defs/Address"} for name in ("billing", "shipping")}
        return make_input_tool({}, properties=properties, **{"$defs": {"Address": address}})

    assert diff_rules(make_order_tool("city", "zip"), make_order_tool("city")) == [
        ("input-removed", "billing.zip"),
        ("input-removed", "shipping.zip"),
    ]


def test_negative_min_length_is_ignored():
    assert diff_rules(make_input_tool({"type": "string", "minLength": -1}), make_input_tool({"type": "string"})) == []


def collect_declared_names(schema):
    if isinstance(schema, list):
        return [names for item in schema for names in collect_declared_names(item)]
    if not isinstance(schema, dict):
        return []
    direct_names = [set(schema["properties"])] if schema.get("properties") else []
    return direct_names + collect_declared_names(list(schema.values()))


def collect_keys(value):
    children = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []
    return {*(value if isinstance(value, dict) else ()), *(key for child in children for key in collect_keys(child))}


@st.composite
def generate_edits(draw, schema):
    """Return `schema` with one part replaced or removed."""
    keys = list(schema) if isinstance(schema, dict) else []
    if not keys or draw(st.integers(0, 3)) == 0:
        other = draw(generate_schemas())
        return {**schema, **other} if keys and draw(st.booleans()) else other
    key = draw(st.sampled_from(keys))
    part = schema[key]
    if key in ("anyOf", "oneOf", "allOf", "prefixItems"):
        return {**schema, key: [draw(generate_edits(part[0])), *part[draw(st.integers(0, 2)) :]]}
    if key == "properties" and part:
        name = draw(st.sampled_from(sorted(part)))
        return {**schema, key: {**part, name: draw(generate_edits(part[name]))}}
    if key in ("items", "not", "additionalProperties"):
        return {**schema, key: draw(generate_edits(part))}
    return {name: value for name, value in schema.items() if name != key}


CALLS = [
    *SCALARS,
    [],
    {},
    *([value] * size for value in SCALARS for size in (1, 2)),
    *({name: value} for name in "abc" for value in SCALARS),
]


@settings(max_examples=600)
@given(
    generate_schemas().flatmap(lambda old: st.tuples(st.just(old), generate_edits(old))),
    st.booleans(),
    st.lists(json_values, max_size=10),
)
def test_safe_change_never_rejects_a_previously_valid_call(pair, is_reversed, extra_calls):
    old, new = pair[::-1] if is_reversed else pair
    old_validator, new_validator = jsonschema.Draft202012Validator(old), jsonschema.Draft202012Validator(new)
    # A call that passes a property which its object does not declare is outside the contract.
    in_contract = (
        call
        for call in CALLS + extra_calls
        if all(collect_keys(call) <= names for names in collect_declared_names(old))
    )
    if rejected := [call for call in in_contract if old_validator.is_valid(call) and not new_validator.is_valid(call)]:
        assert {change["level"] for change in run_diff([make_input_tool(old)], [make_input_tool(new)])} - {"safe"}, (
            rejected
        )


MODEL = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}
OTHER_MODEL = {"type": "object", "properties": {"name": {"type": "string"}, "age": {}}, "required": ["name"]}
EMAIL = {"type": "string", "format": "email"}


@pytest.mark.parametrize(
    ("make_side_tool", "old", "new", "breaking"),
    [
        (make_output_tool, {"type": "object", "additionalProperties": {"type": "string"}}, MODEL, True),
        (make_output_tool, {"anyOf": [MODEL, OTHER_MODEL]}, MODEL, False),
        (make_output_tool, MODEL, {"anyOf": [MODEL, OTHER_MODEL]}, True),
        (make_input_tool, {"anyOf": [MODEL, OTHER_MODEL]}, MODEL, True),
        (make_input_tool, MODEL, {"type": "object", "additionalProperties": True}, False),
        (make_input_tool, MODEL, {"type": "object", "additionalProperties": {"type": "integer"}}, False),
        (make_input_tool, MODEL, {"type": "object", "additionalProperties": {"type": "string"}}, True),
        (make_input_tool, {"type": "array", "items": MODEL}, {"type": "array", "items": {}}, False),
        (make_input_tool, {"type": "object", "properties": {}}, {**MODEL, "required": []}, False),
        (make_input_tool, MODEL, {"type": "object", "properties": {}}, True),
        (make_input_tool, EMAIL, {**EMAIL, "pattern": "^[^@]+@[^@]+$"}, False),
        (make_input_tool, {"anyOf": [{"not": {}}, {"type": "string"}]}, {"type": "string"}, False),
        (make_input_tool, {"enum": list(range(20_000))}, {"enum": list(range(1, 20_000))}, True),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_maps_unions_and_generator_artifacts_are_classified(make_side_tool, old, new, breaking):
    assert (
        any(change["level"] == "breaking" for change in run_diff([make_side_tool(old)], [make_side_tool(new)]))
        == breaking
    )


def test_word_diff_of_a_long_description_shows_its_last_edit():
    filler = " ".join(f"word{index}" for index in range(400))
    (change,) = run_diff(
        [make_tool("t", f"Gets a file safely {filler}")], [make_tool("t", f"Reads a file twice {filler}")]
    )
    assert change["message"].endswith("[-Gets-]{+Reads+} … [-safely-]{+twice+}")


def test_word_diff_of_a_long_description_shows_an_insertion_as_one_edit():
    filler = " ".join(f"word{index}" for index in range(400))
    (change,) = run_diff([make_tool("t", filler)], [make_tool("t", f"First {filler}")])
    assert change["message"].endswith("{+First+}")


def test_a_changed_default_in_a_union_branch_is_reported():
    old, new = (
        make_input_tool({"anyOf": [{"type": "boolean", "default": default}, {"type": "null"}]})
        for default in (True, False)
    )
    assert [change["rule"] for change in run_diff([old], [new])] == ["input-default-changed"]


def test_a_changed_definition_that_is_referenced_by_its_anchor_is_reported():
    old, new = (
        make_input_tool({"$ref": "#id"}, **{"$defs": {"Id": {"$anchor": "id", "type": type_name}}})
        for type_name in ("string", "integer")
    )
    assert [change["rule"] for change in run_diff([old], [new])] == ["input-undecided"]
