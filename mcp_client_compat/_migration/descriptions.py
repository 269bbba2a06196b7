"""Compare what two descriptions state about a value: its unit, format, identifier type, polarity and default.

Polarity is the direction of a meaning, such as include versus exclude. Each `diff_` function yields a message fragment
for each change that it finds, such as "unit (seconds -> ms)".
"""

import re
from collections.abc import Collection, Iterator
from difflib import SequenceMatcher
from functools import lru_cache

from mcp_client_compat._utils.words import (
    ANTONYMS,
    NEGATIVE_PREFIXES,
    extract_content_words,
    get_first_sentence,
    normalize_word,
    parse_word_set,
    remove_stop_words,
    split_words,
)

type _Vocabulary = dict[str, re.Pattern[str]]
"""Maps a canonical name, such as "ms", to an expression that matches each way to write it."""


def _compile_vocabulary(definitions: str) -> _Vocabulary:
    """Compile `definitions`, a whitespace-separated list of `name=pattern` entries.

    An entry without `=` uses its name as the pattern. A `_` in a pattern matches an optional space, underscore or
    hyphen. Each expression matches whole lowercase words, with an optional plural "s".
    """
    entries = (entry.partition("=") for entry in definitions.split())
    return {
        name: re.compile(rf"(?<![a-z])(?:{(pattern or name).replace('_', '[ _-]?')})s?(?![a-z])")
        for name, _, pattern in entries
    }


