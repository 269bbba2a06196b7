"""Classification of an object's keys as field names or as map keys.

A field name, such as "created_at", is part of a result's structure. A map key, such as an id, a date, a path or a
proper name, is part of its data. A record is an object with field names, and a map is an object with map keys. JSON
does not distinguish them, so there are two separate decisions:

1. Which keys are fields, and so are compared between results. An error here can cause a false positive.
2. Which fields are stored by name. That needs positive evidence: the output schema declares the key, every row of a
   table repeats it, or it has only known words. Any other field is stored as a digest, so that an error in the first
   decision does not leak the key.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mcp_client_compat._protocol.wire import Json, as_object
from mcp_client_compat._schema.field_digests import compute_field_digest
from mcp_client_compat._schema.field_words import FIELD_WORDS_TEXT
from mcp_client_compat._utils.words import is_plural, normalize_word, split_words

_MAX_FIELD_COUNT = 300
_MAX_KEY_LENGTH = 64
_MIN_STRING_MAP_SIZE = 8
_FIELD_WORDS = frozenset(map(normalize_word, FIELD_WORDS_TEXT.split()))
_IDENTIFIER = re.compile(r"[_$@]{0,2}[A-Za-z][A-Za-z_-]*")
# Common terms with digits in field names. Any other digit in a key is assumed to be part of an id.
_NUMBERED_TERM = re.compile(
    r"sha(?:1|256|512)|md5|utf8|base64|ipv[46]|oauth2|iso8601|x509|i18n|k8s|ec2|co2|(?:address|line)_?[12]"
    r"|(?<![a-z])(?:s3|p(?:50|75|90|95|99))|(?<=[a-z])_(?:v\d|\d\d?[mhd])$",
    re.IGNORECASE,
)
# Random letters change case more often than the words of a camelCase name.
_RANDOM_LETTERS = re.compile(r"(?:[A-Z]+[a-z]{1,2}(?![a-z])){3}|[A-Za-z][a-z]{19}")
# Matches the space-separated name of a field whose value is a map, such as `by_author` or `env`, but not a name that
# starts with a past participle, such as `created_by_user`.
_MAP_NAME = re.compile(
    r"(?!\w+ed )(?:.* )?(?:(?:by|per) .+|map|mapping|lookup|env|environment|headers|labels|tags|dependencies|counts"
    r"|histogram)"
)
# A field with a plural name usually holds a map. Fields with these plural names usually hold a record.
_RECORD_PLURALS = frozenset({"details", "options", "params", "results", "settings", "stats"})


@dataclass(frozen=True)
class ObjectGroup:
    """All the objects at one path of a result.

    Attributes:
        values_by_key: The values of each key in all the objects.
        object_count: The number of objects.
        parent_name: The name of the field that holds the objects, or an empty string.
        are_rows: Whether the objects are the rows of a table, such as the items of an array.
    """

    values_by_key: Mapping[str, Sequence[Any]]
    object_count: int
    parent_name: str
    are_rows: bool

    def is_in_every_object(self, key: str) -> bool:
        return len(self.values_by_key[key]) == self.object_count

    def is_column(self, key: str) -> bool:
        """Return whether there are several rows, and each has `key`."""
        return self.are_rows and self.object_count > 1 and self.is_in_every_object(key)

    def get_value_types(self, keys: Collection[str]) -> set[type]:
        """Return the Python types of the values of `keys`, with `int` as `float` and without `None`."""
        types = {value_type for key in keys for value_type in set(map(type, self.values_by_key[key]))}
        return {float if value_type is int else value_type for value_type in types} - {type(None)}


@dataclass(frozen=True)
class KeyClassifier:
    """Classifies the object keys in one tool result.

    Attributes:
        declared_names: The property names in the tool's output schema.
        tool_words: The normalized words of the tool's definition, which the lockfile already contains.
        argument_values: The strings in the call's arguments, case-folded.
        result_values: The strings in the result, case-folded.
    """

    declared_names: Collection[str]
    tool_words: Collection[str]
    argument_values: Collection[str]
    result_values: Collection[str]

    def select_fields(self, group: ObjectGroup, locked_schema: Json) -> dict[str, str]:
        """Map each key of `group` that is a field to the name to store, which is the key itself or its digest.

        `locked_schema` was inferred earlier at this path. Its fields stay fields, and a map stays a map, so that the
        classification does not vary between results.
        """
        keys = group.values_by_key.keys()
        locked_names = as_object(locked_schema.get("properties"))
        if "additionalProperties" in locked_schema and not locked_names:
            return {}
        fields = self._find_fields(group, is_locked_record=len(keys) <= len(locked_names))
        if locked_names:
            fields |= {key for key in keys if key in locked_names or compute_field_digest(key) in locked_names}

        def is_safe_to_store(key: str) -> bool:
            is_identifier_column = group.is_column(key) and bool(_split_identifier(key))
            return key in locked_names or is_identifier_column or self._is_known_name(key)

        return {key: key if is_safe_to_store(key) else compute_field_digest(key) for key in fields}

    def _find_fields(self, group: ObjectGroup, *, is_locked_record: bool) -> set[str]:
        """Return the keys of `group` that are fields. One object can have both fields and map keys."""
        keys = set(group.values_by_key)
        if len(keys) > _MAX_FIELD_COUNT or all(key in self.declared_names for key in keys):
            return keys.intersection(self.declared_names)
        known_keys = set(filter(self._is_known_name, keys))
        # Beside a known lowercase name, an unknown capitalized word is a proper name or a code.
        is_lowercase = any(key[:1].islower() for key in known_keys)
        map_keys = {key for key in keys - known_keys if self._is_map_key(key) or (is_lowercase and key[:1].isupper())}
        map_keys -= {key for key in map_keys if group.is_column(key) and _is_column_heading(key)}
        unknown_keys = keys - known_keys - map_keys
        # Rows are records if they all have the same keys, or have a known key in common.
        common_keys = set(filter(group.is_in_every_object, keys))
        has_columns = common_keys == keys or bool(common_keys & known_keys)
        is_record = is_locked_record or (group.are_rows and has_columns and not map_keys)
        if not is_record and self._is_map(group, known_keys, has_map_keys=bool(map_keys)):
            return set()
        # An unknown key is assumed to be another map key if its value has the same type as those of the map keys.
        map_value_types = group.get_value_types(map_keys)
        return known_keys | {key for key in unknown_keys if map_value_types.isdisjoint(group.get_value_types([key]))}

    def _is_map(self, group: ObjectGroup, known_keys: set[str], *, has_map_keys: bool) -> bool:
        """Return whether all keys of `group` are map keys, including the `known_keys`, which look like field names."""
        keys = group.values_by_key.keys()
        value_types = group.get_value_types(keys)
        # Among values of one type, a key such as `api-server` or `HOME` shows that its neighbors are map keys too.
        if len(value_types) <= 1 and any("-" in key or (key.isupper() and key not in ("ID", "URL")) for key in keys):
            return True
        known_key_ratio = len(known_keys) / len(keys)
        # The keys repeat the call's arguments, as in prices keyed by the requested symbols.
        if all(key.casefold() in self.argument_values for key in keys):
            return True
        # The parent is named like a map, such as `by_author`. Only known keys with mixed value types contradict that.
        if _MAP_NAME.fullmatch(" ".join(split_words(group.parent_name))):
            return len(value_types) <= 1 or known_key_ratio < 1
        has_plural_parent = _is_collection_name(group.parent_name)
        # Mixed value types indicate a record, unless too few of its keys are known.
        if len(value_types) > 1:
            return known_key_ratio <= 0.5 if has_plural_parent else not known_keys
        are_values_uniform_objects = value_types == {dict} and _all_values_have_same_keys(group)
        # All values have one type from here on. Under a plural name such as `users`, little more evidence is needed.
        if has_plural_parent:
            return are_values_uniform_objects or known_key_ratio < 1 or all(key[:1].isupper() for key in keys)
        if (
            are_values_uniform_objects
        ):  # A record often has two such fields, such as `source` and `target`, but rarely more.
            return len(keys) > 2 or known_key_ratio < 1
        # Arrays under plural names, such as `{"issues": [...], "commits": [...]}`, are fields.
        if value_types == {list} and not has_map_keys and all(map(_is_collection_name, keys)):
            return False
        # For a small object of strings, one known key indicates a record. Otherwise most keys must be known.
        is_small_string_object = value_types == {str} and len(keys) < _MIN_STRING_MAP_SIZE and not has_map_keys
        return not known_keys if is_small_string_object else known_key_ratio <= 0.5

    def _is_known_name(self, key: str) -> bool:
        """Return whether the output schema declares `key`, or it is an identifier that has only known words."""
        terms = list(map(normalize_word, _split_identifier(key)))
        unknown_terms = [term for term in terms if term not in _FIELD_WORDS and term not in self.tool_words]
        unknown_letter_count = sum(map(len, unknown_terms))  # One is allowed, as in `x` or `top_k`.
        return key in self.declared_names or (bool(terms) and unknown_letter_count <= 1)

    def _is_map_key(self, key: str) -> bool:
        """Return whether `key`, which is not a known name, is a map key regardless of the other keys.

        It is if it is not an identifier, has a hyphen, looks random, or equals a string in the arguments or the result.
        """
        is_value = key.casefold() in self.argument_values or key.casefold() in self.result_values
        return not _split_identifier(key) or is_value or "-" in key or _RANDOM_LETTERS.search(key) is not None


def _split_identifier(key: str) -> tuple[str, ...]:
    """Return the words of `key`, with "id" for each `_NUMBERED_TERM`. Return none if `key` is not an identifier."""
    letters = _NUMBERED_TERM.sub("Id_", key) if len(key) <= _MAX_KEY_LENGTH else ""
    return split_words(letters) if _IDENTIFIER.fullmatch(letters) else ()


def _is_column_heading(key: str) -> bool:
    """Return whether `key` has only letters and spaces but is not an identifier, as "Order Date" or "名前"."""
    return key.replace(" ", "").isalpha() and not _split_identifier(key)


def _all_values_have_same_keys(group: ObjectGroup) -> bool:
    """Return whether the values in `group`, which are objects or null, all have the same keys."""
    entries = (value for values in group.values_by_key.values() for value in values if value is not None)
    return len(set(map(frozenset, entries))) == 1


def _is_collection_name(name: str) -> bool:
    """Return whether `name` is a lowercase plural that is not in `_RECORD_PLURALS`."""
    words = split_words(name) if name[:1].islower() else ()
    return bool(words) and is_plural(words[-1]) and words[-1] not in _RECORD_PLURALS
