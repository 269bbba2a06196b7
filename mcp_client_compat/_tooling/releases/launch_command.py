"""Locate the package and its version in an `npx` or `uvx` command line."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Literal

from mcp_client_compat._config.host_file import ServerConfig
from mcp_client_compat._exceptions import CompatError

type Ecosystem = Literal["npm", "python"]


class UnsupportedCommand(CompatError):
    """The command does not run a package from a registry. The message quotes no value, which could be a secret."""


@dataclass(frozen=True)
class _RunnerSyntax:
    """The command-line syntax of a package runner, such as npx."""

    ecosystem: Ecosystem
    flag_pattern: str
    """A pattern for the options without a value."""
    registry_option_pattern: str
    """A pattern for the options that also apply to a registry query. It can overlap with `flag_pattern`."""
    value_option_pattern: str
    """A pattern for the other options with a value."""
    package_options: tuple[str, ...]
    """The options whose value is the package, in which case the first positional argument is an executable."""
    package_pattern: str
    """A pattern for a package argument. The group `specifier` is empty, or contains `version` if that is exact."""
    version_separator: str
    """The text between a package's name and an exact version."""


_NPX = _RunnerSyntax(
    "npm",
    flag_pattern=r"-[yqsdf]|--(yes|quiet|silent|verbose|force|offline|prefer-(on|off)line|ignore-(scripts|existing)"
    r"|legacy-peer-deps|strict-ssl|no-[\w-]+)",
    registry_option_pattern=r"--((@[\w.-]+:)?registry|//.+|(user|global)config|prefix|(https-|no)?proxy|ca(file)?"
    r"|(no-)?strict-ssl)",
    value_option_pattern=r"-[cw]|--(call|cache|loglevel|node-options|workspace|before|min-release-age)",
    package_options=("-p", "--package"),
    package_pattern=r"(?P<name>(@\w[\w.-]*/)?\w[\w.-]*)"
    r"(@(?P<specifier>[=v]*(?P<version>\d+\.\d+\.\d+(-[\w.-]+)?(\+[\w.-]+)?)|[\w.^~<>=|* -]*))?",
    version_separator="@",
)
_UVX = _RunnerSyntax(
    "python",
    flag_pattern=r"-[qvUn]+|--(quiet|verbose|isolated|upgrade|reinstall|refresh|offline|lfs|preview|compile-bytecode"
    r"|managed-python|native-tls|system-certs|require-build-hashes|no-(?!.*-package$)[\w-]+)",
    registry_option_pattern=r"-[ifp]|--((default-|no-)?index|(extra-)?index-url|index-strategy|find-links|keyring-provider"
    r"|exclude-newer(-package)?|(allow-insecure|trusted)-host|native-tls|system-certs|tls-ca-store|config-file"
    r"|no-config|directory|python)",
    value_option_pattern=r"-[wcbPC]|--(with(-editable|-requirements)?|(build-)?constraints?|overrides?|env-file|project"
    r"|python-(platform|preference)|torch-backend|resolution|prerelease|fork-strategy|link-mode|cache-dir|color"
    r"|config-settings?|preview-features?|upgrade-group|[\w-]+-package)",
    package_options=("--from",),
    package_pattern=r"(?P<name>\w[\w.-]*)(\[[\w., -]*\])? *(@(?=\d|latest$)|(?=[<>=!~]|$))"
    r"(?P<specifier>(={2,3} *)?v?(?P<version>\d[\w.!+-]*)|latest|[<>=!~][\w.,<>=!~* -]+)?",
    version_separator="==",
)
_SYNTAX_BY_PREFIX: Mapping[tuple[str, ...], _RunnerSyntax] = frozendict(
    {("npx",): _NPX, ("npm", "exec"): _NPX, ("npm", "x"): _NPX, ("uvx",): _UVX, ("uv", "tool", "run"): _UVX}
)
# These packages only start a server, as in `npx tsx server.ts` and `uvx fastmcp run server.py`.
_LAUNCHER_PACKAGES = re.compile(r"node|bun|deno|tsx|(ts|vite)-node|jiti|python[\d.]*|uv|(fast)?mcp|mcp-client-compat")
_ARCHIVE_SUFFIXES = (".tgz", ".tar.gz", ".tar", ".whl", ".zip")


@dataclass(frozen=True, repr=False)  # No repr: `arguments` can hold secrets.
class LaunchCommand:
    """A command line that runs a package from a registry."""

    arguments: tuple[str, ...]
    """The executable and its arguments, without a `cmd /c` prefix."""
    ecosystem: Ecosystem
    package: str
    version: str | None
    """`None` for a range, a tag or no specifier."""
    registry_arguments: tuple[str, ...]
    """The options that select a registry or its credentials."""
    package_index: int
    """The index of the item of `arguments` that names the package."""
    version_span: tuple[int, int]
    """The slice of that item that a new version replaces. It is empty if the item has no specifier."""
    version_prefix: str
    """The separator to insert before a new version, if the text before `version_span` lacks one."""

    def with_version(self, version: str) -> list[str]:
        """Return `arguments` with the package pinned to `version`."""
        arguments = list(self.arguments)
        argument, (start, end) = arguments[self.package_index], self.version_span
        arguments[self.package_index] = argument[:start] + self.version_prefix + version + argument[end:]
        return arguments


@dataclass(frozen=True)
class _ArgumentValue:
    """An option's value or a positional argument, which starts at `offset` in the argument at `index`."""

    text: str
    index: int
    offset: int = 0