_UNITS = _compile_vocabulary(
    r"""ns=ns|nanosec(?:ond)? µs=µs|usec|microsec(?:ond)? ms=ms|msec|milli|millisec(?:ond)?
    seconds=sec|second|(?<=\s\()s minutes=minute|mins|(?<=in\s)min hours=hour|hr days=day weeks=week
    months=month years=year bits=bit bytes=byte
    KB=kb|kilobyte MB=mb|megabyte GB=gb|gigabyte TB=tb|terabyte KiB=kib MiB=mib GiB=gib TiB=tib
    mm=(?<![:/-])mm(?![:/-])|millimet(?:er|re) cm=cm|centimet(?:er|re) meters=met(?:er|re) km=km|kilomet(?:er|re)
    miles=mile feet=feet|ft inches=inch|inches pixels=px|pixel grams=gram kg=kg|kilogram pounds=pound|lb
    dollars=dollar|usd euros=euro|eur cents=cent|minor_unit|smallest_(?:currency_)?unit
    percent=percent|percentage|pct fraction=fraction|ratio|as_a_decimal bps=bps|basis_point
    degrees=degree radians=radian celsius fahrenheit kelvin characters=char|character tokens=token
    Hz=hz|hertz kHz=khz MHz=mhz GHz=ghz ounces=ounce|oz"""
)
_FORMATS = {
    "time format": _compile_vocabulary(
        "ISO-8601=iso|rfc_3339|yyyy-mm-dd YYYYMMDD=yyyymmdd Unix=unix|epoch DD/MM=dd[./-]mm MM/DD=mm/dd"
    ),
    "time zone": _compile_vocabulary("UTC=utc|gmt local=(?:local|user's|server's)_time(?:_zone)?"),
    "markup": _compile_vocabulary(
        "Markdown=markdown HTML=html ADF=adf plain=plain_text wiki=wiki_markup|storage_format"
    ),
    "serialization": _compile_vocabulary("JSON=json YAML=ya?ml XML=xml TOML=toml CSV=csv"),
    "pattern syntax": _compile_vocabulary(
        "glob=glob|wildcard regex=regexp?|regular_expression literal=substring|literal"
    ),
    "path type": _compile_vocabulary("absolute relative"),
    "index origin": _compile_vocabulary(
        r"""0=(?:0|zero)_(?:based|indexed)|start(?:s|ing)?_(?:at|from)_(?:0|zero)
        1=(?:1|one)_(?:based|indexed)|start(?:s|ing)?_(?:at|from)_(?:1|one)"""
    ),
    "delimiter": _compile_vocabulary(
        " ".join(
            f"{name}={name}_(?:separated|delimited)|(?:separated|delimited)_by_(?:a_)?{name}"
            for name in ("comma", "space", "semicolon", "newline", "pipe")
        )
    ),
}
_USUAL_FORMATS = parse_word_set("ISO-8601 UTC Markdown plain JSON literal absolute relative 1 comma")
"""The names in `_FORMATS` that a description which states no format may have implied."""
# A description that states no encoding implies plain text, so adding or removing one of these is a change.
_ENCODINGS = _compile_vocabulary(
    "base64=base_64 hex=hex|hexadecimal URL-encoded=(?:url|percent)_encoded hashed=hashed|hash_of"
)
_ENCODINGS["regex"] = _FORMATS["pattern syntax"]["regex"]
_IDENTIFIER_TYPES = _compile_vocabulary(
    r"""ID=id|identifier|uid|uuid|guid index=index|indices|idx|position|offset name=name|username|login|filename|title
    URL=url|uri path email=e_mail slug code SHA=sha|hash number=number(?!\sof)"""
)
_NEGATION = re.compile(r"\b(?:no|not|non|never|without|except|skip|exclude|ignore|disable|omit|suppress)s?\b|n't\b")
_CLAUSE_END = re.compile(r"[,;(]|\s[-–—]\s")
_RANGE = re.compile(r"(?<![\w.-])(\d+(?:\.\d+)?)\s?(?:-|–|\.\.|to|and)\s?(\d+(?:\.\d+)?)(?![\w-])")
_DEFAULT = re.compile(
    r"""\bdefault(?:s to|(?: value)? is|s?\s?[:=]|(?= (?:\d|true|false)))\s*['"`]?(?!(?:the|an?) )"""
    r"""(-?[\w/*]+(?:[.-]\w+)*)"""
    r"""|['"`]?(?<![\w.-])(true|false|[\d.]+)['"`]? by default|['"`]?(?<![\w-])([\w-]+)['"`]? \(default\)""",
    re.IGNORECASE,
)
_NOTATION = re.compile(r"\b[A-Z]{2}[A-Za-z]+\b")
"""Matches an acronym or a format string, such as "CSS", "XPath" or "YYYYMMDD"."""
_NAMED_FORMAT = re.compile(r"""\bin (?!the\b|an?\b)['"`]?([^\s'"`]+)['"`]? format\b""")
_GENERIC_NOTATIONS = frozenset({"api", "ids", "url", "urls", "uri", "uuid", "guid", "http", "https", "mcp"})
_EXAMPLES = re.compile(r"(?i)(?:\be\.g\.|\bfor example|\bexamples?:|\bsuch as)[,:]?\s*((?:[^\s.)]|\.\w|,? (?=\S))+)")
_CONSTANT = re.compile(r"(?<![\w.])-?\d+(?:\.\d+)?")
_BOUND = re.compile(r"(?i)\b(?:max|min|default|up to|at (?:most|least)|limit|cap|e\.g|example|such as)")
_REFERENTS = {
    "unit": re.compile(r"\bin ([a-z]+) ?(?:[.,;()]|$)", re.MULTILINE),
    "base": re.compile(r"\brelative to (?:the |an? )?(\w+)"),
    "subject": re.compile(
        r"\b(?:id|identifier) of (?:the|an?) (?:\w+ ){0,2}?(\w+)(?= (?:to|that|in|for|which|whose|where)\b| ?[.,(]|$)"
    ),
}
"""Phrases that say what a value refers to. Each captures the referent, such as "user" in "ID of the user"."""
_NUMBERED_WORD = re.compile(r"\b(?:([A-Za-z]+)-?|([A-Z]{2,}) )(\d+)\b")
_NEUTRAL_WORDS = frozenset({"get", "list", "return", "filter", "default", "minimum", "maximum", "resource"})
"""Words that an author can substitute in a description without changing what the value means."""
_PREFIX_LENGTH = 5


@lru_cache(maxsize=4096)
def _split_prose(text: str) -> tuple[str, ...]:
    """Split `text` into lowercase words. Unlike `split_words`, this keeps "camelCase" and "base64" whole."""
    return tuple(re.findall(r"[^\W_]+", text.lower()))


