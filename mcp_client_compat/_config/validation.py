"""The base class of settings models, and the conversion of their validation errors."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic_core import to_jsonable_python

from mcp_client_compat._exceptions import ConfigError
from mcp_client_compat._protocol.wire import format_value
from mcp_client_compat._utils.text import format_suggestion


class FloatLiteral(str):
    """The source text of a float in a TOML file. `float` would turn the version 1.10 into 1.1."""


class SettingsModel(BaseModel):
    """A frozen model that rejects unknown fields."""

    # `defer_build` keeps the cost of building validators out of the package's import.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, str_strip_whitespace=True)

    def _init_fields(self, fields: Mapping[str, object], unknown: Mapping[str, object]) -> None:
        """Set the `fields` that are not `None`. Raise `ConfigError` if one is invalid or `unknown` is not empty."""
        try:
            BaseModel.__init__(self, **{key: value for key, value in fields.items() if value is not None}, **unknown)
        except ValidationError as error:
            raise to_config_error(error, type(self)) from None


def as_list(value: object) -> list[object]:
    """Return the items of `value`, or a one-item list if it is a scalar, a string or a mapping."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else [value]


def to_json_value(value: Any) -> Any:
    """Return a value from Python or TOML as JSON: dates become strings, and so do keys."""
    if isinstance(value, Mapping):
        return {format_value(to_json_value(key)): to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(to_json_value, value))
    return float(value) if isinstance(value, FloatLiteral) else to_jsonable_python(value)


def _reject_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number of seconds")
    return value


Seconds = Annotated[float, BeforeValidator(_reject_bool)]


def is_glob(key: str) -> bool:
    return "*" in key or "?" in key or "[" in key


def to_config_error(error: ValidationError, model: type[BaseModel]) -> ConfigError:
    """Return a `ConfigError` with the key and the value of the first failure in `error`, which `model` raised."""
    details = error.errors()[0]
    # pydantic's location also names a dict's key ("[key]") and the failed member of a union ("bool", "str").
    key = ".".join(str(part) for part in details["loc"] if part not in ("[key]", "bool", "str"))
    cause = details.get("ctx", {}).get("error", details["msg"])
    if not key:  # A model validator's error has no location.
        return ConfigError(str(cause))
    if isinstance(cause, ConfigError):  # A nested model's error lacks the outer key.
        return ConfigError(f"{key}: {cause}")
    if details["type"] == "extra_forbidden":
        cause = f"no such setting; {format_suggestion(key, model.model_fields)}"
    return ConfigError(f"{key} = {details['input']!r}: {cause}")
