"""Run a server's samples, and compare their results with the lock."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import anyio

from mcp_client_compat._catalog.catalog import Catalog
from mcp_client_compat._catalog.locked_sample import LockedSample, match_samples
from mcp_client_compat._catalog.lockfile import LockedServer, Lockfile
from mcp_client_compat._catalog.routing import route_call
from mcp_client_compat._config.sample import Sample
from mcp_client_compat._config.settings import Settings, matches_any, validate_settings
from mcp_client_compat._diff.change import Change, make_change
from mcp_client_compat._exceptions import CompatError, ConfigError
from mcp_client_compat._protocol.annotations import RISKY_HINT_VALUES, get_effective_hints
from mcp_client_compat._protocol.errors import ConnectionLostError, RequestError
from mcp_client_compat._protocol.wire import TOOLS, Json
from mcp_client_compat._schema.result_shape import compute_digest, compute_result_digest, get_result_text, infer_shape
from mcp_client_compat._tooling.reporter import Reporter
from mcp_client_compat._tooling.runner import run_or_exit
from mcp_client_compat._tooling.servers import ServerTarget
from mcp_client_compat._tooling.snapshot import ServerSnapshot, to_command_settings
from mcp_client_compat._utils.text import escape_and_truncate, find_closest_match

# `--help` must not import these, or the SDK.
lazy from mcp_client_compat._frontends.connect import connect
lazy from mcp_client_compat._frontends.registry import MiddlewareRegistry
lazy from mcp_client_compat._middleware.middleware import Middleware
lazy from mcp_client_compat._schema.argument_validator import describe_invalid_arguments
lazy from mcp_client_compat._sdk.differences import SdkError, dump_model
lazy from mcp_client_compat._sdk.errors import convert_exception
lazy from mcp_client_compat._telemetry.emitter import EventEmitter
lazy from mcp_client_compat._upstream.endpoint import attach_stderr_handler


class SampleError(CompatError):
    """A sample has no successful result. The message is safe to log, but `server_text` may contain user data.

    `is_conclusive` is true if the target tool's schema or response caused the failure. It is false if the tool was not
    tested, for example after a timeout, a lost connection or a refusal to send the call.
    """

    def __init__(self, reason: str, server_text: str = "", *, is_conclusive: bool = False) -> None:
        super().__init__(reason)
        self.server_text = server_text
        self.is_conclusive = is_conclusive


@dataclass(frozen=True)
class SampleRun:
    """The outcome of one sample.

    Attributes:
        sample: The item of the `samples` setting.
        number: The sample's position in the setting, from 1.
        locked_record: What the lock recorded of the same call's result, if anything.
        target_tool: The tool that the call was routed to, if routing succeeded.
        actual_record: The record of this run's result, or `None` if `error` is set.
        error: Why the call was not sent, or did not succeed.
        has_expected_text: False if the sample has a `pattern` that the result's text does not contain.
    """

    sample: Sample
    number: int
    locked_record: LockedSample | None
    target_tool: str | None = None
    actual_record: LockedSample | None = None
    error: SampleError | None = None
    has_expected_text: bool = True

    @cached_property
    def changes(self) -> list[Change]:
        """The failure, or the differences from `locked_record` and the pattern, at the rules' default levels."""
        tool = self.sample.tool
        if self.actual_record is None:
            return [make_change(tool, "sample-failed", detail=f"{self.number} failed: {self.error}")]
        changes = self.locked_record.diff(self.actual_record) if self.locked_record else []
        if not self.has_expected_text:
            detail = f"does not contain the pattern of sample {self.number}"
            changes.append(make_change(tool, "output-value-changed", detail=detail))
        return changes

    def calls_tool_matching(self, patterns: Collection[str]) -> bool:
        """Return whether the sample's tool or its target matches one of the glob `patterns`."""
        return any(matches_any(name, patterns) for name in (self.sample.tool, self.target_tool) if name)


