"""A client for an OpenAI-compatible chat endpoint, with a disk cache so that no request is sent twice."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

import anyio
lazy import openai  # An optional dependency.

from mcp_client_compat._exceptions import CompatError, ConfigError
from mcp_client_compat._protocol.tool_names import to_model_tool_name
from mcp_client_compat._protocol.wire import Json, as_array, as_object, as_text
from mcp_client_compat._tooling.evaluation import ToolCall
from mcp_client_compat._tooling.reporter import Reporter
from mcp_client_compat._tooling.runner import run_or_exit
from mcp_client_compat._utils.files import read_json, write_atomically
from mcp_client_compat._utils.redaction import redact_secrets
from mcp_client_compat._utils.text import format_count

API_KEY_VARIABLE = "MCP_CLIENT_COMPAT_API_KEY"
_ALLOWED_HEADERS = {"host", "accept", "accept-encoding", "connection", "content-length", "content-type", "user-agent"}
_MAX_RETRIES = 3
_TIMEOUT_SECONDS = 300
_MAX_FAILED_REQUESTS = 3


class ModelRequestError(CompatError):
    """At least one request to the model received no usable response."""


@dataclass(frozen=True)
class ModelRequest:
    """A user prompt, and the MCP tool definitions that are sent with it."""

    prompt: str
    tools: Sequence[Json]


@dataclass(frozen=True)
class ModelClient:
    """Requests tool calls from `model`, with at most `concurrency` requests in flight."""

    model: str
    base_url: str
    temperature: float | None
    concurrency: int
    cache_directory: Path
    """Contains one file per response, named by the hash of its request."""

    def fetch_tool_calls(self, requests: Sequence[ModelRequest], reporter: Reporter) -> list[list[ToolCall]]:
        """Return the model's tool calls for each of `requests`, from the cache where possible.

        Raises `ModelRequestError` if a request fails. The responses received until then remain cached.
        """
        paths = [self._get_cache_path(request) for request in requests]
        uncached = {path: request for path, request in zip(paths, requests, strict=True) if not path.exists()}
        cached_count = len(set(paths)) - len(uncached)
        reporter.log(f"Making {format_count(len(uncached), 'request')}; {cached_count:,} more are cached.")
        if uncached:
            self._fetch_responses(uncached, reporter)
        return [_read_tool_calls(path, request) for path, request in zip(paths, requests, strict=True)]

    def _build_request_body(self, request: ModelRequest) -> Json:
        functions = (
            {
                "name": to_model_tool_name(tool["name"]),
                "description": as_text(tool.get("description")),
                "parameters": tool["inputSchema"],
            }
            for tool in request.tools
        )
        body = {
            "model": self.model,
            "messages": [{"role": "user", "content": request.prompt}],
            "tools": [{"type": "function", "function": function} for function in functions] or None,
            "temperature": self.temperature,
        }
        return {key: value for key, value in body.items() if value is not None}

    def _get_cache_path(self, request: ModelRequest) -> Path:
        cache_key = json.dumps([self.base_url, self._build_request_body(request)])
        return self.cache_directory / f"{hashlib.sha256(cache_key.encode()).hexdigest()}.json"

    def _fetch_responses(self, requests_by_path: Mapping[Path, ModelRequest], reporter: Reporter) -> None:
        """Send each request and write its response to its cache path. Stop after `_MAX_FAILED_REQUESTS` errors."""
        api_key = os.environ.get(API_KEY_VARIABLE, "").strip()
        client = self._create_client(api_key)
        if not self.cache_directory.exists():
            self.cache_directory.mkdir(parents=True)
            (self.cache_directory / ".gitignore").write_text("*\n")
        pending_requests = iter(requests_by_path.items())  # Shared by all workers.
        error_messages: list[str] = []

        async def run_worker(advance_progress: Callable[[], None]) -> None:
            for path, request in pending_requests:
                if len(error_messages) >= _MAX_FAILED_REQUESTS:
                    return
                try:
                    body = self._build_request_body(request)
                    response = await client.post("/chat/completions", body=body, cast_to=object)
                    write_atomically(path, json.dumps(_extract_tool_calls(response)).encode(), "cached response")
                except Exception as error:
                    error_messages.append(redact_secrets(str(error), self.base_url, [api_key]))
                advance_progress()

        async def run_workers() -> None:
            with reporter.track_progress("Requesting", len(requests_by_path)) as advance_progress:
                async with client, anyio.create_task_group() as task_group:
                    for _ in range(self.concurrency):
                        task_group.start_soon(run_worker, advance_progress)

        run_or_exit(run_workers)
        if error_messages:
            missing_count = sum(not path.exists() for path in requests_by_path)
            raise ModelRequestError(
                f"{format_count(missing_count, 'request')} received no response. Run the command again to retry only "
                f"those. The first error: {error_messages[0]}"
            )

    def _create_client(self, api_key: str) -> Any:
        try:
            client_class = openai.AsyncOpenAI
        except ImportError:
            raise ConfigError("eval needs the openai package; install this package with its extra, [eval]") from None
        if not (api_key.isascii() and api_key.isprintable()):
            raise ConfigError(f"{API_KEY_VARIABLE} has a character that cannot be sent in a header")

        async def filter_headers(request: Any) -> None:
            # The library adds headers from the `OPENAI_*` variables, and those credentials must not reach `base_url`.
            for name in set(request.headers) - _ALLOWED_HEADERS:
                del request.headers[name]
            if api_key:
                request.headers["authorization"] = f"Bearer {api_key}"

        event_hooks: Json = {"request": [filter_headers], "response": [_apply_error_status]}
        http_client = openai.DefaultAsyncHttpxClient(event_hooks=event_hooks, follow_redirects=False)
        return client_class(
            base_url=self.base_url,
            api_key="unused",
            max_retries=_MAX_RETRIES,
            timeout=_TIMEOUT_SECONDS,
            http_client=http_client,
        )


async def _apply_error_status(response: Any) -> None:
    """If a 200 `response` has an error in its body, set that error's status, so that the library's retries apply."""
    if response.status_code != HTTPStatus.OK:
        return
    try:
        body = as_object(json.loads(await response.aread()))
    except ValueError:
        return
    errors = (as_object(item).get("error") for item in (body, *as_array(body.get("choices"))))
    if error := next(filter(None, errors), None):
        code = as_object(error).get("code")
        response.status_code = code if code in range(400, 600) else HTTPStatus.BAD_GATEWAY.value


def _extract_tool_calls(response: object) -> list[Json]:
    """Return the `function` object of each tool call. Raises `ValueError` if `response` is invalid or truncated."""
    choices = as_array(as_object(response).get("choices"))
    choice = as_object(choices[0] if choices else None)
    if not isinstance(choice.get("message"), dict):
        raise ValueError("the response is not a chat completion")
    if choice.get("finish_reason") in ("length", "content_filter", "error"):
        raise ValueError(f"the response is incomplete (finish_reason is {choice['finish_reason']})")
    return [as_object(as_object(call).get("function")) for call in as_array(choice["message"].get("tool_calls"))]


def _read_tool_calls(path: Path, request: ModelRequest) -> list[ToolCall]:
    """Return the calls in the cached response at `path`, with the tool names of `request`."""
    original_names = {to_model_tool_name(tool["name"]): tool["name"] for tool in request.tools}
    calls = map(_parse_tool_call, as_array(read_json(path, "cached response")))
    return [call._replace(tool=original_names.get(call.tool, call.tool)) for call in calls]


def _parse_tool_call(function: object) -> ToolCall:
    fields = as_object(function)
    raw_arguments = fields.get("arguments") or {}
    try:
        arguments = json.loads(raw_arguments) if isinstance(raw_arguments, str) else raw_arguments
    except ValueError, RecursionError:
        arguments = None
    return ToolCall(as_text(fields.get("name")), arguments if isinstance(arguments, dict) else None)
