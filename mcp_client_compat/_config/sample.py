"""The `samples` setting: calls whose results `lock` records and `check` compares."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, PlainValidator, ValidationError

from mcp_client_compat._config.validation import Seconds, SettingsModel, to_config_error, to_json_value
from mcp_client_compat._exceptions import ConfigError


def _compile_pattern(value: object) -> re.Pattern[str]:
    if not isinstance(value, str) or not value:
        raise ValueError("expected a regular expression, as a non-empty string")
    try:
        return re.compile(value)
    except (re.PatternError, OverflowError) as error:
        raise ValueError(f"not a valid regular expression: {error}") from None


class Sample(SettingsModel):
    """One call to a tool, as the agent would make it.

    Attributes:
        tool: The name that the agent calls, which an adapter may redirect.
        arguments: The arguments that the agent passes.
        match: `"shape"` compares the result's shape. `"exact"` also compares a digest of the whole result.
        pattern: A regular expression that the result's text must contain.
        timeout: Seconds to wait for the result. By default, the command's `--timeout`.
    """

    model_config = ConfigDict(str_strip_whitespace=False)

    tool: str = Field(min_length=1)
    arguments: Annotated[dict[str, Any], BeforeValidator(to_json_value)] = {}
    match: Literal["shape", "exact"] = "shape"
    pattern: Annotated[re.Pattern[str], PlainValidator(_compile_pattern)] | None = None
    timeout: Seconds | None = Field(None, gt=0)


def parse_samples(tables: object) -> tuple[Sample, ...]:
    """Validate the `samples` setting. Raise `ConfigError`, with the sample's number and key, if it is invalid."""
    if not isinstance(tables, list | tuple) or not all(isinstance(table, Mapping | Sample) for table in tables):
        raise ConfigError("expected a list of tables; in TOML, start each with [[samples]], in double brackets")
    samples = []
    for number, table in enumerate(tables, 1):
        try:
            samples.append(Sample.model_validate(table))
        except ValidationError as error:
            is_missing = error.errors()[0]["type"] == "missing"
            reason = "the key tool is required" if is_missing else to_config_error(error, Sample)
            raise ConfigError(f"sample {number}: {reason}") from None
    return tuple(samples)
