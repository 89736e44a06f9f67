"""The acts that wait for a person: their list, their count, and the dialog that answers one."""

import contextlib
import time
from typing import Final, NamedTuple

import streamlit as st

from sandtrail import Approval, Client
from sandtrail.model.errors import UnreachableError
from sandtrail.model.text import count, shorten, time_left
from sandtrail_dashboard import location, login, parts
from sandtrail_dashboard.components import panel
from sandtrail_dashboard.markup import Node, tag
from sandtrail_dashboard.parts import badge, card, cut, figure, notice, table
from sandtrail_dashboard.trouble import explained


class _Answer(NamedTuple):
    button: str
    question: str
    verb: str
    is_lasting: bool = False


ANSWERS: Final = {
    "approve": _Answer("Approve once", "Approve this act once?", "approve"),
    "approve-always": _Answer(
        "Approve for this sandbox", "Approve for the rest of this sandbox?", "approve", True
    ),
    "deny": _Answer("Deny", "Deny this act?", "deny"),
}
_ROWS: Final = 50
_QUOTE_CHARS: Final = 4000
_GONE: Final = "waits no more. It was answered, or has expired."


def draw(client: Client) -> None:
    """The oldest first, so that a new one moves no other."""
    try:
        found = client.approval_list()
    except UnreachableError:  # the page says so itself
        return
    linked, user = location.get("approval"), login.current()
    may_answer = bool(user and user.identity.role != "viewer")
    shown = [a for n, a in enumerate(found.approvals) if n < _ROWS or a.id == linked]
    columns = {
        "Severity": "5.8em", "Sandbox": "15%", "Act": "auto", "Denied in": ">6em",
        "": "25.5em" if may_answer else "0",
    }  # fmt: skip
    rows = (_row(a, is_linked=a.id == linked, may_answer=may_answer) for a in shown)
    listed = card(
        f"Waiting for approval ({len(found.approvals):,})",
        table(columns, rows, ""),
        parts.left_out(len(found.approvals) - len(shown), "act"),
    )
    content = [tag(".approvals", listed)] * bool(shown)
    if linked and not found.silent and all(approval.id != linked for approval in shown):
        content.append(notice("info", f"The approval {shorten(linked, 64)} {_GONE}"))
    if found.silent:
        links = (tag("a.aside", id, href=location.url(ref=id)) for id in found.silent[:5])
        words = f"More may be waiting: {count(len(found.silent), 'recorder')} did not respond."
        content.append(notice("medium", words, links))
    if content:
        panel("approvals", tag(".stack", content))


def draw_count(client: Client) -> None:
    with contextlib.suppress(UnreachableError):
        if number := len(client.approval_list().approvals):
            text = f"{count(number, 'act')} waiting for approval"
            panel("waiting", notice("medium", tag("a", text, href=location.url(page="live"))))


def _row(approval: Approval, *, is_linked: bool, may_answer: bool) -> Node:
    buttons = [
        tag("button", answer.button, value=f"{name} {approval.id}")
        for name, answer in ANSWERS.items()
    ]
    cells = [
        badge(approval.severity),
        [
            tag("a", cut(approval.sandbox), href=location.url(ref=approval.sandbox_id)),
            cut(f"{approval.user}@{approval.host}", ".dim"),
        ],
        [
            tag(
                "",
                shorten(approval.message, parts.MAX_CELL_CHARS),
                tag("span.dim", f" · {approval.rule}"),
            ),
            cut(approval.command or "", ".mono"),
        ],
        figure(time_left(approval.expires_ns - time.time_ns())),
        tag(".number", buttons) if may_answer else None,
    ]
    return parts.row(*cells, is_chosen=is_linked, key=approval.id)


def confirm(client: Client, name: str, approval_id: str) -> None:
    """A list can move just before a click. The dialog shows the one act that it will answer."""
    st.dialog(ANSWERS[name].question, width="medium")(_dialog)(client, name, approval_id)


def _dialog(client: Client, name: str, approval_id: str) -> None:
    answer = ANSWERS[name]
    with explained("dialog"):
        found = client.approval_list()
        if not (approval := next((a for a in found.approvals if a.id == approval_id), None)):
            why = "is not listed now, and a sandbox does not respond." if found.silent else _GONE
            panel("dialog", notice("medium", f"The approval {approval_id} {why}"))
            return
        panel("dialog", _details(approval, answer))
        with st.container(horizontal=True):
            key = f"{name}-{approval_id}"
            is_confirmed = st.button(f"Yes, {answer.verb} it", type="primary", key=key)
            if st.button("Cancel"):
                st.rerun()
        if is_confirmed:
            decide = client.approve if answer.verb == "approve" else client.deny
            decide(approval_id, always=answer.is_lasting)
            st.rerun()


def _details(approval: Approval, answer: _Answer) -> Node:
    facts = {
        "Rule": [badge(approval.severity), f" {approval.rule}"],
        "Sandbox": f"{approval.sandbox}, of {approval.user} on {approval.host}",
        "Repository": approval.repository,
        "Agent": approval.agent,
        "Command": approval.command and parts.quote(approval.command, _QUOTE_CHARS),
        "Also covers": approval.covers if answer.is_lasting else None,
        "Denied at": parts.clock(approval.expires_ns),
        "Id": approval.id,
    }
    listed = ([tag("dt", name), tag("dd", fact)] for name, fact in facts.items() if fact)
    return tag(".stack", tag("h2.wrap", approval.message), tag("dl", listed))
