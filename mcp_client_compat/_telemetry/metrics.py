"""OpenTelemetry instruments. They do nothing until the application installs a meter provider."""

import threading
from collections.abc import Iterable
from typing import Protocol
from weakref import WeakSet

from opentelemetry import metrics
from opentelemetry.metrics import CallbackOptions, Observation

from mcp_client_compat._deprecation.notice import Notice
from mcp_client_compat._utils.text import escape_and_truncate

_MAX_LABEL_SETS = 500
"""The maximum number of distinct label sets per instrument, because servers and models choose the label values.

A counter records any further label set as `other`.
"""
_MAX_LABEL_LENGTH = 128

_meter = metrics.get_meter("mcp_client_compat")


class _BoundedCounter:
    """A counter with at most `_MAX_LABEL_SETS` distinct label sets, plus one overflow set."""

    def __init__(self, name: str, unit: str, description: str, *label_names: str) -> None:
        self._counter = _meter.create_counter(f"mcp_client_compat.{name}", unit=unit, description=description)
        self._label_names = label_names
        self._attributes_by_values: dict[tuple[str, ...], dict[str, str]] = {}
        self._overflow_attributes = dict.fromkeys(label_names, "other")

    def add(self, *label_values: str) -> None:
        """Increment the counter for `label_values`, which has one item for each label."""
        attributes = self._attributes_by_values.get(label_values)
        if attributes is None and len(self._attributes_by_values) < _MAX_LABEL_SETS:
            attributes = self._attributes_by_values[label_values] = _build_attributes(self._label_names, label_values)
        self._counter.add(1, attributes or self._overflow_attributes)


def _build_attributes(label_names: Iterable[str], label_values: Iterable[str]) -> dict[str, str]:
    return {
        label: escape_and_truncate(value, _MAX_LABEL_LENGTH)
        for label, value in zip(label_names, label_values, strict=True)
    }


_NOTICE_LABELS = ("server", "tool", "subject", "parameter")

call_counter = _BoundedCounter("calls", "{call}", "Calls sent.", "server", "tool", "version")
sunset_call_counter = _BoundedCounter("sunset_calls", "{call}", "Uses of a deprecated contract.", *_NOTICE_LABELS)
listing_counter = _BoundedCounter(
    "listings", "{listing}", "Reads of the tool listing, by cache outcome.", "server", "outcome"
)


def get_notice_labels(server: str, notice: Notice) -> tuple[str, ...]:
    """Return the values of `_NOTICE_LABELS` for `notice`."""
    return server, notice.tool or "", notice.subject, notice.parameter or ""


class SunsetGaugeSource(Protocol):
    """A provider of observations for the `days_to_sunset` gauge."""

    def get_days_to_sunset(self) -> Iterable[tuple[tuple[str, ...], int]]: ...


_sunset_sources: WeakSet[SunsetGaugeSource] = WeakSet()
_sunset_sources_lock = threading.Lock()  # The exporter reads from its own thread.


def register_sunset_source(source: SunsetGaugeSource) -> None:
    """Include `source` in the `days_to_sunset` gauge until it is garbage-collected."""
    with _sunset_sources_lock:
        _sunset_sources.add(source)


def _collect_days_to_sunset(options: CallbackOptions) -> list[Observation]:
    with _sunset_sources_lock:
        sources = list(_sunset_sources)
    min_days_by_labels: dict[tuple[str, ...], int] = {}
    measurements = [(days, label_values) for source in sources for label_values, days in source.get_days_to_sunset()]
    for days, label_values in sorted(measurements):  # The cardinality limit drops the latest sunsets.
        if len(min_days_by_labels) < _MAX_LABEL_SETS:
            min_days_by_labels.setdefault(label_values, days)
    return [
        Observation(days, _build_attributes(_NOTICE_LABELS, label_values))
        for label_values, days in min_days_by_labels.items()
    ]


_meter.create_observable_gauge(
    "mcp_client_compat.days_to_sunset",
    [_collect_days_to_sunset],
    unit="{day}",  # With "d", Prometheus would add "_days" to the name.
    description="Days until a contract's sunset date; negative after it.",
)
