"""An active adapter turns every valid call into a valid call with the same arguments."""

import json
import tomllib
from typing import NamedTuple

import anyio
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from mcp_client_compat import Compat
from mcp_client_compat.cli import main
from tests.support.fake_server import FakeServer, make_read_only_tool
from tests.support.frontends import ClientFactory, needs_sdk_v2
from tests.support.schemas import SCALARS

pytestmark = needs_sdk_v2

PARAMETERS = st.sampled_from(
    [
        {"type": "string"},
        {"type": "integer"},
        {"type": "integer", "default": 1},
        {"type": "integer", "default": 2},
        {"type": "number"},
        {"type": "integer", "minimum": 1},
        {"type": ["string", "null"]},
        {"enum": ["a", "ab"]},
        {"type": "array", "items": {"type": "string"}},
    ]
)
RARELY = st.sampled_from([False] * 5 + [True])
NEW_NAMES = {"pageId": "page_id", "maxDepth": "max_depth", "label": "label"}
OPERATIONS = ["get_history", "get_authors"]


class Call(NamedTuple):
    """The `arguments` of an old call, and the `tool` that must receive them beside the `fixed` ones."""

    arguments: dict
    tool: str
    fixed: dict


@st.composite
def generate_schema_pairs(draw):
    """Each parameter may be respelled, retyped, given another default, made required or removed."""
    old = {name: draw(PARAMETERS) for name in NEW_NAMES}
    new = {NEW_NAMES[name]: draw(PARAMETERS) if draw(RARELY) else old[name] for name in old}
    if draw(RARELY):
        new["max_depth"], old["maxDepth"] = {"type": "integer", "default": 2}, {"type": "integer", "default": 1}
    old_required = draw(st.lists(st.sampled_from(list(old)), unique=True))
    new_required = [NEW_NAMES[name] for name in old if name in old_required or draw(RARELY)]
    if draw(RARELY):
        del new["label"]
    return make_object(old, old_required), make_object(new, [name for name in new_required if name in new])


def make_object(properties, required):
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def make_definition(name, schema):
    return make_read_only_tool(name, description=name.replace("_", " ")) | {"inputSchema": schema}


def add_method(schema):
    return make_object({"method": {"enum": OPERATIONS}, **schema["properties"]}, ["method", *schema["required"]])


# Each function returns the old tool, the new tools, and a function from plain arguments to the calls to check.


def make_merge(old, new):
    return (
        make_definition("get_page_history", old),
        [make_definition("page_read", add_method(new))],
        lambda arguments: [Call(arguments, "page_read", {"method": "get_history"})],
    )


def make_split(old, new):
    return (
        make_definition("page_read", add_method(old)),
        [make_definition(name, new) for name in OPERATIONS],
        lambda arguments: [Call({"method": name, **arguments}, name, {}) for name in OPERATIONS],
    )


def make_flattening(old, new):
    wrapper = make_object({"params": {"anyOf": [old, {"type": "null"}], "default": None}}, [])
    return (
        make_definition("get_history", wrapper),
        [make_definition("get_history", new)],
        lambda arguments: [Call({"params": arguments or None}, "get_history", {})],
    )


def make_dispatcher(old, _):
    schema = add_method(make_object({"arguments": {"type": "object"}}, ["arguments"]))
    return (
        make_definition("get_history", old),
        [make_definition("read", schema)],
        lambda arguments: [Call(arguments, "read", {"method": "get_history"})],
    )


def list_valid_arguments(schema):
    """Return each sample value of each parameter, with the optional parameters all present and all absent."""
    samples = [*SCALARS, [], ["a"]]
    values = {
        name: list(filter(Draft202012Validator(part).is_valid, samples)) for name, part in schema["properties"].items()
    }
    bases = [{name: values[name][0] for name in names} for names in (schema["required"], values)]
    return [*bases, *({**base, name: value} for base in bases for name in values for value in values[name])]


def assert_preserved(arguments, old_schema, received, new_schema):
    """Assert that each value of `arguments`, or its old default, equals the received value or its new default."""
    is_nested = "arguments" in received
    values = received["arguments"] if is_nested else received
    names = {name: name for name in NEW_NAMES} if is_nested else NEW_NAMES
    for name, parameter in old_schema["properties"].items():
        if name in arguments or "default" in parameter:
            expected = arguments.get(name, parameter.get("default"))
            actual = values[names[name]] if names[name] in values else new_schema["properties"][names[name]]["default"]
            assert actual in (expected, [expected], str(expected), [str(expected)])
        else:
            assert names[name] not in values


@pytest.mark.parametrize("make_upgrade", [make_merge, make_split, make_flattening, make_dispatcher])
def test_an_active_adapter_keeps_every_call_valid_and_whole(tmp_path, make_upgrade):
    outcomes = set()
    lock_path = tmp_path / "lock"

    async def draft_adapters(new_tools):
        async with FakeServer(*new_tools).serve_as_command() as command:
            arguments = ["migrate", "--lock", str(lock_path), "--", *command]
            result = await anyio.to_thread.run_sync(lambda: CliRunner().invoke(main, arguments, catch_exceptions=False))
        return tomllib.loads(result.stdout).get("adapters")

    async def check_upgrade(old_schema, new_schema):
        old, new_tools, make_calls = make_upgrade(old_schema, new_schema)
        lock_path.write_text(json.dumps({"format": 1, "servers": {"s": {"tools": {old["name"]: old}}}}))
        outcomes.add(bool(adapters := await draft_adapters(new_tools)))
        if not adapters:
            return
        schemas = {tool["name"]: tool["inputSchema"] for tool in new_tools}
        async with ClientFactory("wrap")(server := FakeServer(*new_tools), compat=Compat(adapters=adapters)) as agent:
            for arguments in list_valid_arguments(old_schema):
                for call in make_calls(arguments):
                    await agent.call(old["name"], call.arguments)
                    name, received = server.calls[-1]["name"], server.calls[-1]["arguments"]
                    assert name == call.tool
                    assert call.fixed.items() <= received.items()
                    Draft202012Validator(schemas[name]).validate(received)
                    assert_preserved(arguments, old_schema, received, new_schema)

    @settings(max_examples=15)
    @given(generate_schema_pairs())
    def check_schemas(schemas):
        anyio.run(check_upgrade, *schemas)

    check_schemas()
    assert True in outcomes