def _find_mentions(vocabulary: _Vocabulary, text: str) -> set[str]:
    """Return the canonical name of each entry of `vocabulary` that `text` mentions."""
    lowercase = text.lower()
    return {name for name, pattern in vocabulary.items() if pattern.search(lowercase)}


def _format_change(aspect: str, old_values: Collection[str], new_values: Collection[str]) -> str:
    old, new = (", ".join(sorted(values)) or "unspecified" for values in (old_values, new_values))
    return f"{aspect} ({old} -> {new})"


def get_first_clause(text: str) -> str:
    """Return the first sentence of `text`, up to its first comma, semicolon, parenthesis or dash."""
    return _CLAUSE_END.split(get_first_sentence(text), 1)[0]


def has_same_prefix(first: str, second: str) -> bool:
    """Return whether two words start with the same `_PREFIX_LENGTH` letters, as "selector" and "selection" do."""
    return first[:_PREFIX_LENGTH] == second[:_PREFIX_LENGTH]


def find_documented_default(text: str) -> str | None:
    """Return the default value that `text` states, as in "Defaults to 50", in lowercase."""
    match = _DEFAULT.search(text)
    return next(filter(None, match.groups())).lower() if match else None


def find_identifier_types(text: str) -> set[str]:
    """Return the ways of identifying an object that `text` mentions, such as ID, index or name."""
    return _find_mentions(_IDENTIFIER_TYPES, text)


def find_units(text: str) -> set[str]:
    """Return the units of measurement that `text` mentions."""
    return _find_mentions(_UNITS, text)


def diff_units(old_text: str, new_text: str, *, require_both: bool = False) -> Iterator[str]:
    """Yield a change if the texts mention different units.

    With `require_both`, each text must mention a unit that the other does not. Adding or removing a unit is then not a
    change.
    """
    old_units, new_units = find_units(old_text), find_units(new_text)
    is_replaced = bool(old_units - new_units and new_units - old_units)
    if is_replaced or (old_units != new_units and not require_both):
        yield _format_change("unit", old_units, new_units)


def diff_ranges(old_text: str, new_text: str) -> Iterator[str]:
    """Yield a change of a documented numeric range, such as 0-100 to 0-1 or the reverse.

    A higher upper bound is accepted for a count, such as 1-50, but not for a scale that starts at 0.
    """
    old, new = _RANGE.search(old_text), _RANGE.search(new_text)
    if old and new:
        (old_low, old_high), (new_low, new_high) = (map(float, match.groups()) for match in (old, new))
        if new_low != old_low or new_high < old_high or (old_low == 0 and new_high != old_high):
            yield _format_change("range", [old[0]], [new[0]])


def diff_formats(old_text: str, new_text: str, *, require_both: bool = False) -> Iterator[str]:
    """Yield a change for each category of `_FORMATS`, such as the time zone, in which an old format is gone.

    A category is skipped if `new_text` states no format in it. Unless `require_both` is set, it is also a change if
    only `new_text` states a format, in its first sentence, and that is not one of `_USUAL_FORMATS`.
    """
    new_summary = re.split(r"[.!?]\s", new_text, maxsplit=1)[0]
    for aspect, vocabulary in _FORMATS.items():
        old_formats, new_formats = _find_mentions(vocabulary, old_text), _find_mentions(vocabulary, new_text)
        if not old_formats:
            new_formats = set() if require_both else _find_mentions(vocabulary, new_summary) - _USUAL_FORMATS
        are_old_formats_kept = bool(old_formats) and old_formats <= new_formats
        if new_formats and not are_old_formats_kept:
            yield _format_change(aspect, old_formats, new_formats)


def diff_numbered_words(old_text: str, new_text: str) -> Iterator[str]:
    """Yield a change for each word whose number differs between the texts, as in "SHA1" and "SHA256"."""
    old_pairs, new_pairs = (
        {((word or acronym).lower(), number) for word, acronym, number in _NUMBERED_WORD.findall(text)}
        for text in (old_text, new_text)
    )
    new_numbers = dict(sorted(new_pairs - old_pairs))
    for word, number in sorted(old_pairs - new_pairs):
        if word in new_numbers:
            yield _format_change("format", [f"{word} {number}"], [f"{word} {new_numbers[word]}"])


