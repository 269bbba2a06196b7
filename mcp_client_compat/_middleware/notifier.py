"""Delivery of `notifications/tools/list_changed` to the host."""

from contextlib import suppress
from typing import Any

import anyio
import anyio.lowlevel

from mcp_client_compat._catalog.catalog import Catalog
from mcp_client_compat._protocol.interfaces import ListChangedSink


class ListChangedNotifier:
    """Notify `sink` once of each change to the offered tools."""

    def __init__(self, sink: ListChangedSink) -> None:
        self._sink = sink
        self._loop: Any = anyio.lowlevel.current_token().native_token
        self._reselected = anyio.Event()
        self._delivered_catalog: Catalog | None = None  # The host's last listing. `None` once the host is notified.
        self._catalog_at_unsubscribe: Catalog | None = None
        self._expects_duplicate = False  # Whether the last notification may arrive again on an overlapping stream.

    def record_delivery(self, catalog: Catalog) -> None:
        """Record that the host has received the listing of `catalog`."""
        self._delivered_catalog = catalog
        self._expects_duplicate = False

    def on_notification(self, *, is_from_middleware_subscription: bool, has_overlapping_streams: bool) -> None:
        """Forward a notification from the middleware's subscription, unless the host has its own subscription.

        Any other notification reaches the host directly. If `has_overlapping_streams`, each change may arrive twice.
        """
        self._delivered_catalog = self._catalog_at_unsubscribe = None
        if is_from_middleware_subscription and not self._sink.has_subscribed:
            # Dropping a notification that is not a duplicate is harmless: the host has not listed since the previous
            # notification, so its next listing includes both changes.
            is_duplicate = has_overlapping_streams and self._expects_duplicate
            self._expects_duplicate = has_overlapping_streams and not is_duplicate
            if not is_duplicate:
                self._sink.notify()

    def on_notification_gap(self) -> None:
        """Notify a host that holds a listing, because a notification may have been missed."""
        if self._delivered_catalog is not None:
            self._notify_host()

    def on_unsubscribed(self, catalog: Catalog | None) -> None:
        """Remember the current `catalog`, so that `on_fetched` can detect a change that was not notified."""
        self._catalog_at_unsubscribe = self._catalog_at_unsubscribe or catalog

    def on_fetched(self, catalog: Catalog) -> None:
        """Notify the host if the tools changed while the subscription was stopped."""
        previous = self._catalog_at_unsubscribe
        self._catalog_at_unsubscribe = None
        if previous and previous.definitions != catalog.definitions:
            self._notify_host()

    def on_fetched_for_call(self, catalog: Catalog) -> None:
        """Notify the host if `catalog`, which was fetched to route a call, differs from the host's last listing."""
        if self._delivered_catalog and self._delivered_catalog.definitions != catalog.definitions:
            self._notify_host()

    def _notify_host(self) -> None:
        self._delivered_catalog = self._catalog_at_unsubscribe = None
        self._sink.notify()

    def on_reselected(self) -> None:
        """Schedule a notification from any thread."""
        # `anyio.from_thread` would deadlock if the event loop is waiting for this thread.
        call_soon = getattr(self._loop, "call_soon_threadsafe", None) or self._loop.run_sync_soon  # asyncio or trio.
        with suppress(RuntimeError):  # The loop has just closed.
            call_soon(lambda: self._reselected.set())  # Read the attribute in the loop, which replaces the event.

    async def notify_reselections(self) -> None:
        """Send the notifications that `on_reselected` schedules.

        This runs as a task because notifying the host may start a task, which anyio forbids in a loop callback.
        """
        while True:  # Cancelled when the middleware closes.
            await self._reselected.wait()
            self._reselected = anyio.Event()
            self._notify_host()
