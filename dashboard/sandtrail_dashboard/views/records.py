"""Where an investigation starts: every sandbox, the newest first."""

import re
from typing import Final

from sandtrail import Client
from sandtrail.model.text import count
from sandtrail.model.views import SandboxRow
from sandtrail_dashboard import location, parts
from sandtrail_dashboard.components import panel
from sandtrail_dashboard.markup import Node, tag
from sandtrail_dashboard.parts import badge, clock, cut, figure, row
from sandtrail_dashboard.trouble import refreshing

FILTER: Final = "Filter by name, id, user, host, label, command, or “failed”"
_COLUMNS: Final = {
    "Name": "16%", "Started": "13.5em", "Latest command": "auto", "Who": "10em",
    "Ended": "11em", "Findings": "6em", "Record": "7.5em", "Events": ">7em",
}  # fmt: skip


def draw(_: Client) -> None:
    location.text_filter("q", FILTER)
    refreshing(_listing, 3)


def _listing(client: Client) -> None:
    text, offset = location.get("q").strip(), location.number("offset") or 0
    trace = None
    if re.fullmatch(r"[0-9a-fA-F]{32}", text):
        trace = tag("a.wrap", f"Open the trace {text}", href=location.url(ref=text))
    page = client.sandbox_page(text, offset)
    advice = "Nothing is recorded yet. Run `sandtrail demo`, and it appears here."
    if_empty = parts.no_match("run") if text else advice
    table = parts.table(_COLUMNS, map(_row, page.rows), if_empty)
    panel("records", trace, table, parts.pager(page, offset))


def _row(entry: SandboxRow) -> Node:
    sandbox = entry.sandbox
    state = badge("good" if sandbox.state == "running" else "medium", sandbox.state)
    failed = badge("medium", "failed", f"{count(entry.failed_calls, 'command')} failed")
    return row(
        tag("a", cut(sandbox.name), href=location.url(ref=sandbox.id)),
        clock(sandbox.started_ns),
        cut(entry.command or sandbox.attached_to or "", ".mono"),
        cut(f"{sandbox.user}@{sandbox.host}", ".dim"),
        [entry.ending or state, " ", failed if entry.failed_calls else None],
        entry.severity and badge(entry.severity, title="the worst"),
        parts.record_badge(sandbox),
        figure(f"{sandbox.events:,}"),
        key=sandbox.id,
    )
