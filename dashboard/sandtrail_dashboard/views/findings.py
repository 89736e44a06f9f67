"""The queue of findings, and one finding among its events."""

from collections.abc import Iterable
from typing import Final

import streamlit as st

from sandtrail import Client, Finding, NotFoundError
from sandtrail.model.findings import ORIGINS, SEVERITIES, origins_that_differ
from sandtrail.model.views import FindingContext, RowSummary
from sandtrail_dashboard import location, parts
from sandtrail_dashboard.components import panel
from sandtrail_dashboard.markup import Content, Node, tag
from sandtrail_dashboard.parts import badge, clock, cut, figure, row
from sandtrail_dashboard.trouble import refreshing
from sandtrail_dashboard.views.actions import triage_buttons

_STATUSES: Final = {name: name.title() for name in ("open", "acknowledged", "suppressed", "all")}
_FROM: Final = {name: f"{name.title()}+" for name in SEVERITIES} | {
    "info": "Any",
    "critical": "Critical",
}
_COLUMNS: Final = {
    "Severity": "6em", "Finding": "auto", "Rule": "14em", "Sandbox": "10em", "Times": ">4.5em",
    "First": ">15em", "": "16em",
}  # fmt: skip


def draw(_: Client) -> None:
    with st.container(horizontal=True):
        location.text_filter("q", "Only findings with this text, rule or sandbox")
        location.choice("severity", "Severity", _FROM)
        location.choice("status", "Status", _STATUSES)
    refreshing(_queue, 1)


def _queue(client: Client) -> None:
    opened, offset = location.get("finding"), location.number("offset") or 0
    wanted = location.one_of("status", _STATUSES), location.one_of("severity", _FROM)
    page = client.finding_page(*wanted, location.get("q"), offset)
    told = origins_that_differ(page.rows)
    rows = (
        row(
            badge(finding.severity),
            [
                tag("a", finding.message, href=location.here(finding=finding.id)),
                parts.why_link(finding),
                tag(".dim.wrap", " · ".join(_origin(finding, told))) if told else None,
                _status(finding),
            ],
            cut(_rule(finding), ".dim"),
            cut(finding.sandbox),
            figure(f"{finding.count:,}"),
            figure(clock(finding.time_ns)),
            tag(".number", triage_buttons(finding)),
            is_chosen=finding.id == opened,
        )
        for finding in page.rows
    )
    if_empty = "No finding fits. New ones appear here by themselves; try All, or a wider filter."
    table = tag(".queue", parts.table(_COLUMNS, rows, if_empty))
    panel("findings", tag(".stack", _opened(client, opened), table, parts.pager(page, offset)))


def _opened(client: Client, finding_id: str) -> Node:
    if not finding_id:
        return tag("")
    try:
        return in_context(client.finding_context(finding_id), with_link=True)
    except NotFoundError as error:
        return parts.notice("medium", str(error))


def in_context(context: FindingContext, *, with_link: bool) -> Node:
    finding = context.finding
    title = "Open its tool call" if finding.sandbox_id else "See the hosts"
    close = tag("a", "Close", href=location.here(finding=None))
    links = [tag("a", title, href=parts.finding_url(finding)), parts.why_link(finding), close]
    shown = sum(event.seq in finding.events for event in context.events)
    facts = [_rule(finding), f"sandbox {finding.sandbox or 'none'}", *_origin(finding, ORIGINS)]
    facts.append(clock(finding.time_ns))
    facts += [f"response: {finding.response}"] * bool(finding.response)
    facts += [f"{shown} of its {finding.count:,} matches shown"] * (0 < shown < finding.count)
    if_empty = "It rests on the call's arguments alone."
    return tag(
        "section.card",
        tag(
            ".row",
            badge(finding.severity),
            tag("h2.wrap", finding.message),
            tag("span.end.row", links if with_link else None, tag("span", triage_buttons(finding))),
        ),
        tag("p.dim.wrap", " · ".join(facts)),
        _status(finding),
        tag(".context", parts.event_table(context.events, if_empty, finding.events)),
    )


def brief(summary: RowSummary, ref: str) -> Content:
    rows = [
        tag(
            ".wrap",
            badge(finding.severity),
            " ",
            tag("a", finding.message, href=location.here(finding=finding.id, call=None)),
            finding.author and f" (by {finding.author})",
            parts.why_link(finding, ref),
            _status(finding),
        )
        for finding in summary.findings
    ]
    more = parts.left_out(summary.finding_count - len(rows), "finding")
    return tag(".stays", rows, more, style="margin-bottom: 6px") if rows else None


def _origin(finding: Finding, names: Iterable[str]) -> list[str]:
    return [f"{name} {value}" for name in names if (value := getattr(finding, name))]


def _rule(finding: Finding) -> str:
    return finding.rule + (f", by {finding.author}" if finding.author else "")


def _status(finding: Finding) -> Node | None:
    if finding.status == "open":
        return None
    reason = f": {finding.status_reason}" if finding.status_reason else ""
    return tag(".dim.wrap", f"{finding.status} by {finding.status_by}{reason}")
