"""List the releases of a package by running npm or uv, so that their configuration and credentials apply."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

lazy import semver
lazy from packaging.version import Version

from mcp_client_compat._exceptions import CompatError
from mcp_client_compat._protocol.wire import Json, as_array, as_object
from mcp_client_compat._tooling.releases.launch_command import LaunchCommand, UnsupportedCommand
from mcp_client_compat._utils.text import format_count

_MAX_ERROR_LINES = 6
_UV_NO_SOLUTION_STATUS = 1
_INSTALLER_VARIABLES = re.compile(
    r"npm_config_.*|uv_(?!publish_).*|(https?|all|no)_proxy|ssl_(cert_file|cert_dir|client_cert)|node_extra_ca_certs"
    r"|netrc|xdg_(config|cache|data)_(home|dirs)",
    re.IGNORECASE,
)


class RegistryError(CompatError):
    """The releases of a package could not be listed."""


@dataclass(frozen=True)
class _Release:
    version: semver.Version | Version
    """Parsed, so that no other text from a registry can reach a command line."""
    published_at: datetime | None


@dataclass
class NewerReleases:
    """The stable releases above a pin that are neither yanked nor deprecated, each list in ascending order."""

    eligible: list[str] = field(default_factory=list)
    too_recent: list[str] = field(default_factory=list)
    undated: list[str] = field(default_factory=list)
    """The releases whose minimum age cannot be verified, because the registry has no publish time."""

    def describe_skipped(self) -> Iterator[str]:
        """Yield a clause for `too_recent` and one for `undated`, unless that list is empty."""
        for versions, reason in (
            (self.too_recent, "younger than --min-age"),
            (self.undated, "with no publish time in the registry, which only --min-age 0 allows"),
        ):
            if versions:
                yield f"skipped {format_count(len(versions), 'release')} (up to {versions[-1]}) {reason}"


def get_installer_variables() -> dict[str, str]:
    """Return the environment variables of this process that configure npm and uv.

    They are passed to each release that is started, so that it is installed from the same registry that listed it.
    """
    return {name: value for name, value in os.environ.items() if _INSTALLER_VARIABLES.fullmatch(name)}


def find_newer_releases(
    command: LaunchCommand, environment: Mapping[str, str], cwd: str | Path | None, min_age: timedelta, timeout: float
) -> NewerReleases:
    """Return the releases newer than the version that `command` pins. Without a pin, stop at the newest eligible.

    Args:
        command: The server's command, which names the package and can select a registry.
        environment: The server's variables, which override those of this process.
        cwd: The server's working directory, in which npm looks for a project's `.npmrc`.
        min_age: The time that must have passed since an eligible release was published.
        timeout: The timeout of each query, in seconds.

    Raises:
        RegistryError: The package manager is missing or failed.
        UnsupportedCommand: The pin is invalid, or the command runs a locally installed package.
    """
    is_npm = command.ecosystem == "npm"
    try:
        pin = command.version and (semver.Version.parse(command.version) if is_npm else Version(command.version))
    except ValueError:
        raise UnsupportedCommand(f"{command.version} is not a valid version") from None
    if is_npm and command.version is None:
        _reject_local_install(command.package, Path(cwd or ".").absolute())
    releases = NewerReleases()
    with TemporaryDirectory() as temporary_directory:
        client = _RegistryClient(command, os.environ | dict(environment), cwd, timeout, temporary_directory)
        for release in client.iter_npm_releases() if is_npm else client.iter_python_releases():
            if pin and release.version <= pin:  # type: ignore[operator]  # Both are from the same ecosystem.
                break
            if not pin and releases.eligible:
                break
            if min_age and release.published_at is None:
                releases.undated.insert(0, str(release.version))
            elif min_age and release.published_at and datetime.now(UTC) - release.published_at < min_age:
                releases.too_recent.insert(0, str(release.version))
            else:
                releases.eligible.insert(0, str(release.version))
    return releases


def _reject_local_install(name: str, directory: Path) -> None:
    """Raise `UnsupportedCommand` if `name` is installed in a `node_modules` at or above `directory`.

    Without a version, npx runs that installation. The registry's package of the same name may be unrelated to it.
    """
    for parent in (directory, *directory.parents):
        if any(os.path.lexists(parent / "node_modules" / path) for path in (name, f".bin/{name}")):
            raise UnsupportedCommand(f"npx runs the package that is installed in {parent / 'node_modules'}")


@dataclass(frozen=True, repr=False)  # No repr: `environment` holds secrets.
class _RegistryClient:
    command: LaunchCommand
    environment: Mapping[str, str]
    cwd: str | Path | None
    timeout: float
    temporary_directory: str

    def iter_npm_releases(self) -> Iterator[_Release]:
        """Yield the stable releases that are not deprecated, newest first."""
        package = as_object(next(iter(self._run_npm_view(self.command.package, "versions", "time")), None))
        if "versions" not in package:
            raise self._make_error("npm printed no versions")
        versions = {
            text: version
            for text in as_array(package["versions"])
            if isinstance(text, str)
            and semver.Version.is_valid(text)
            and not (version := semver.Version.parse(text)).prerelease
        }
        # `x` is the range of all stable versions.
        for manifest in self._run_npm_view(f"{self.command.package}@x", "version", "deprecated") if versions else ():
            if manifest.get("deprecated"):
                versions.pop(manifest.get("version", ""), None)
        for text in sorted(versions, key=versions.__getitem__, reverse=True):
            yield _Release(versions[text], _parse_time(as_object(package.get("time")).get(text)))

    def _run_npm_view(self, specifier: str, *fields: str) -> list[Json]:
        """Return `fields` of each release that matches `specifier`."""
        process = self._run_program(
            "npm",
            *("view", specifier, "name", *fields),  # With `name`, npm never collapses an object to its only value.
            *("--json", "--loglevel=error", "--no-update-notifier", "--fetch-retry-maxtimeout=2000"),
            "--fetch-retry-mintimeout=500",
            f"--cache={self.temporary_directory}",  # npm would answer from its cache if the registry is unreachable.
        )
        if process.returncode:
            raise self._make_error(process.stderr)
        try:
            output = json.loads(process.stdout or "[]")
        except ValueError:
            raise self._make_error("npm did not print JSON") from None
        return [as_object(item) for item in (output if isinstance(output, list) else [output])]

    def iter_python_releases(self) -> Iterator[_Release]:
        """Yield the stable releases that are not yanked, newest first.

        uv has no command that lists versions, so each step resolves the newest release below the previous one.
        """
        release = self._resolve_release(None)
        while release:
            version = Version(str(release.version))
            if not version.is_prerelease:
                yield release
            release = self._resolve_release(version)
            if release and Version(str(release.version)) >= version:  # An override ignores the upper bound.
                return

    def _resolve_release(self, upper_bound: Version | None) -> _Release | None:
        """Return the newest release below `upper_bound`. It is neither downloaded nor built."""
        package = self.command.package
        sets_python = "UV_PYTHON" in self.environment or any(
            argument.partition("=")[0] in ("-p", "--python") for argument in self.command.registry_arguments
        )
        process = self._run_program(
            "uv",
            *("pip", "compile", "-", "--quiet", "--no-deps", "--universal", "--format=pylock.toml", "--color=never"),
            *("--resolution=highest", "--prerelease=if-necessary"),
            f"--project={self.temporary_directory}",  # As uvx does, ignore the configuration of the current project.
            *([] if sets_python else [f"--python={sys.executable}"]),
            *([] if upper_bound else [f"--refresh-package={package}"]),
            stdin=f"{package}<{upper_bound.public}" if upper_bound else package,
        )
        if upper_bound and process.returncode == _UV_NO_SOLUTION_STATUS:
            return None
        if process.returncode:
            raise self._make_error(process.stderr)
        try:
            (resolved_package,) = tomllib.loads(process.stdout)["packages"]
            version = Version(resolved_package["version"])
        except ValueError, KeyError:
            raise self._make_error("uv did not resolve the package to one release") from None
        files = [*resolved_package.get("wheels", ()), *filter(None, [resolved_package.get("sdist")])]
        # A file can be added to an old release, so the newest file determines the age.
        return _Release(version, max(filter(None, (file.get("upload-time") for file in files)), default=None))

    def _run_program(self, program: str, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        """Run the `program` that is installed beside the server's executable, or else the one on the `PATH`."""
        directories = [os.path.dirname(self.command.arguments[0]), self.environment.get("PATH")]  # noqa: PTH120
        executable = shutil.which(program, path=os.pathsep.join(filter(None, directories)))
        if executable is None:
            raise self._make_error(f"{program} is not on the PATH")
        try:
            return subprocess.run(
                [executable, *arguments, *self.command.registry_arguments],
                input=stdin,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                env=self.environment,
                cwd=self.cwd,
                timeout=self.timeout,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise self._make_error(f"no response within {self.timeout:g} seconds") from None
        except OSError as error:
            raise self._make_error(f"{error.filename}: {error.strerror}") from None

    def _make_error(self, diagnostics: str) -> RegistryError:
        summary = " ".join(" ".join(diagnostics.splitlines()[:_MAX_ERROR_LINES]).replace("npm error", "").split())
        return RegistryError(f"cannot list the releases of {self.command.package}: {summary}")


def _parse_time(value: object) -> datetime | None:
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(str(value)).astimezone(UTC)
    return None
