"""`check` accepts a changed parameter type only if the adapter converts the argument in a call."""

import pytest

from tests.support.adapters import INTEGER, STRING, check_adapters, get_sent_calls, make_object_schema, make_schema_tool
from tests.support.frontends import needs_sdk_v2, only_legacy, parametrize_frontends

pytestmark = pytest.mark.anyio
BOOLEAN = {"type": "boolean"}
REDIRECT = {"to": "new"}


def make_union(first_value, second_value):
    branches = [
        make_object_schema("kind", kind={"const": kind}, value=value)
        for kind, value in zip("ab", (first_value, second_value), strict=True)
    ]
    return {"anyOf": branches}


def make_tuple(*items):
    return {"type": "array", "prefixItems": list(items)}


@pytest.mark.parametrize(
    ("adapter", "old_parameter", "new_parameter", "expected_paths"),
    [
        (REDIRECT, make_union(STRING, STRING), make_union(STRING, BOOLEAN), ["p.value"]),
        (REDIRECT, make_union(STRING, STRING), make_union(BOOLEAN, STRING), ["p.value"]),
        (REDIRECT, make_union(STRING, INTEGER), make_union(STRING, STRING), ["p.value"]),
        (REDIRECT, make_union(BOOLEAN, INTEGER), make_object_schema(kind=STRING, value=STRING), ["p.value"]),
        (REDIRECT, make_union(INTEGER, STRING), make_object_schema(kind=STRING, value=STRING), []),
        (REDIRECT, make_tuple(STRING, STRING), make_tuple(STRING, BOOLEAN), ["p"]),
        (REDIRECT, make_tuple(make_object_schema(n=INTEGER)), make_tuple(make_object_schema(n=STRING)), ["p.n"]),
        (REDIRECT, {"type": "array"}, {"type": "array", "enum": [["a"]]}, ["p"]),
        (
            REDIRECT | {"values": {"p.value": {"x": "X"}}},
            make_union({"enum": ["x"]}, {"enum": ["y"]}),
            make_union({"enum": ["X"]}, {"enum": ["y"]}),
            [],
        ),
        (
            REDIRECT | {"values": {"p.value": {"x": "X"}}},
            make_union({"enum": ["y"]}, {"enum": ["x"]}),
            make_union({"enum": ["Y"]}, {"enum": ["X"]}),
            ["p.value"],
        ),
        ({"to": "new", "rename": {"p": "p.n"}}, INTEGER, {"type": "object", "additionalProperties": STRING}, []),
    ],
)
@needs_sdk_v2
async def test_check_reports_each_type_change_that_calls_do_not_convert(
    run, tmp_path, adapter, old_parameter, new_parameter, expected_paths
):
    old_tools, new_tools = [make_schema_tool("old", p=old_parameter)], [make_schema_tool("new", p=new_parameter)]
    status = 1 if expected_paths else 0
    changes = await check_adapters(run, tmp_path, {"old": adapter}, old_tools, new_tools, status=status)
    assert sorted({path for _, path in changes if path}) == expected_paths


@needs_sdk_v2
async def test_check_converts_no_type_for_an_adapter_that_changes_only_results(run, tmp_path):
    adapters = {"t": {"result_rename": {"count": "total"}}}
    old_tools, new_tools = [make_schema_tool("t", p=INTEGER)], [make_schema_tool("t", p=STRING)]
    changes = await check_adapters(run, tmp_path, adapters, old_tools, new_tools, status=1)
    assert [path for _, path in changes if path] == ["p"]


@only_legacy
@parametrize_frontends("wrap")
@pytest.mark.parametrize(
    ("adapter", "parameter", "arguments", "expected"),
    [
        ({"rename": {"n": "p.n"}}, {"type": "object", "additionalProperties": STRING}, {"n": 5}, {"n": "5"}),
        ({}, make_tuple(STRING) | {"items": INTEGER}, {"p": ["1", "2"]}, ["1", 2]),
        ({}, {"additionalProperties": STRING, "patternProperties": {"^n": INTEGER}}, {"p": {"n": 5}}, {"n": 5}),
    ],
)
async def test_an_argument_is_converted_to_the_type_of_its_own_subschema(
    connect_client, make_server, adapter, parameter, arguments, expected
):
    server = make_server(make_schema_tool("new", p=parameter))
    async with connect_client(server, adapters={"old": REDIRECT | adapter}) as agent:
        await agent.call("old", arguments)
    assert get_sent_calls(server) == [("new", {"p": expected})]
