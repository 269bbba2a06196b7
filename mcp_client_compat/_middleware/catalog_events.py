"""Events that report what is new in a catalog."""

from mcp_client_compat._adapters.resolved_adapter import ResolvedAdapter
from mcp_client_compat._catalog.catalog import Catalog
from mcp_client_compat._catalog.families import VersionSelection
from mcp_client_compat._catalog.listing import Listing
from mcp_client_compat._telemetry.emitter import BoundEmitter

_MAX_MALFORMED_EVENTS = 100


def log_dropped_definitions(log: BoundEmitter, listing: Listing) -> None:
    """Emit `malformed` for the definitions that `listing` dropped, at most `_MAX_MALFORMED_EVENTS` times."""
    subject = listing.primitive_type.subject
    for name, reason in listing.dropped[:_MAX_MALFORMED_EVENTS]:
        log.emit("malformed", "warning", subject=subject, tool=name or None, dropped=subject, reason=reason)


def log_catalog_changes(log: BoundEmitter, catalog: Catalog, previous: Catalog | None) -> None:
    """Emit the schema errors, selections, adapters and notices in `catalog` that differ from `previous`."""
    previous_definitions = previous.definitions if previous else {}
    malformed_definitions = [
        definition
        for name, definition in catalog.definitions.items()
        if definition.output_schema_error
        and previous_definitions.get(name) is not definition
        and not catalog.is_outside_include(name)
    ]
    for definition in malformed_definitions[:_MAX_MALFORMED_EVENTS]:
        log.emit(
            "malformed",
            "warning",
            subject="tool",
            tool=definition.name,
            dropped="outputSchema",
            reason=definition.output_schema_error,
        )
    for name, family in catalog.families.items():
        if selection := catalog.selections.get(name):
            _log_selection(log, catalog, selection, previous.selections.get(name) if previous else None)
        elif len(family.members) > 1 and not (previous and previous.families.get(name) == family):
            # The server lists several versions, and no setting selects one.
            log.emit(
                "unconfigured", "info", family=name, offered=family.version_labels, setting=f"tools={{{name!r}: '*'}}"
            )
    _log_adapters(log, catalog, previous)
    previous_notices = previous.notices if previous else {}
    new_notices = [
        notice
        for key, notice in catalog.notices.items()
        if previous_notices.get(key) != notice and not (notice.tool and catalog.is_outside_include(notice.tool))
    ]
    log.emitter.emit_notices(log.server_label, new_notices, from_listing=True)


def log_adapter_once(log: BoundEmitter, key: str, adapter: ResolvedAdapter) -> None:
    """Emit `adapted` and add `adapter` to the usage file, once for each server and `key` of the `adapters` setting."""
    if log.is_first_occurrence(("adapted", key)):
        log.emit("adapted", "warning", adapter=key, tool=adapter.name, to=adapter.target)
        if log.emitter.usage_writer:
            target_tool = adapter.target if adapter.is_redirect else None
            log.emitter.usage_writer.record_adapter(log.server_label, key, target_tool)


def _log_adapters(log: BoundEmitter, catalog: Catalog, previous: Catalog | None) -> None:
    """Emit `adapted` once for each adapter in effect, and `hidden` for each newly blocked or excluded tool."""
    for name, adapter in sorted(catalog.resolved_adapters.items()):
        if catalog.is_outside_include(name):
            continue
        for case in adapter.routing_cases:
            for key in case.adapter_keys:
                log_adapter_once(log, key, case)
    for name, reason in catalog.blocked_reasons.items():
        was_logged = previous and previous.blocked_reasons.get(name) == reason
        if not (was_logged or catalog.is_outside_include(name)):
            log.emit("hidden", "warning", tool=name, version=None, reason=reason)
    for exclusion in catalog.moved_exclusions:
        # An exclusion with discriminators refuses only some argument values, so the tool stays listed.
        is_hidden = exclusion.tool in catalog.definitions and not exclusion.discriminators
        was_logged = previous and exclusion in previous.exclusions_by_tool.get(exclusion.tool, ())
        if is_hidden and not was_logged:
            log.emit("hidden", "warning", tool=exclusion.tool, version=None, reason=exclusion.describe())


def _log_selection(
    log: BoundEmitter, catalog: Catalog, selection: VersionSelection, previous: VersionSelection | None
) -> None:
    """Emit the events for one family's `selection`, where it differs from `previous`."""
    family = selection.family.name
    version = selection.selected
    if version is None:
        if selection != previous:
            offered = selection.family.version_labels
            supported = selection.supported.text
            log.emit("unavailable", "error", family=family, offered=offered, supported=supported, nearest=None)
        return
    if previous is None or (previous.selected, previous.unselected_names) != (version, selection.unselected_names):
        log.emit(
            "selected",
            "info",
            family=family,
            tool=version.name,
            version=version.label,
            hidden=selection.unselected_names,
        )
        if catalog.get_active_definition(version.name) is None:
            reason = f"the server lists only the newest schema, and no lock has the schema of version {version.pin}"
            log.emit("hidden", "warning", tool=version.name, version=version.label, reason=reason)
    is_upgrade_logged = previous and (previous.newer, previous.reason) == (selection.newer, selection.reason)
    if selection.newer and not is_upgrade_logged:
        log.emit("upgrade_available", "info", family=family, version=selection.newer.label, reason=selection.reason)
