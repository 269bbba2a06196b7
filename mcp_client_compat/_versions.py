"""Parsing of versions, version ranges and versioned names (`search_v2` is version 2 of the family `search`)."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

_DATE = re.compile(r"(?<!\d)(20\d\d)[-_]?(0[1-9]|1[0-2])[-_]?([0-3]\d)(?!\d)")
# One operator and version in a range, such as ">=1", "^2.1", "2.x" or "*".
_CLAUSE = re.compile(r"\s*(===|[<>=!~]=|[<>=^~])?\s*(v?\d[\w.*+-]*|[*x](?!\w)|latest|any)\s*,?")
# A semantic version with a pre-release tag, such as "2.0.0-SNAPSHOT".
_TAGGED_VERSION = re.compile(r"[vV]?(?P<release>\d+(?:\.\d+)*)[-.](?P<tag>[A-Za-z][\w.+-]*)")
_MAX_VERSION_LENGTH = 64

_NUMBERED_VERSION = r"\d{1,8}(?:[._-]\d{1,4}){0,2}(?:[._-]?(?i:alpha|beta|rc|preview)\d{0,4})?"
_DATED_VERSION = r"20\d\d[-_]?(?:0[1-9]|1[0-2])[-_]?[0-3]\d"
_SEPARATOR = r"(?:_{1,3}|[-./:])"
_CAMEL_CASE_BOUNDARY = r"(?<=[a-z0-9])"

# The first matching pattern applies. Removing its match from the name gives the family name.
_VERSIONED_NAME_PATTERNS = tuple(
    re.compile(pattern)
    for pattern in (
        # search_v2, search@2, searchV2
        rf"(?<=.)(?:{_SEPARATOR}[vV]|@[vV]?|{_CAMEL_CASE_BOUNDARY}V)(?P<version>{_NUMBERED_VERSION})$",
        # search_2026_04_14
        rf"(?<=.)(?:{_SEPARATOR}|@)[vV]?(?P<version>{_DATED_VERSION})$",
        # v2_search, resource://v2/users
        rf"(?:^|(?<=://))[vV](?P<version>{_NUMBERED_VERSION}){_SEPARATOR}(?=.)",
        # api.v2.search
        rf"(?<=.){_SEPARATOR}[vV](?P<version>{_NUMBERED_VERSION})(?={_SEPARATOR})",
        # search_old
        rf"(?<=.)(?:{_SEPARATOR}(?i:legacy|old|deprecated)|{_CAMEL_CASE_BOUNDARY}(?:Legacy|Old|Deprecated))$",
    )
)
# A cheap test that rejects most unversioned names before the patterns above are tried.
_VERSION_PREFILTER = re.compile(r"[vV@]\d|20\d\d|(?i:legacy|old|deprecated)$")

UNNUMBERED_VERSION = Version("9999!0")
"""The sentinel for a version such as "stable". Only the range `*` contains it, and it sorts last, as in FastMCP."""
LEGACY_VERSION = Version("0")
"""The version of a name with a legacy suffix and no number, such as `search_legacy`."""


@dataclass(frozen=True)
class VersionRange:
    """The set of versions that match any of `alternatives`. `text` is its display form."""

    text: str
    alternatives: tuple[SpecifierSet, ...]

    @classmethod
    def parse(cls, value: object) -> Self:
        """Parse PEP 440 specifiers, npm-style ranges or a collection of them. Raise `ValueError` if invalid."""
        if isinstance(value, cls):
            return value
        items = value if isinstance(value, list | tuple | set | frozenset | range) else [value]
        texts = [part.strip() for item in items for part in str(item).split("||")]
        try:
            alternatives = tuple(specifiers for text in texts for specifiers in _parse_alternatives(text.lower()))
        except InvalidSpecifier, InvalidVersion:
            alternatives = ()
        if not alternatives:
            raise ValueError('expected versions such as 2, "v2", [1, 2], "2.x", "^2", ">=1,<3" or "*"')
        return cls(" or ".join(texts), alternatives)

    def __contains__(self, version: Version) -> bool:
        if version == UNNUMBERED_VERSION:
            return SpecifierSet() in self.alternatives
        return any(specifiers.contains(version, prereleases=True) for specifiers in self.alternatives)


class VersionedName(NamedTuple):
    """A name split into its family and its version."""

    family: str
    version: Version | None
    """`None` for an unversioned name."""


def parse_version(value: object) -> Version | None:
    """Parse a version such as `2`, `v1_1`, `v1beta1`, `2.0.0-SNAPSHOT` or `2026-04-14`. Return `None` if invalid."""
    text = str(value) if isinstance(value, str | int | float) else ""
    if len(text) > _MAX_VERSION_LENGTH:
        return None
    # Separate the components with dots: "20260414" becomes "2026.04.14", and "1_1" becomes "1.1".
    dotted_text = re.sub(r"(?<=\d)[_-](?=\d)", ".", _DATE.sub(r"\1.\2.\3", text))
    try:
        return Version(dotted_text)
    except InvalidVersion:
        # In semantic versioning any tag marks a pre-release, whereas PEP 440 accepts only a fixed set of tags.
        match = _TAGGED_VERSION.fullmatch(text)
        if match is None or not text.isascii():
            return None
        local_segment = ".".join(re.findall(r"[A-Za-z0-9]+", match["tag"]))
        return Version(f"{match['release']}.dev0+{local_segment}")


@lru_cache(maxsize=65_536)
def parse_versioned_name(name: str) -> VersionedName:
    """Split `name` into its family and version. An unversioned name is its own family."""
    if _VERSION_PREFILTER.search(name):
        for pattern in _VERSIONED_NAME_PATTERNS:
            if match := pattern.search(name):
                version = parse_version(match["version"]) if match.groupdict() else LEGACY_VERSION
                if version is not None:
                    return VersionedName(name[: match.start()] + name[match.end() :], version)
    return VersionedName(name, None)


def parse_numeric_suffix(name: str) -> VersionedName:
    """Split a name such as `search2` or `search_2` into its family and version.

    Use the result only for a family that is configured in the settings, since `base64` is not a versioned name.
    """
    stem = name.rstrip("0123456789")
    return VersionedName(stem.rstrip("_-."), parse_version(name[len(stem) :]))


def _parse_alternatives(text: str) -> list[SpecifierSet]:
    """Parse a range that has no `||`. A version is in the range if it matches any of the returned sets."""
    unparsed_text = _CLAUSE.sub("", text)
    if not text or unparsed_text:
        raise InvalidSpecifier(text)
    clauses = _CLAUSE.findall(text)
    specifiers = [_to_specifier(operator, version_text) for operator, version_text in clauses]
    if not any(operator for operator, _ in clauses):  # "1, 2" is a union, since the intersection would be empty.
        return [SpecifierSet(specifier) for specifier in specifiers]
    return [SpecifierSet(",".join(specifiers))]


def _to_specifier(operator: str, version_text: str) -> str:
    """Convert one clause, such as `^` and `2.1`, to a PEP 440 specifier. Raise `InvalidVersion` if invalid."""
    if version_text in ("*", "x", "latest", "any"):
        return ""
    stem = re.sub(r"(\.[x*])+$", "", version_text)  # "2.x.x" becomes "2".
    version = parse_version(stem)
    if version is None or re.search(r"\d-\d", _DATE.sub("", stem)):  # "1-2" is ambiguous: a range or 1.2.
        raise InvalidVersion(version_text)
    operator = "==" if operator in ("", "=") else operator
    if operator in ("^", "~"):  # "^2.1" becomes ">=2.1,==2.*".
        return f">={version.public},=={_format_release(_get_fixed_components(operator, version.release))}.*"
    has_wildcard = stem != version_text
    if not has_wildcard:  # PEP 440 allows a local segment, such as "+build", only in an equality test.
        return f"{operator}{version if operator in ('==', '!=', '===') else version.public}"
    # "2.x" is the interval [2, 3), so ">2.x" means ">=3" and "<=2.x" means "<3".
    next_release = _format_release((*version.release[:-1], version.release[-1] + 1))
    specifiers = {"==": f"=={version}.*", "!=": f"!={version}.*", ">": f">={next_release}", "<=": f"<{next_release}"}
    return specifiers.get(operator, f"{operator}{version}")


def _get_fixed_components(operator: str, release: tuple[int, ...]) -> tuple[int, ...]:
    """Return the prefix of `release` that `operator` pins.

    As in npm, `~` pins the major and minor versions, and `^` pins up to the first nonzero component.
    """
    if operator == "~":
        return release[:2]
    length = next((index + 1 for index, component in enumerate(release) if component), len(release))
    return release[:length]


def _format_release(numbers: tuple[int, ...]) -> str:
    return ".".join(map(str, numbers))
