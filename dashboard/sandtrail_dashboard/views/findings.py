"""The queue of findings, and one finding among its events."""

from collections.abc import Iterable
from typing import Final

import streamlit as st

from sandtrail import Client, Finding, NotFoundError
from sandtrail.model.findings import ORIGINS, SEVERITIES
from sandtrail.model.text import count
from sandtrail.model.triage import GROUPINGS, SCOPES, Selection
from sandtrail.model.views import FindingContext, RowSummary
from sandtrail_dashboard import location, login, parts
from sandtrail_dashboard.components import panel
from sandtrail_dashboard.markup import Content, Node, tag
from sandtrail_dashboard.parts import badge, clock, cut, figure, row
from sandtrail_dashboard.trouble import explained, refreshing
from sandtrail_dashboard.views import exceptions, groups, triage, undo

_STATUSES: Final = {name: name.title() for name in ("open", "acknowledged", "suppressed", "all")}
_FROM: Final = {name: f"{name.title()}+" for name in SEVERITIES} | {
    "info": "Any",
    "critical": "Critical",
}
_VIEWS: Final = {"queue": "Queue", "groups": "Groups", "exceptions": "Exceptions"}
_NARROWED: Final = (*GROUPINGS, "exception")  # by a link from a group or an exception
_COLUMNS: Final = {
    "Severity": "5.5em", "Finding": "auto", "Sandbox": "10em", "User and host": "11em",
    "Times": ">4em", "First": ">13em", "": "15em",
}  # fmt: skip


def draw(client: Client) -> None:
    views = dict(_VIEWS)
    if login.role() == "user":
        del views["exceptions"]
    view = location.one_of("view", views)
    panel("views", parts.tabs("view", views, view, offset=None, finding=None, undo=None))
    if view == "exceptions":
        refreshing(exceptions.listing, 3)
        return
    with st.container(horizontal=True):
        location.text_filter("q", "Only these words, rule, sandbox, host or user")
        location.choice("severity", "Severity", _FROM)
        location.choice("status", "Status", _STATUSES)
    if finding_id := location.get("undo"):  # it reads the files, so it is not refreshed
        with explained("undo"):
            undo.draw(client, finding_id)
    refreshing(*((_groups, 3) if view == "groups" else (_queue, 1)))


def _wanted() -> Selection:
    return Selection(
        status=location.one_of("status", _STATUSES),
        severity=location.one_of("severity", _FROM),
        text=location.get("q").strip(),
        **{name: location.get(name) for name in _NARROWED},
    )


def _chips() -> list[Node]:
    def chip(name: str) -> Node:
        words, without = groups.in_words(name, location.get(name)), {name: None, "offset": None}
        return tag("a.chip.chosen.wrap", f"{words} ×", href=location.here(**without))

    return [chip(name) for name in _NARROWED if location.get(name)]


def _if_empty(wanted: Selection) -> str | Node:
    if wanted == Selection():
        return "No finding is open. New ones appear here by themselves."
    return parts.no_match("finding", "severity", "status", *_NARROWED)


def _groups(client: Client) -> None:
    groups.draw(client, wanted := _wanted(), _chips(), _if_empty(wanted))


def _queue(client: Client) -> None:
    opened, offset = location.get("finding"), location.number("offset") or 0
    page = client.finding_page(wanted := _wanted(), offset)
    rows = (_row(finding, is_chosen=finding.id == opened) for finding in page.rows)
    table = parts.table(_COLUMNS, rows, _if_empty(wanted))
    total = tag("span.dim", count(page.total, "finding"))
    bulk = tag("span.end", triage.bulk_buttons(wanted, "all") if page.total > 1 else None)
    above, pager = tag(".row", total, _chips(), bulk), parts.pager(page, offset)
    panel("findings", tag(".stack", _opened(client, opened), above, table, pager))


def _row(finding: Finding, *, is_chosen: bool) -> Node:
    about = [_rule(finding), *_origin(finding, ("repository", "agent"))]
    return row(
        badge(finding.severity),
        [
            tag("a", finding.message, href=location.here(finding=finding.id, undo=None)),
            parts.why_link(finding),
            undo.link(finding),
            tag(".dim.wrap", " · ".join(about)),
            _status(finding),
        ],
        cut(finding.sandbox),
        "@".join(filter(None, [finding.user, finding.host])),
        figure(f"{finding.count:,}"),
        figure(clock(finding.time_ns)),
        tag(".buttons", triage.buttons(finding)),
        is_chosen=is_chosen,
        key=finding.id,
    )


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
    links = [tag("a", title, href=parts.finding_url(finding)), parts.why_link(finding)]
    links += [undo.link(finding), close]
    scope = {name: getattr(finding, name) for name in SCOPES}
    buttons = [*triage.buttons(finding), None if finding.response else exceptions.button(**scope)]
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
            tag("span.end.row", links if with_link else None, tag("span", buttons)),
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
            undo.link(finding),
            _status(finding),
        )
        for finding in summary.findings
    ]
    more = parts.left_out(summary.finding_count - len(rows), "finding")
    return tag(".stays", rows, more, style="margin-bottom: 6px") if rows else None


def _origin(finding: Finding, names: Iterable[str]) -> list[str]:
    return [groups.in_words(name, value) for name in names if (value := getattr(finding, name))]


def _rule(finding: Finding) -> str:
    return finding.rule + (f", by {finding.author}" if finding.author else "")


def _status(finding: Finding) -> Node | None:
    if finding.status == "open":
        return None
    reason = f": {finding.status_reason}" if finding.status_reason else ""
    covered = f" (exception {finding.exception})" * bool(finding.exception)
    return tag(".dim.wrap", f"{finding.status} by {finding.status_by}{reason}{covered}")
