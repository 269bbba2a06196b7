"""The usage report as a self-contained HTML page with no scripts.

The page is built as an element tree, so the serializer escapes all text.
"""

from collections import Counter
from datetime import date, timedelta
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from mcp_client_compat._tooling.report import DeprecationUsage, UsageReport
from mcp_client_compat._utils.text import escape_and_truncate, format_count
from mcp_client_compat.cli.output import format_deprecated_item
from mcp_client_compat.cli.report_text import format_days_left, format_details, format_verdict

_CHART_DAYS = 42
_VERDICT_LABELS = {"in_use": "still in use", "not_observed": "not observed long enough", "quiet": "quiet"}


def render_page(report: UsageReport) -> str:
    """Return `report` as an HTML document."""
    contracts = report.deprecations
    today, weeks = report.today, report.weeks
    style = Element("style")
    style.text = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    head = _make_element(
        "head",
        _make_element("meta", charset="utf-8"),
        _make_element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        _make_element("title", "Deprecated MCP contracts"),
        style,
    )
    verdict_counts = Counter[str](contract.verdict for contract in contracts)
    quiet_definition = f"A contract is quiet after {7 * weeks} days with a connection and no call."
    body = _make_element(
        "main",
        _make_element("h1", "Deprecated MCP contracts"),
        _make_element("p", f"As of {today} (UTC). {quiet_definition}", class_="muted"),
        _make_element(
            "div",
            *(
                _make_element(
                    "div", _make_element("b", str(verdict_counts[key])), _make_element("span", label), class_=key
                )
                for key, label in _VERDICT_LABELS.items()
            ),
            class_="totals",
        ),
        *_render_timeline([contract for contract in contracts if contract.notice.sunset], today),
        _make_element("h2", "Contracts" if contracts else "Nothing is deprecated"),
        _render_cards(contracts, today, weeks),
        *([_make_element("h2", "Adapters"), _render_cards(report.adapters, today, weeks)] if report.adapters else []),
    )
    document = _make_element("html", head, _make_element("body", body), lang="en")
    return f"<!doctype html>\n{tostring(document, encoding='unicode', method='html')}\n"


def _make_element(name: str, /, *children: Element | str, **attributes: str) -> Element:
    """Create the element `name` with either text or element `children`. Pass the `class` attribute as `class_`."""
    element = Element(name, {key.removesuffix("_"): value for key, value in attributes.items()})
    element.text = "".join(escape_and_truncate(child, 500) for child in children if isinstance(child, str))
    element.extend([child for child in children if not isinstance(child, str)])
    return element


def _render_timeline(contracts: list[DeprecationUsage], today: date) -> list[Element]:
    """Render one bar for each of `contracts`, from `today` to its sunset date."""
    if not contracts:
        return []
    offsets = [contract.notice.days_left(today) or 0 for contract in contracts]
    min_offset = min(0, *offsets)
    max_offset = max(1, *offsets)

    def format_width(day_count: int) -> str:
        return f"{100 * day_count / (max_offset - min_offset):.1f}%"

    def format_offset(days_from_today: int) -> str:
        return format_width(days_from_today - min_offset)

    rows = [
        _make_element(
            "div",
            _make_element("code", format_deprecated_item(contract.notice)),
            _make_element("span", f"{contract.notice.sunset}, {format_days_left(days)}", class_="muted"),
            _make_element(
                "div",
                _make_element(
                    "i",
                    class_="span",
                    style=f"left:{format_offset(min(days, 0))};width:{format_width(abs(days))}",
                ),
                _make_element("i", class_="today", style=f"left:{format_offset(0)}", title="Today"),
                _make_element("i", class_="sunset", style=f"left:{format_offset(days)}"),
                class_="track",
            ),
            class_=f"row {contract.verdict}",
        )
        for contract, days in zip(contracts, offsets, strict=True)
    ]
    return [
        _make_element("h2", "Sunsets"),
        _make_element("section", *rows, _make_element("p", "The vertical line is today.", class_="muted")),
    ]


def _render_cards(contracts: list[DeprecationUsage], today: date, weeks: int) -> Element:
    return _make_element("div", *(_render_card(contract, today, weeks) for contract in contracts), class_="cards")


def _render_card(contract: DeprecationUsage, today: date, weeks: int) -> Element:
    notice = contract.notice
    details = {"Server": [contract.server], **format_details(contract, today, max_callers=5)}
    terms = [
        element
        for term, lines in details.items()
        for element in (_make_element("dt", term), _make_element("dd", *(_make_element("div", line) for line in lines)))
    ]
    heading = _make_element(
        "header",
        _make_element("h3", _make_element("code", format_deprecated_item(notice))),
        _make_element("span", format_verdict(contract, weeks), class_="verdict"),
    )
    return _make_element(
        "article",
        heading,
        _render_chart(contract, today, max(_CHART_DAYS, 7 * min(weeks, 12))),
        _make_element("dl", *terms),
        class_=contract.verdict,
    )


def _render_chart(contract: DeprecationUsage, today: date, day_count: int) -> Element:
    """Render a bar chart of the daily calls to `contract` over the `day_count` days that end with `today`."""
    days = [today - timedelta(days_ago) for days_ago in reversed(range(day_count))]
    max_calls = max(contract.daily.get(day, 0) for day in days)
    bars = [_render_bar(day, contract.daily.get(day), max_calls) for day in days]
    caption = f"Calls per day since {days[0]}, at most {max_calls:,}."
    if any(day not in contract.daily for day in days):
        caption += " Hatched: not connected."
    return _make_element(
        "figure",
        _make_element("div", *bars, class_="chart", role="img", title=caption),
        _make_element("figcaption", caption, class_="muted"),
    )


def _render_bar(day: date, calls: int | None, max_calls: int) -> Element:
    """Render the chart's bar for `day`. `calls` is `None` if no connection was open on that day."""
    if calls is None:
        return _make_element("i", class_="disconnected", title=f"{day}: not connected")
    if calls == 0:
        return _make_element("i", class_="no-calls", title=f"{day}: no calls")
    style = f"height:{100 * calls / max_calls:.0f}%"
    return _make_element("i", style=style, class_="calls", title=f"{day}: {format_count(calls, 'call')}")
