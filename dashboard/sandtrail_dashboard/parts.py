"""Small pieces that several pages draw."""

import contextlib
import datetime
import posixpath
import re
import time
import zoneinfo
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Final

import streamlit as st

from sandtrail import Event, Finding, SandboxRecord
from sandtrail.model.text import count, shorten
from sandtrail.model.views import PAGE_ROWS, HostRow, Page
from sandtrail.summary.event_lines import event_details
from sandtrail.summary.network import endpoint
from sandtrail.summary.render import traffic
from sandtrail_dashboard.location import get, here, rewrite, url
from sandtrail_dashboard.markup import Content, Node, lines, tag

ICON: Final = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16"><path stroke="#3b82e0" '
    'stroke-width="3" stroke-linecap="round" d="M2 3h6M5 8h6M8 13h6"/></svg>'
)
MAX_CELL_CHARS: Final = 600
_END_CHARS: Final = 16
_MAIN_EMS: Final = 15  # the least that a table's `auto` column gets
_STACKING_EMS: Final = 35  # as in style.css
LINKS: Final = {
    "launched": ("good", "descends from a command that Sandtrail started for this call"),
    "matched": ("low", "its command was matched to the one that the call asked for"),
    "claimed": ("medium", "a TRACEPARENT set inside the sandbox says so"),
    "window": (
        "medium",
        "linked only by time: a cell or a browser action was running, or a tool named the file",
    ),
    "reported": ("medium", "the program says so itself; nothing observed it"),
    "none": ("info", "linked to no call"),
}
_ADVICE: Final = re.compile(r"(?<![^\s(])`([^`]+)`(?![^\s.,;:)])")
_AGES: Final = {"days": 86400, "h": 3600, "min": 60}
_OUTCOMES: Final = {"refused": "high", "failed": "medium", "attempted": "info", "reached": "good"}