def diff_notations(old_text: str, new_text: str) -> Iterator[str]:
    """Yield a change if each text has an acronym or a format string that the other lacks, as "CSS" and "XPath".

    It is also a change if only `new_text` requires a format that `_FORMATS` lacks, as "in E.164 format" does.
    """
    if match := _NAMED_FORMAT.search(new_text):
        format_name = match[1]
        is_known = any(_find_mentions(vocabulary, format_name) for vocabulary in _FORMATS.values())
        if not is_known and format_name.lower() not in old_text.lower():
            yield _format_change("notation", [], [format_name])
    removed, added = (
        {word for word in _NOTATION.findall(_EXAMPLES.sub("", text)) if word.lower() not in other.lower()}
        for text, other in ((old_text, new_text), (new_text, old_text))
    )
    if all({word.lower() for word in words} - _GENERIC_NOTATIONS for words in (removed, added)):
        yield _format_change("notation", removed, added)


def diff_examples(old_text: str, new_text: str) -> Iterator[str]:
    """Yield a change if both texts give examples that contain digits, and no two have the same shape.

    The shape of an example is its sequence of letters, digits and punctuation: "30s" and "5m" have the same shape, and
    "PT30S" has another.
    """
    old_shapes, new_shapes = (
        {
            re.sub(r"\d+", "0", re.sub(r"[^\W\d]+", "a", example)): example
            for clause in _EXAMPLES.findall(text)
            for example in re.findall(r"[^\s,'\"`\[\]]+", clause)
            if any(map(str.isdigit, example))
        }
        for text in (old_text, new_text)
    )
    if old_shapes and new_shapes and old_shapes.keys().isdisjoint(new_shapes):
        yield _format_change("example format", old_shapes.values(), new_shapes.values())


def diff_constants(old_text: str, new_text: str) -> Iterator[str]:
    """Yield a change for each sentence that is the same in both texts except for its numbers.

    Such a number is a convention, as in "-1 means unlimited". Sentences with a bound, a range, a default or an example
    are skipped, because other checks compare those.
    """
    old_constants, new_constants = (
        {
            _split_prose(_CONSTANT.sub("#", sentence)): _CONSTANT.findall(sentence)
            for sentence in re.split(r"(?<!e\.g)\.\s|\n", text)
            if not _BOUND.search(sentence) and not _RANGE.search(sentence)
        }
        for text in (old_text, new_text)
    )
    for words, numbers in old_constants.items():
        if numbers and (new_numbers := new_constants.get(words)) and new_numbers != numbers:
            yield _format_change("constant", [" and ".join(numbers)], [" and ".join(new_numbers)])


def diff_referents(old_text: str, new_text: str, old_context: str) -> Iterator[str]:
    """Yield a change if both texts have a phrase of `_REFERENTS`, and the new one has a word that the old text lacks.

    An example is "ID of the user" and "ID of the team". A word in `old_context` does not count as new.
    """
    for aspect, pattern in _REFERENTS.items():
        old, new = (pattern.search(text.lower()) for text in (old_text, new_text))
        if not old or not new or new[1] in _NEUTRAL_WORDS or find_units(new[1]) & find_units(old[1]):
            continue
        if not contains_words(f"{old_text} {old_context}", [normalize_word(new[1])]):
            yield _format_change(aspect, [old[1]], [new[1]])


def diff_encodings(old_text: str, new_text: str) -> Iterator[str]:
    """Yield a change of encoding, including one that only one of the texts states."""
    old_encodings, new_encodings = _find_mentions(_ENCODINGS, old_text), _find_mentions(_ENCODINGS, new_text)
    if old_encodings != new_encodings:
        yield _format_change("encoding", old_encodings, new_encodings)