def run_samples(
    server: ServerTarget,
    lock_entry: LockedServer,
    timeout: float,
    reporter: Reporter,
    *,
    samples: Sequence[Sample] | None = None,
    accepted_tool_patterns: Collection[str] = (),
) -> list[SampleRun]:
    """Run the samples of `server` in order, through its adapters, on one new connection. Without samples, do nothing.

    Args:
        server: The server and its settings.
        lock_entry: The lock entry that the calls are routed by and compared with.
        timeout: Seconds for connecting, and for each sample that has no timeout of its own.
        reporter: Receives the progress.
        samples: The samples to run instead of those in the settings.
        accepted_tool_patterns: Globs of the tools that are being locked. Their samples are not compared with the
            lock, and are run even if an annotation hint (such as `destructiveHint`) has become riskier.

    Raises:
        ConfigError: The samples are at the top level of the settings, and the host file has several servers.
    """
    settings = validate_settings(to_command_settings(server.raw_settings))
    samples = settings.samples if samples is None else samples
    if not samples:
        return []
    if server.sibling_names and server.settings_file and server.settings_file.shared_values.get("samples"):
        raise ConfigError(
            f"{server.settings_file.path}: [[samples]] does not say which server to call; "
            f"write [[servers.NAME.samples]], such as [[servers.{server.settings_table_name}.samples]]"
        )
    locked_records = match_samples(
        ((sample.tool, compute_digest(sample.arguments)) for sample in samples), lock_entry.samples
    )
    pending = [SampleRun(sample, number, next(locked_records)) for number, sample in enumerate(samples, 1)]
    runner = _SampleRunner(settings, lock_entry, timeout, accepted_tool_patterns)
    with reporter.track_progress("Running samples", len(pending)) as on_progress:
        run_or_exit(lambda: runner.run_all(server, pending, on_progress))
    return runner.runs


def add_sample_records(
    server: ServerTarget, snapshot: ServerSnapshot, timeout: float, reporter: Reporter
) -> ServerSnapshot:
    """Run the samples of `server`, and return `snapshot` with their records, which `build_lock_entry` stores.

    Raises `SampleError` if a sample fails.
    """
    runs = run_samples(
        server, snapshot.build_lock_entry(snapshot.lock_entry), timeout, reporter, accepted_tool_patterns=["*"]
    )
    return replace(snapshot, sample_records=_get_records(snapshot.status.server, runs, reporter))


def collect_sample_records(
    server: ServerTarget,
    snapshot: ServerSnapshot,
    lock_entry: LockedServer,
    patterns: Collection[str],
    timeout: float,
    reporter: Reporter,
) -> list[LockedSample]:
    """Return the records of each tool that has a sample matching `patterns`. Raise `SampleError` if that one fails.

    The other samples run too, against `lock_entry`, because a sample can depend on those before it.
    """
    runs = run_samples(server, lock_entry, timeout, reporter, accepted_tool_patterns=patterns)
    accepted_runs = [run for run in runs if run.calls_tool_matching(patterns)]
    # The samples of a split tool reach several targets. Those whose target does not match keep their locked records.
    accepted_tools = {run.sample.tool for run in accepted_runs}
    kept_records = [
        run.locked_record
        for run in runs
        if run.locked_record and run.sample.tool in accepted_tools and not run.calls_tool_matching(patterns)
    ]
    return [*_get_records(snapshot.status.server, accepted_runs, reporter), *kept_records]


def _get_records(server_name: str, runs: Sequence[SampleRun], reporter: Reporter) -> list[LockedSample]:
    """Return the record of each of `runs`. Raise `SampleError` if one failed or does not match its pattern."""
    log_server_errors(server_name, runs, reporter)
    failures = [
        f"sample {run.number} ({run.sample.tool}) failed: {run.error or 'the result does not contain its pattern'}"
        for run in runs
        if run.error or not run.has_expected_text
    ]
    if failures:
        raise SampleError(f"{server_name}: {'; '.join(failures)}. The lock was not written.")
    return [run.actual_record for run in runs if run.actual_record]


def log_server_errors(server_name: str, runs: Sequence[SampleRun], reporter: Reporter) -> None:
    """Show the start of the server's error for each of `runs` that has one, on a terminal only."""
    for run in runs:
        if run.error and run.error.server_text:
            reporter.log_sensitive(escape_and_truncate(f"[{server_name}] sample {run.number}: {run.error.server_text}"))