def clock(time_ns: int, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    """Format a time in the browser's zone, with the zone's name."""
    zone: datetime.tzinfo = datetime.UTC
    with contextlib.suppress(zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        zone = zoneinfo.ZoneInfo(st.context.timezone or "")
    moment = datetime.datetime.fromtimestamp(time_ns / 1e9, zone)
    return moment.strftime(pattern.replace("%f", f"{time_ns // 10**6 % 1000:03}") + " %Z")


def ago(time_ns: int) -> str:
    seconds = max(0, int(time.time() - time_ns / 1e9))
    unit, length = next((pair for pair in _AGES.items() if seconds >= 2 * pair[1]), ("s", 1))
    return f"{seconds // length} {unit} ago"


def badge(tone: str, text: str | None = None, title: str | None = None) -> Node:
    return tag(f"span.badge.{tone}", text or tone, title=title)


def link_badge(attribution: str, text: str | None = None) -> Node:
    tone, meaning = LINKS.get(attribution, LINKS["none"])
    return badge(tone, text or attribution, meaning)


def self_reported_badge(*, is_complete: bool) -> Node:
    text = "self-reported" + ", incomplete" * (not is_complete)
    meaning = "a program's own word, which nothing observed"
    return badge("medium" if is_complete else "high", text, meaning)


def record_badge(sandbox: SandboxRecord) -> Node:
    if not sandbox.recorded:
        return badge("medium", "unrecorded")
    if sandbox.is_self_reported:
        return self_reported_badge(is_complete=sandbox.complete)
    return badge("good", "complete") if sandbox.complete else badge("high", "incomplete")


def notice(tone: str, *content: Content) -> Node:
    worded = (prose(part) if isinstance(part, str) else part for part in content)
    return tag(f".notice.{tone}", worded, role="status")


def prose(message: str) -> Content:
    """Sets the commands and settings that a message names as code. Not for captured text."""
    return [tag("code", part) if n % 2 else part for n, part in enumerate(_ADVICE.split(message))]


def no_match(noun: str, *filters: str) -> Node:
    """For a list that the URL's fields `q` and `filters` have emptied."""
    words = f" “{shorten(text, 80)}”" if (text := get("q").strip()) else ""
    everything = tag("a", "Clear the filter", href=here(**dict.fromkeys(["q", *filters])))
    return tag("p.empty.stays.wrap", f"No {noun} fits the filter{words}. ", everything)


def card(title: Content, *content: Content) -> Node:
    return tag("section.card", tag("h2", title), content)


def cut(text: str, classes: str = "") -> Node:
    """One line. If it does not fit, its middle goes, because its end often matters most."""
    text = shorten(text, MAX_CELL_CHARS)
    if len(text) <= 2 * _END_CHARS:
        return tag(f".cut{classes}", text, title=text)
    ends = tag("span.cut", text[:-_END_CHARS]), tag("span", text[-_END_CHARS:])
    return tag(f".ends{classes}", ends, title=text)


def table(columns: Mapping[str, str], rows: Iterable[Node], if_empty: str | Node) -> Node:
    """`columns` has each heading's width, after a > if it is set to the right.

    Where the columns do not fit, each row becomes a block, and its figures get their headings.
    """
    if not (body := list(rows)):
        return if_empty if isinstance(if_empty, Node) else tag("p.empty", prose(if_empty))
    headings = [
        tag("th" + ".number" * width.startswith(">"), name, style=f"width: {width.lstrip('>')}")
        for name, width in columns.items()
    ]
    for line in body:
        for cell, (name, width) in zip(line.children, columns.items(), strict=False):
            if isinstance(cell, Node) and width == "auto":
                cell.attributes["data-main"] = ""
            elif isinstance(cell, Node) and name and width.startswith(">"):
                cell.attributes["data-label"] = name
    drawn = tag("table", tag("thead", tag("tr", headings)), tag("tbody", body))
    return tag(
        ".fitted", drawn, style=f"--scale: {max(1, _ems_needed(columns) / _STACKING_EMS):.2f}"
    )


def _ems_needed(columns: Mapping[str, str]) -> float:
    def total(unit: str) -> float:
        return sum(float(w.strip(f">{unit}")) for w in columns.values() if w.endswith(unit))

    return (total("em") + _MAIN_EMS) / (1 - total("%") / 100)


def row(*cells: Content, is_chosen: bool = False, key: str | None = None) -> Node:
    """With a `key`, the row keeps its focus and selection when others come or go."""
    drawn = (tag("td", cell) for cell in cells)
    return tag("tr" + ".chosen" * is_chosen, drawn, **{"data-key": key})


def figure(text: str) -> Node:
    return tag(".number", text)


def pager(
    page: Page[Any], offset: int, name: str = "offset", size: int = PAGE_ROWS, noun: str = "Rows"
) -> Node | None:
    if offset and not page.rows:  # the list has shrunk
        rewrite(here(**{name: None}))
        st.rerun()
    if not (offset or page.has_more):
        return None
    last = (page.total - 1) // size * size
    offsets = {
        "First": 0 if offset > size else None,
        "← Previous": max(0, offset - size) if offset else None,
        "Next →": offset + len(page.rows) if page.has_more else None,
        "Last": last if last > offset + size else None,
    }
    return tag(
        ".row.stays",
        tag("span.dim", f"{noun} {offset + 1:,} to {offset + len(page.rows):,} of {page.total:,}"),
        (tag("a", to, href=here(**{name: at})) for to, at in offsets.items() if at is not None),
    )


def left_out(number: int, noun: str) -> Node | None:
    return tag("p.dim", f"and {count(number, f'more {noun}')}") if number > 0 else None


def quote(text: str, most_chars: int, classes: str = "") -> Node:
    """Captured text. Of a long one, both ends, and how much lies between."""
    if (extra := len(text) - most_chars) > 0:
        start, end = text[: most_chars // 2], text[most_chars // 2 + extra :]
        text = f"{start}\n[… {count(extra, 'character')} left out …]\n{end}"
    return lines(f"pre.quote{classes}", text)


def call_link(ref: str, number: int, tab: str | None = None) -> Node:
    return tag("a", f"call {number}", href=url(ref=ref, call=number, tab=tab))


def blame_link(ref: str, path: str) -> Node:
    return tag("a.aside", "Blame", href=url(ref=ref, blame=path), title="Who wrote each line")


def tabs(name: str, choices: Mapping[str, str], chosen: str, **changes: str | None) -> Node:
    links = (
        tag("a" + ".chosen" * (key == chosen), title, href=here(**{name: key}, **changes))
        for key, title in choices.items()
    )
    return tag("nav.stays", links)


def finding_url(finding: Finding, tab: str | None = None) -> str:
    if not (finding.trace_id or finding.sandbox_id):  # it is about a host
        return url(page="hosts")
    return url(ref=finding.trace_id or finding.sandbox_id, finding=finding.id, tab=tab)


def why_link(finding: Finding, ref: str | None = None) -> Node | None:
    if not (finding.span_id or finding.call):
        return None
    address = url(ref=ref, finding=finding.id, tab="why") if ref else finding_url(finding, "why")
    return tag("a.aside", "Why?", href=address, title="What the agent had been shown before")


def host_table(rows: Iterable[HostRow], if_empty: str) -> Node:
    def drawn(host: HostRow) -> Node:
        name = tag("a.mono", endpoint(host.host, host.port), href=url(page="hunt", q=host.host))
        amounts = host.bytes_sent, host.bytes_received
        detail = host.reason or (traffic(*amounts) if any(amounts) else "")
        outcome = badge(_OUTCOMES[host.outcome], host.outcome)
        return row(name, outcome, figure(f"{host.count:,}"), cut(detail, ".dim"))

    columns = {"Host": "38%", "Outcome": "6.6em", "Times": ">4.5em", "": "auto"}
    return table(columns, map(drawn, rows), if_empty)


def event_table(
    events: Iterable[Event], if_empty: str | Node, marked: Collection[int] = ()
) -> Node:
    rows = (
        row(
            figure(f"{event.seq:,}"),
            clock(event.time_ns, "%H:%M:%S.%f"),
            cut(posixpath.basename(event.exe or "") + f" ({event.pid})" * bool(event.pid)),
            badge("high", "gap") if event.kind == "gap" else event.kind,
            tag("span.mono", shorten(event_details(event), MAX_CELL_CHARS)),
            link_badge(event.attribution),
            is_chosen=event.seq in marked,
        )
        for event in events
    )
    columns = {
        "Seq": ">6em", "Time": "11em", "Process": "11em", "Kind": "9.5em", "What": "auto",
        "Link": "7em",
    }  # fmt: skip
    return table(columns, rows, if_empty)