def diff_polarity(old_text: str, new_text: str, old_context: str = "", new_context: str = "") -> Iterator[str]:
    """Yield a change for each sign that `new_text` means the opposite of `old_text`.

    The signs are a word replaced by its antonym, two antonyms that swap positions, and an added or removed negation. A
    word in `old_context` does not count as added, and one in `new_context` does not count as removed.
    """
    old_words, new_words = _split_prose(old_text), _split_prose(new_text)
    removed = _add_base_forms(set(old_words).difference(new_words, _split_prose(new_context)))
    added = _add_base_forms(set(new_words).difference(old_words, _split_prose(old_context)))
    is_reordered = old_words != new_words and sorted(old_words) == sorted(new_words)
    # "include" became "exclude", or "from source to destination" became "from destination to source".
    for first, second in ANTONYMS:
        for source, target in ((first, second), (second, first)):
            if source & removed and target & added:
                yield _format_change("polarity", source & removed, target & added)
        if is_reordered:
            old_order, new_order = (
                [word for word in words if word in first | second] for words in (old_words, new_words)
            )
            if old_order != new_order:
                yield _format_change("polarity", [" then ".join(old_order)], [" then ".join(new_order)])
    # "lock" became "unlock", or the reverse.
    for prefix in NEGATIVE_PREFIXES:
        for word in sorted(removed | added):
            if len(word) > 3 and prefix + word in (added if word in removed else removed):
                yield f"polarity ({word} versus {prefix}{word})"
    # "Send" became "Do not send". Two negations cancel out.
    old_negations, new_negations = (_NEGATION.findall(get_first_clause(text).lower()) for text in (old_text, new_text))
    if old_words and new_words and len(old_negations) % 2 != len(new_negations) % 2:
        yield _format_change("negation", old_negations, new_negations)


def _add_base_forms(words: set[str]) -> set[str]:
    """Return `words` and their uninflected forms, such as "exclude" for "excluded"."""
    return words | {word.removesuffix(suffix) for word in words for suffix in ("s", "d", "ed")}


def diff_substituted_words(old_text: str, new_text: str, ignored_words: Collection[str]) -> Iterator[str]:
    """Yield the words that differ if two texts are equal except for one short substitution.

    An author who replaces only one or two words has probably changed the meaning. This detects the units, formats and
    antonyms that the vocabularies in this module do not list.
    """
    old_words, new_words = extract_content_words(old_text), extract_content_words(new_text)
    edits = [opcode for opcode in SequenceMatcher(None, old_words, new_words).get_opcodes() if opcode[0] != "equal"]
    if len(edits) != 1:
        return
    _, old_start, old_end, new_start, new_end = edits[0]
    removed, added = old_words[old_start:old_end], new_words[new_start:new_end]
    is_short = 0 < len(removed) <= 2 and 0 < len(added) <= 2 and len(removed) < len(old_words)
    is_neutral = any(word.isdigit() or word in _NEUTRAL_WORDS or word in ignored_words for word in (*removed, *added))
    is_same_unit = len(removed) == len(added) == 1 and bool(find_units(removed[0]) & find_units(added[0]))
    is_inflection = all(map(has_same_prefix, removed, added, strict=False))
    if is_short and not (is_neutral or is_same_unit or is_inflection):
        yield _format_change("description", removed, added)


def diff_topics(old_text: str, new_text: str, ignored_words: Collection[str] = ()) -> Iterator[str]:
    """Yield a change if the texts have no word in common.

    Stop words and `ignored_words` do not count, and each text must have at least two other words.
    """
    old_prefixes, new_prefixes = (
        {word[:_PREFIX_LENGTH] for word in remove_stop_words(text) if normalize_word(word) not in ignored_words}
        | find_units(text)
        for text in (old_text, new_text)
    )
    if min(len(old_prefixes), len(new_prefixes)) >= 2 and old_prefixes.isdisjoint(new_prefixes):
        yield _format_change("description", [repr(get_first_sentence(old_text))], [repr(get_first_sentence(new_text))])


def contains_words(text: str, words: Collection[str]) -> bool:
    """Return whether each of `words` is a word of `text` or the start of one, as "auth" is of "author"."""
    text_words = {normalize_word(part) for word in re.findall(r"\w+", text) for part in split_words(word)}
    return all(
        word in text_words or (len(word) >= 3 and any(text_word.startswith(word) for text_word in text_words))
        for word in words
    )
