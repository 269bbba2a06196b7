"""Hypothesis strategies for schemas and values, from a domain so small that values often match schemas."""

from hypothesis import strategies as st

NAMES = st.sampled_from("abc")
SCALARS = [None, True, False, -1, 0, 1, 2, 3, 0.5, 1.5, "", "a", "ab", "abc", "1", "B"]
json_values = st.recursive(
    st.sampled_from(SCALARS), lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner), max_leaves=5
)

_small_integers = st.integers(0, 3)


def _build_schemas(required, /, **optional):
    return st.fixed_dictionaries({key: st.just(value) for key, value in required.items()}, optional=optional)


_leaves = st.one_of(
    st.sampled_from(
        [{}, {"type": "null"}, {"type": "boolean"}, {"type": ["string", "null"]}, {"type": ["integer", "string"]}]
    ),
    _build_schemas(
        {"type": "string"},
        minLength=_small_integers,
        maxLength=_small_integers,
        pattern=st.sampled_from(["^a", "^[a-z]+$", "b", "^\\d*$"]),
    ),
    *(
        _build_schemas(
            {"type": json_type},
            minimum=_small_integers,
            exclusiveMaximum=_small_integers,
            multipleOf=st.sampled_from([0.5, 2]),
        )
        for json_type in ("integer", "number")
    ),
    st.fixed_dictionaries({"enum": st.lists(st.sampled_from(SCALARS), min_size=1, max_size=4, unique_by=repr)}),
    st.fixed_dictionaries({"const": st.sampled_from(SCALARS)}),
)


def generate_schemas(*, exotic=False):
    def build_compound_schemas(inner):
        schema_lists = st.lists(inner, min_size=1, max_size=3)
        strategies = [
            _build_schemas(
                {"type": "array"},
                items=inner,
                prefixItems=schema_lists,
                minItems=_small_integers,
                maxItems=_small_integers,
                uniqueItems=st.booleans(),
            ),
            _build_schemas(
                {"type": "object"},
                properties=st.dictionaries(NAMES, inner),
                required=st.lists(NAMES, unique=True),
                additionalProperties=st.booleans() | inner,
            ),
            *(st.fixed_dictionaries({keyword: schema_lists}) for keyword in ("anyOf", "oneOf", "allOf")),
            st.fixed_dictionaries({"not": inner}),
        ]
        if exotic:
            strategies += [
                st.fixed_dictionaries({"if": inner, "then": inner, "else": inner}),
                _build_schemas({}, contains=inner, propertyNames=inner, unevaluatedItems=inner),
            ]
        return st.one_of(strategies)

    return st.recursive(_leaves, build_compound_schemas, max_leaves=5)
