"""The `ToolPolicy` setting."""

from collections.abc import Iterable, Mapping
from datetime import date
from typing import Annotated, Any, Never

from packaging.version import Version
from pydantic import Field, PlainValidator

from mcp_client_compat._config.validation import SettingsModel
from mcp_client_compat._deprecation.dates import parse_date
from mcp_client_compat._versions import VersionRange, parse_version

type VersionsInput = str | int | float | Iterable[str | int | float]
VersionRangeField = Annotated[VersionRange, PlainValidator(VersionRange.parse)]


def _validate_version(value: object) -> Version:
    if (version := parse_version(value)) is None:
        raise ValueError('expected a version such as 2 or "1.1"')
    return version


def _validate_date(value: object) -> date:
    if (parsed_date := parse_date(str(value))) is None:
        raise ValueError("expected a date written as YYYY-MM-DD")
    return parsed_date


class ToolPolicy(SettingsModel):
    """The version selection and deprecation settings of one tool family.

    Args:
        versions: The versions that the agent supports. By default, all.
        required: Fail the connection if no supported version is offered.
        names: Tool names that follow no pattern, by version.
        rename: New argument names, by old name.
        deprecated: `True` or a message to declare a deprecation, `False` to override a detected one.
        sunset: The date on which the tool will be removed.
        replacement: The tool to use instead.
    """

    versions: VersionRangeField | None = None
    required: bool = False
    names: dict[Annotated[Version, PlainValidator(_validate_version)], str] = {}
    rename: dict[str, str] = {}
    deprecated: bool | str | None = Field(None, union_mode="left_to_right")
    sunset: Annotated[date, PlainValidator(_validate_date)] | None = None
    replacement: str | None = None

    def __init__(
        self,
        versions: VersionsInput | None = None,
        *,
        required: bool = False,
        names: Mapping[Any, str] | None = None,
        rename: Mapping[str, str] | None = None,
        deprecated: bool | str | None = None,
        sunset: date | str | None = None,
        replacement: str | None = None,
        **unknown: Never,
    ) -> None:
        deprecation_fields = {"deprecated": deprecated, "sunset": sunset, "replacement": replacement}
        self._init_fields(
            {"versions": versions, "required": required, "names": names, "rename": rename, **deprecation_fields},
            unknown,
        )

    @property
    def has_deprecation_fields(self) -> bool:
        return self.deprecated is not None or self.sunset is not None or self.replacement is not None

    @property
    def version_range(self) -> VersionRange | None:
        """The selectable versions. `None` for a policy with only deprecation fields, which hides no version."""
        if self.versions is None and (self.names or not self.has_deprecation_fields):
            return VersionRange.parse("*")
        return self.versions