@dataclass
class _SampleRunner:
    """Runs samples on one connection. The attributes are the arguments of `run_samples`."""

    settings: Settings
    lock_entry: LockedServer
    timeout: float
    accepted_tool_patterns: Collection[str]
    runs: list[SampleRun] = field(default_factory=list)

    async def run_all(self, server: ServerTarget, pending: list[SampleRun], on_progress: Callable[[], None]) -> None:
        """Append the outcome of each of `pending` to `runs`."""
        if isinstance(server.config, ConfigError):
            raise server.config
        # The records are omitted, so that the middleware does not also compare the results with them.
        lockfile = Lockfile({self.settings.name or "": self.lock_entry.model_copy(update={"samples": []})})
        registry = MiddlewareRegistry(self.settings, EventEmitter(self.settings, None, None), lockfile)
        endpoint = attach_stderr_handler(server.config.server, lambda line: None)  # A server may log its results.
        try:
            with anyio.fail_after(self.timeout) as connect_scope:
                async with connect(registry, endpoint, server.config.headers, {}) as client:
                    connect_scope.deadline = float("inf")  # Connected. Each sample has its own timeout.
                    (middleware,) = registry.list_middlewares()
                    for run in pending:
                        self.runs.append(await self._run_sample(client, middleware, run))
                        on_progress()
        except Exception as error:
            failure = SampleError("the connection failed", str(error) or type(error).__name__)
            self.runs += [replace(run, error=failure) for run in pending[len(self.runs) :]]

    async def _run_sample(self, client: Any, middleware: Middleware, run: SampleRun) -> SampleRun:
        """Return `run` with its outcome."""
        sample = run.sample
        timeout = sample.timeout or self.timeout
        try:
            with anyio.fail_after(timeout):
                # An earlier sample may have changed the listing, for example by logging in.
                definition = _route_sample(sample, await middleware.fetch_catalog(TOOLS))
                run = replace(run, target_tool=definition["name"])
                if run.calls_tool_matching(self.accepted_tool_patterns):
                    run = replace(run, locked_record=None)
                else:
                    self._reject_riskier_hints(run, definition)
                result = await _call_tool(client, sample)
        except TimeoutError:
            return replace(run, error=SampleError(f"no result within {timeout:g} seconds"))
        except SampleError as error:
            return replace(run, error=error)
        record = LockedSample(
            tool=sample.tool,
            argument_names=sorted(sample.arguments),
            arguments_digest=compute_digest(sample.arguments),
            hints=get_effective_hints(definition),
            shape=infer_shape(
                result, sample.arguments, definition, run.locked_record.shape if run.locked_record else None
            ),
            result_digest=compute_result_digest(result) if sample.match == "exact" else None,
        )
        has_expected_text = sample.pattern is None or sample.pattern.search(get_result_text(result)) is not None
        return replace(run, actual_record=record, has_expected_text=has_expected_text)

    def _reject_riskier_hints(self, run: SampleRun, definition: Json) -> None:
        """Raise `SampleError` if `definition`, the target of `run`, has a riskier hint than the lock recorded."""
        locked_definition = self.lock_entry.tools.get(run.sample.tool) or self.lock_entry.tools.get(definition["name"])
        if run.locked_record:
            locked_hints = run.locked_record.hints
        elif locked_definition:
            locked_hints = get_effective_hints(locked_definition)
        else:
            return
        riskier_hints = [
            f"{hint} is {str(value).lower()}"
            for hint, value in get_effective_hints(definition).items()
            if value == RISKY_HINT_VALUES[hint] and value != locked_hints.get(hint)
        ]
        if riskier_hints:
            raise SampleError(
                f"the sample was not run, because {definition['name']!r} is riskier than when it was locked "
                f"({', '.join(riskier_hints)}); `mcp-client-compat lock` accepts that"
            )


def _route_sample(sample: Sample, catalog: Catalog) -> Json:
    """Return the definition of the tool that `sample` reaches. Raise `SampleError` if the call must not be sent."""
    try:
        route, _ = route_call(catalog, {"name": sample.tool, "arguments": sample.arguments})
    except CompatError as error:
        raise SampleError(str(error)) from None
    if route.definition is None and route.name in catalog.definitions:  # A pinned version with no locked schema.
        return catalog.definitions[route.name].data
    if route.definition is None:
        closest = find_closest_match(sample.tool, catalog.definitions)
        suggestion = f" (did you mean {closest!r}?)" if closest else ""
        raise SampleError(f"the tool {sample.tool!r} is unknown: the server does not list it{suggestion}")
    if reason := describe_invalid_arguments(route.definition.input_schema, route.arguments):
        raise SampleError(f"the input schema of {route.name!r} rejects its arguments: {reason}", is_conclusive=True)
    return route.definition.data


async def _call_tool(client: Any, sample: Sample) -> Json:
    """Return the successful result of `sample`. Raise `SampleError` for any other outcome."""
    try:
        result = dump_model(await client.call_tool(sample.tool, sample.arguments))
    except CompatError as error:
        raise SampleError(str(error)) from None
    except SdkError as error:
        request_error = convert_exception(error)
        is_lost = isinstance(request_error, ConnectionLostError)
        reason = "the connection was lost" if is_lost else f"the request failed with error code {error.error.code}"
        # Each subclass of `RequestError` is a failure of the transport, the session or the authorization.
        raise SampleError(reason, str(error), is_conclusive=type(request_error) is RequestError) from None
    except (RuntimeError, ValueError) as error:  # The SDK's validation errors quote the result.
        reason = "the result is malformed, or does not match the tool's output schema"
        raise SampleError(reason, str(error), is_conclusive=True) from None
    if result.get("isError"):
        reason = "the tool returned an error, which is shown on a terminal only"
        raise SampleError(reason, get_result_text(result), is_conclusive=True)
    return result
