"""Tokenization of names and descriptions, and similarity measures over the tokens.

The stages are, for "Fetches the validations":
- words, which are lowercase: "fetches", "the", "validations"
- normalized words, which are singular and use one canonical synonym: "get", "the", "validation"
- content words, which are the normalized words without stop words: "get", "validation"
- terms, which are the stems of the content words: "get", "valid"
"""

import re
from functools import lru_cache

_WORD = re.compile(r"[A-Z]{2,}s?(?![a-z])|[A-Z]?[a-z]+|[A-Z]|\d+|[^\W\d_]")
_SENTENCE_END = re.compile(r"[.!?。](?:\s|$)|\n")
_MAX_TEXT_LENGTH = 600

_SYNONYMS = {
    "get": "fetch retrieve read show view describe inspect lookup",
    "list": "search find query enumerate browse ls",
    "create": "add new insert make",
    "update": "edit modify set patch change",
    "delete": "remove del rm destroy",
    "run": "execute exec invoke",
    "id": "identifier",
    "repo": "repository",
    "org": "organization organisation",
    "number": "num",
    "config": "configuration",
    "directory": "dir folder",
    "database": "db",
    "message": "msg",
    "maximum": "max",
    "minimum": "min",
}
_CANONICAL_WORDS = frozendict({word: canonical for canonical, words in _SYNONYMS.items() for word in words.split()})
_STOP_WORDS_TEXT = """a an the of for to in on by with from and or is are be it its this that as at if used when
    will specific specified given existing single one detail detailed info information about optional required
    tool e g"""
_STOP_WORDS = frozenset(_STOP_WORDS_TEXT.split())
_SINGULARS_TEXT = """alias atlas bias canvas chaos gas lens news series species analytics has was its does yes always
    aws cors dns gps https ios kubernetes macos postgres sms tls"""
_SINGULARS = frozenset(_SINGULARS_TEXT.split())
"""Words that end in "s" and are not plurals."""
_SUFFIX = re.compile(r"(?<=\w{3})(?:ation|ated?|ion|ing|ed|or|ure|e)$")
_ANTONYM_TABLE = """include,keep,allow,accept,show/exclude,skip,ignore,omit,deny,block,reject,hide enable/disable
    keep,preserve,retain/delete,remove,discard,drop,overwrite add/remove add,append,merge/replace,replacing,overwrite
    true/false minimum,min,least/maximum,max,most start,begin/end,stop first/last before,until/after,since older/newer
    oldest,earliest/newest,latest earlier/later ascending,asc/descending,desc higher,above,greater/lower,below,less
    highest/lowest source,src/destination,dest,dst sender/recipient input/output private/public head/base open/closed
    inclusive/exclusive required/ignored all/any parent/child high/low
    soft,trash,temporarily,recoverable/hard,permanent,permanently,irreversible on/off upload/download import/export
    grant/revoke buy/sell approve/reject,decline,deny encrypt/decrypt encode/decode push/pull
    background,asynchronously,detached/foreground,synchronously,wait preview,simulate/apply,execute,commit width/height
    latitude,lat/longitude,lon,lng gross/net add,increment,delta,additional/total,absolute append,prepend/write
    page/offset"""
ANTONYMS = [[frozenset(side.split(",")) for side in pair.split("/")] for pair in _ANTONYM_TABLE.split()]
"""Pairs of word sets. Each word in one set of a pair is the opposite of each word in the other set."""

NEGATIVE_PREFIXES = ("un", "non", "dis", "in", "de", "no")


def parse_word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


def is_plural(word: str) -> bool:
    """Return whether the lowercase `word` has a plural ending, and is not a singular such as "status" or "alias"."""
    return len(word) > 2 and word.endswith("s") and not word.endswith(("ss", "us", "is")) and word not in _SINGULARS


def _to_singular(word: str) -> str:
    if not is_plural(word):
        return word
    if word.removesuffix("es") in _SINGULARS:
        return word.removesuffix("es")
    if word.endswith("ies"):
        return word[:-3] + "y"
    return re.sub(r"(?<=ss|sh|ch|us)es$|(?<=x)es$|s$", "", word)


@lru_cache(maxsize=16_384)
def split_words(text: str) -> tuple[str, ...]:
    """Split an identifier or a sentence into lowercase words, without further normalization."""
    return tuple(word.lower() for word in _WORD.findall(text[:_MAX_TEXT_LENGTH]))


@lru_cache(maxsize=16_384)
def normalize_word(word: str) -> str:
    """Return the canonical synonym of the singular form of `word`."""
    singular = _to_singular(word)
    return _CANONICAL_WORDS.get(singular, singular)


@lru_cache(maxsize=16_384)
def extract_content_words(text: str) -> tuple[str, ...]:
    """Return the distinct normalized words of `text` in order, excluding stop words."""
    words = map(normalize_word, split_words(text))
    return tuple(dict.fromkeys(word for word in words if word not in _STOP_WORDS))


@lru_cache(maxsize=16_384)
def extract_terms(text: str) -> frozenset[str]:
    """Return the stems of the content words of `text`, so that "validate" and "validation" are equal."""
    return frozenset(_SUFFIX.sub("", word) for word in extract_content_words(text))


def get_final_plural(name: str) -> str:
    """Return the last word of `name` if it is a plural and not a stop word. Otherwise it is empty."""
    last_word = "".join(split_words(name)[-1:])
    return last_word if is_plural(last_word) and extract_terms(last_word) else ""


def extract_name_terms(name: str) -> frozenset[str]:
    """Return the terms of a tool's name. Add "list" if it has "get" and ends in a plural, as `get_users` does."""
    terms = extract_terms(name)
    return terms | {"list"} if "get" in terms and get_final_plural(name) else terms


def remove_stop_words(text: str) -> list[str]:
    """Return the singular form of each word of `text` that is not a stop word. Synonyms are not replaced."""
    return [word for word in map(_to_singular, split_words(text)) if word not in _STOP_WORDS]


def has_antonyms(first: str, second: str) -> bool:
    """Return whether a word that only `first` has is the opposite of a word that only `second` has."""
    first_words, second_words = set(split_words(first)), set(split_words(second))
    removed, added = first_words - second_words, second_words - first_words
    different_words = removed | added
    if any(
        len(word) > 2 and prefix + word in different_words for word in different_words for prefix in NEGATIVE_PREFIXES
    ):
        return True
    return any((left & removed and right & added) or (right & removed and left & added) for left, right in ANTONYMS)


def get_first_sentence(text: str) -> str:
    return _SENTENCE_END.split(text.strip()[:_MAX_TEXT_LENGTH], 1)[0]


def compute_jaccard_index(first: tuple[str, ...], second: tuple[str, ...]) -> float:
    """Return the size of the intersection divided by the size of the union. Neither tuple may have duplicates."""
    intersection = set(first) & set(second)
    return len(intersection) / (len(first) + len(second) - len(intersection)) if intersection else 0.0


def compute_containment(first: tuple[str, ...], second: tuple[str, ...]) -> float:
    """Return the fraction of the shorter tuple's words that also occur in the other tuple."""
    intersection = set(first) & set(second)
    return len(intersection) / min(len(first), len(second)) if intersection else 0.0
