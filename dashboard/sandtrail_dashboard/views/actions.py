"""Buttons that change something, each behind a confirmation."""

from typing import Final

import streamlit as st

from sandtrail import Client, Finding, SandboxRecord
from sandtrail_dashboard.components import panel
from sandtrail_dashboard.markup import Node, tag
from sandtrail_dashboard.trouble import explained
from sandtrail_dashboard.views import approvals

_ORDERS: Final = {
    "pause": "Its processes freeze until it is resumed.",
    "resume": "Its processes go on.",
    "stop": "Its processes end, and it cannot be started again. Its record stays.",
}
_TRIAGE: Final = {"acknowledge": "acknowledged", "suppress": "suppressed", "reopen": "open"}


def sandbox_buttons(sandbox: SandboxRecord) -> list[Node]:
    if sandbox.ended_ns:
        return []
    switch = [] if sandbox.attached_to else ["resume" if sandbox.state == "paused" else "pause"]
    name = sandbox.name + " (only its recording)" * bool(sandbox.attached_to)
    return [tag("button", v.title(), value=f"{v} {sandbox.id} {name}") for v in [*switch, "stop"]]


def triage_buttons(finding: Finding) -> list[Node]:
    return [
        tag("button", verb.title(), value=f"{verb} {finding.id} {finding.message}")
        for verb, status in _TRIAGE.items()
        if status != finding.status
    ]


def confirm(client: Client, act: str) -> None:
    """`act` is the value of one of those buttons."""
    verb, subject, words = [*act.split(" ", 2), "", ""][:3]
    if verb in _ORDERS:
        st.dialog(f"{verb.title()} this sandbox?")(_order)(client, verb, subject, words)
    elif verb in _TRIAGE:
        st.dialog(f"{verb.title()} this finding?")(_triage)(client, verb, subject, words)
    elif verb in approvals.ANSWERS:
        approvals.confirm(client, verb, subject)


def _order(client: Client, verb: str, sandbox_id: str, name: str) -> None:
    panel("dialog", tag("h2.wrap", name), tag("p", _ORDERS[verb]))
    with st.container(horizontal=True):
        is_confirmed = st.button(f"Yes, {verb} it", type="primary")
        if st.button("Cancel"):
            st.rerun()
    if is_confirmed:
        with explained("dialog"):
            client.order(sandbox_id, verb)
            st.rerun()


def _triage(client: Client, verb: str, finding_id: str, message: str) -> None:
    panel("dialog", tag("p.wrap", message))
    with st.form("triage", border=False):
        reason = st.text_input("Reason" + " (optional)" * (verb != "suppress"), max_chars=2000)
        is_confirmed = st.form_submit_button(f"Yes, {verb} it", type="primary")
    if is_confirmed:
        with explained("dialog"):
            client.triage(finding_id, _TRIAGE[verb], reason or None)
            st.rerun()