def parse_server_config(config: ServerConfig) -> LaunchCommand:
    """Parse the command line of `config`. Raise `UnsupportedCommand` with the reason if that is not possible."""
    if isinstance(config.server, str):
        raise UnsupportedCommand("the server is a URL")
    arguments = _remove_cmd_prefix([config.server.command, *config.server.args])
    words = (_get_program_name(arguments[0]), *arguments[1:])
    prefix = next((prefix for prefix in _SYNTAX_BY_PREFIX if words[: len(prefix)] == prefix), None)
    if prefix is None:
        if words[0] in ("docker", "podman"):
            raise UnsupportedCommand("the server is a container")
        if re.match(r"(npx|uvx) ", arguments[0]):
            raise UnsupportedCommand('"command" contains arguments; move them to "args"')
        raise UnsupportedCommand("the command is a local program or script, and not npx or uvx")
    syntax = _SYNTAX_BY_PREFIX[prefix]

    # The package is the value of an option such as `--from`, or else the first positional argument.
    packages, registry_arguments, positional_index = _parse_options(syntax, arguments, len(prefix))
    positionals = arguments[positional_index:]
    if not packages and not positionals:
        raise UnsupportedCommand("the command names no package")
    value, match = _select_package(syntax, packages or [_ArgumentValue(positionals[0], positional_index)], positionals)
    if _LAUNCHER_PACKAGES.fullmatch(match["name"]):
        raise UnsupportedCommand(f"{match['name']} runs a local script or another program, and is not the server")

    # Locate the text that a new version replaces: an exact version, a range or tag, or nothing after the name.
    start, end = match.span("version" if match["version"] else "specifier")
    if start < 0:
        start = end = len(value.text)
    has_separator = match["version"] or value.text[:start].endswith("@")
    return LaunchCommand(
        tuple(arguments),
        syntax.ecosystem,
        match["name"],
        match["version"],
        tuple(registry_arguments),
        value.index,
        (value.offset + start, value.offset + end),
        "" if has_separator else syntax.version_separator,
    )


def _get_program_name(executable: str) -> str:
    return re.sub(r"\.(exe|cmd)$", "", PureWindowsPath(executable).name.lower())


def _remove_cmd_prefix(command_line: Sequence[str]) -> list[str]:
    """Return the command that `cmd /c` would run, so that it can be started without a shell."""
    arguments = list(command_line)
    if _get_program_name(arguments[0]) != "cmd":
        return arguments
    del arguments[0]
    while arguments and re.fullmatch(r"/[cdkqs]", arguments[0], re.IGNORECASE):
        del arguments[0]
    if not "".join(arguments).strip() or any(re.search(r'[&|<>"]|%\w+%', argument) for argument in arguments):
        raise UnsupportedCommand("the command depends on the shell syntax of cmd")
    return arguments[0].split() if len(arguments) == 1 else arguments


def _parse_options(
    syntax: _RunnerSyntax, arguments: Sequence[str], index: int
) -> tuple[list[_ArgumentValue], list[str], int]:
    """Parse the options in `arguments`, starting at `index`.

    Return the values of the package options (such as `--from`), the arguments that also apply to a registry query, and
    the index of the first positional argument.
    """
    packages: list[_ArgumentValue] = []
    registry_arguments: list[str] = []
    while index < len(arguments) and arguments[index].startswith("-"):
        name, equals_sign, inline_value = arguments[index].partition("=")
        if name == "--":
            return packages, registry_arguments, index + 1
        if name in ("--no", "--no-install"):
            raise UnsupportedCommand(f"with {name}, npx runs an installed package")
        is_registry_option = re.fullmatch(syntax.registry_option_pattern, name)
        argument_count = 1 if equals_sign or re.fullmatch(syntax.flag_pattern, name) else 2
        is_known = (
            is_registry_option or name in syntax.package_options or re.fullmatch(syntax.value_option_pattern, name)
        )
        # An unknown option may or may not take the next argument as its value, so the package cannot be located.
        if argument_count == 2 and not (is_known and index + 1 < len(arguments)):
            raise UnsupportedCommand("an option before the package is not known; write it as --NAME=VALUE")
        if name in syntax.package_options:
            packages.append(
                _ArgumentValue(inline_value, index, len(name) + 1)
                if equals_sign
                else _ArgumentValue(arguments[index + 1], index + 1)
            )
        elif is_registry_option:
            registry_arguments += arguments[index : index + argument_count]
        index += argument_count
    return packages, registry_arguments, index


def _select_package(
    syntax: _RunnerSyntax, values: Sequence[_ArgumentValue], positionals: Sequence[str]
) -> tuple[_ArgumentValue, re.Match[str]]:
    """Return the item of `values` that is the server's package, and its match of `syntax.package_pattern`."""
    matches = [
        (value, match)
        for value in values
        if (match := re.fullmatch(syntax.package_pattern, value.text, re.ASCII))
        and not value.text.endswith(_ARCHIVE_SUFFIXES)
    ]
    if not matches:
        raise UnsupportedCommand("the package is a URL, a repository, a path or an alias, and not a registry name")
    if len(values) > 1:
        matches = [(value, match) for value, match in matches if match["name"].rpartition("/")[2] in positionals[:1]]
        if len(matches) != 1:
            raise UnsupportedCommand("the command has several packages, and none has the name of its executable")
    return matches[0]
