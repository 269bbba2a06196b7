"""OpenTelemetry client spans for the middleware's own requests, as in the semantic conventions for MCP."""

from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import propagate, trace

from mcp_client_compat._protocol.errors import ConnectionLostError, RequestError
from mcp_client_compat._protocol.handshake import Handshake
from mcp_client_compat._protocol.wire import Json, as_object

_tracer = trace.get_tracer("mcp_client_compat")


@contextmanager
def trace_request(method: str, params: Json, request_id: int, handshake: Handshake | None) -> Iterator[Json]:
    """Run the block in a span, and yield `params` with its trace context.

    If `params` already has a `traceparent`, the host has a span for this request, and none is created.
    """
    meta = dict(as_object(params.get("_meta")))
    if "traceparent" in meta:
        yield params
        return
    attributes = {"mcp.method.name": method, "jsonrpc.request.id": str(request_id)}
    if handshake and handshake.protocol_version:
        attributes["mcp.protocol.version"] = handshake.protocol_version
    with _tracer.start_as_current_span(
        f"MCP send {method}",
        kind=trace.SpanKind.CLIENT,
        attributes=attributes,
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        propagate.inject(meta)
        try:
            yield {**params, "_meta": meta} if meta else params
        except RequestError as error:
            span.set_attribute("error.type", str(error.code))
            if not isinstance(error, ConnectionLostError):  # Otherwise there was no response.
                span.set_attribute("rpc.response.status_code", str(error.code))
            span.set_status(trace.StatusCode.ERROR, str(error))
            raise
