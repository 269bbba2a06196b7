"""Digests that stand for field names in an inferred schema, where the name may be user data and must not be stored."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping

from mcp_client_compat._protocol.wire import Json, as_object
from mcp_client_compat._utils.words import split_words

DIGEST_PREFIX = "#"


def compute_field_digest(name: str) -> str:
    """Return `DIGEST_PREFIX` and eight digits. The rename heuristics would split hexadecimal digits into words."""
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).digest()
    return f"{DIGEST_PREFIX}{int.from_bytes(digest) % 10**8:08}"


def has_field_digest(dotted_path: str) -> bool:
    return any(name.startswith(DIGEST_PREFIX) for name in dotted_path.split("."))


def index_case_variants(names: Iterable[str]) -> dict[str, str]:
    """Return each of `names`, and its variants in snake, kebab, camel and Pascal case, by digest."""
    variants = set()
    for name in names:
        words = split_words(name)
        pascal_case = "".join(map(str.capitalize, words))
        variants |= {name, "_".join(words), "-".join(words), pascal_case, pascal_case[:1].lower() + pascal_case[1:]}
    return {compute_field_digest(variant): variant for variant in sorted(variants)}


def iter_field_names(schema: Json | None) -> Iterator[str]:
    """Yield the field names and digests in the inferred `schema`, at any depth."""
    if schema:
        properties = as_object(schema.get("properties"))
        yield from properties
        for child in (*properties.values(), schema.get("items"), schema.get("additionalProperties")):
            yield from iter_field_names(child)


def replace_digests(schema: Json, names_by_digest: Mapping[str, str]) -> Json:
    """Return a copy of the inferred `schema` in which each digest in `names_by_digest` is replaced by its name."""
    replaced = dict(schema)
    if "properties" in schema:
        replaced["properties"] = {
            names_by_digest.get(name, name): replace_digests(child, names_by_digest)
            for name, child in schema["properties"].items()
        }
    for keyword in schema.keys() & {"required", "declaredOptional"}:
        replaced[keyword] = [names_by_digest.get(name, name) for name in schema[keyword]]
    for keyword in schema.keys() & {"items", "additionalProperties"}:
        replaced[keyword] = replace_digests(schema[keyword], names_by_digest)
    return replaced
