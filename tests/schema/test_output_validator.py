"""Validation of structured output, compared with the SDK's."""

from math import inf, nan

import anyio
import mcp
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from jsonschema.validators import validator_for
from mcp import ClientSession

from mcp_client_compat import Compat
from mcp_client_compat._schema.output_validator import OutputValidator
from tests.support.fake_server import IS_SDK_V2, FakeServer, make_result_handler, make_text_result, make_tool
from tests.support.http_server import FakeHTTPServer
from tests.support.schemas import NAMES, generate_schemas, json_values

DRAFT_7, DRAFT_2019 = "http://json-schema.org/draft-07/schema#", "https://json-schema.org/draft/2019-09/schema"
DRAFT_2020 = "https://json-schema.org/draft/2020-12/schema"
DIALECTS = [DRAFT_2020, DRAFT_2019, DRAFT_7, DRAFT_7.replace("http", "https"), DRAFT_7.replace("07", "06"), "unknown"]
EDGE_NUMBERS = [inf, -inf, nan, 0, 1, 1.0, 0.3, 1e308, 2**53 + 1, float(2**53), 2**64 + 1]
EDGE_SCALARS = [*EDGE_NUMBERS, None, True, "", "a\n", "٣", "NaN"]
EDGE_VALUES = [*EDGE_SCALARS, *([value, value] for value in EDGE_SCALARS), *({"a": value} for value in EDGE_SCALARS)]


def build_schemas(subschemas):
    """Return a strategy for schemas that combine keywords of any dialect, with or without a matching `type`."""
    keywords = {
        "type": st.sampled_from(["number", "integer", "null", "string", "array", "object"]),
        "const": st.sampled_from(EDGE_SCALARS),
        "multipleOf": st.sampled_from([0.1, 0.5, 2]),
        "pattern": st.sampled_from(["^a$", "\\d"]),
        "uniqueItems": st.just(True),
        "contentEncoding": st.just("base64"),
        "contentMediaType": st.just("application/json"),
        "$schema": st.sampled_from(DIALECTS),
        **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], st.sampled_from(EDGE_NUMBERS)),
        **dict.fromkeys(["not", "if", "else", "items", "contains", "additionalProperties"], subschemas),
        **dict.fromkeys(["unevaluatedItems", "unevaluatedProperties"], subschemas),
        **dict.fromkeys(["anyOf", "oneOf", "allOf", "prefixItems"], st.lists(subschemas, min_size=1, max_size=2)),
        **dict.fromkeys(["properties", "dependencies", "dependentSchemas"], st.dictionaries(NAMES, subschemas)),
    }
    pairs = st.one_of(st.tuples(st.just(keyword), value) for keyword, value in keywords.items())
    return st.lists(pairs, min_size=1, max_size=3).map(dict)


def is_accepted(validator, value):
    try:
        validator.validate(value, is_present=True)
    except RuntimeError:
        return False
    return True


@pytest.mark.filterwarnings("ignore:The metaschema specified")
@settings(max_examples=100)
@given(build_schemas(build_schemas(st.sampled_from([{}, {"not": {}}]))), st.sampled_from(DIALECTS))
@example({"maximum": 1}, DRAFT_2020)
@example({"type": "number", "maximum": 1}, DRAFT_2020)
@example({"enum": [nan]}, DRAFT_2020)
@example({"multipleOf": 0.5}, DRAFT_2020)
@example({"unevaluatedProperties": False, "additionalProperties": {}}, DRAFT_2019)
@example({"dependencies": {"a": ["b"]}}, DRAFT_2020)
@example({"contentEncoding": "base64", "contentMediaType": "application/json"}, DRAFT_7)
@example({"prefixItems": [{"type": "string"}]}, DRAFT_7.replace("http", "https"))
@example({"items": {"$schema": DRAFT_2020, "const": 1}}, DRAFT_7.replace("07", "04"))
def test_edge_values_match_the_sdk_validator(body, dialect):
    for schema in ({**body, "$schema": dialect}, {"not": body, "$schema": dialect}):
        validator, sdk_validator = OutputValidator("a", schema), validator_for(schema)(schema)
        for value in EDGE_VALUES:
            try:
                expected = not list(sdk_validator.iter_errors(value))
            except ValueError, OverflowError:  # `multipleOf` with a non-finite value: the SDK's validator raises.
                continue
            assert is_accepted(validator, value) == expected, (schema, value)


def make_structured_server(schema, value):
    server = FakeServer(make_tool("a", outputSchema={"type": "object", "properties": {"v": schema}}))
    server.handlers["tools/call"] = make_result_handler(make_text_result("", structuredContent={"v": value}))
    return server


async def get_call_outcome(session):
    try:
        await session.call_tool("a")
    except Exception as error:
        return type(error), str(error)
    return "valid"


async def get_stock_and_wrapped_outcomes(schema, value):
    async with make_structured_server(schema, value).transport() as streams, ClientSession(*streams) as session:
        await session.initialize()
        stock_outcome = await get_call_outcome(session)
        async with Compat().wrap(session) as wrapped:
            return stock_outcome, await get_call_outcome(wrapped)


@settings(max_examples=300)
@given(generate_schemas(exotic=True), json_values)
@example({"multipleOf": 0.1}, 0.3)
@example({"pattern": "^\\D$"}, "٣")
@example({"not": {"pattern": "^a$"}}, "a\n")
@example({"patternProperties": {"^\\d$": {"type": "string"}}}, {"٣": 1})
@example({"format": "email"}, "no")
@example({"type": "integer"}, 1.0)
@example({"const": 1}, True)
@example({"maximum": 9007199254740992}, 9007199254740993)
def test_outcome_and_error_message_match_the_sdk(schema, value):
    stock_outcome, wrapped_outcome = anyio.run(get_stock_and_wrapped_outcomes, schema, value)
    assert wrapped_outcome == stock_outcome


@pytest.mark.anyio
async def test_a_remote_ref_is_never_fetched():
    requested_paths = []
    with FakeHTTPServer().serve() as http_server:
        http_server.intercept = lambda path, *_: requested_paths.append(path)
        stock_outcome, wrapped_outcome = await get_stock_and_wrapped_outcomes(
            {"$ref": f"{http_server.origin}/schema"}, 1
        )
    assert (wrapped_outcome, requested_paths) == ("valid", [])
    assert "Invalid schema" in stock_outcome[1]


@pytest.mark.anyio
@pytest.mark.skipif(
    not IS_SDK_V2 or "validate_tool_results" not in mcp.Client.__dataclass_fields__, reason="needs mcp 2.4"
)
async def test_validation_can_be_disabled():
    async with Compat().connect(
        make_structured_server({"type": "string"}, 1).transport(), validate_tool_results=False
    ) as client:
        assert await get_call_outcome(client) == "valid"
