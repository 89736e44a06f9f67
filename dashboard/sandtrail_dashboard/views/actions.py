"""Buttons that change something, each behind a confirmation."""

from typing import Final

import streamlit as st

from sandtrail import Client, SandboxRecord
from sandtrail_dashboard import login
from sandtrail_dashboard.components import panel
from sandtrail_dashboard.markup import Node, tag
from sandtrail_dashboard.parts import clock
from sandtrail_dashboard.trouble import explained
from sandtrail_dashboard.views import approvals, exceptions, triage

_ORDERS: Final = {
    "pause": "Its processes freeze until it is resumed.",
    "resume": "Its processes go on.",
    "stop": "Its processes end, and it cannot be started again. Its record stays.",
}


def sandbox_buttons(sandbox: SandboxRecord) -> list[Node]:
    if sandbox.ended_ns or not login.may_operate():
        return []
    switch = [] if sandbox.attached_to else ["resume" if sandbox.state == "paused" else "pause"]
    name = sandbox.name + " (only its recording)" * bool(sandbox.attached_to)
    name += f", of {sandbox.user} on {sandbox.host}, started {clock(sandbox.started_ns)}"
    return [tag("button", v.title(), value=f"{v} {sandbox.id} {name}") for v in [*switch, "stop"]]


def confirm(client: Client, act: str) -> None:
    """`act` is the value of one of those buttons."""
    verb, subject, words = [*act.split(" ", 2), "", ""][:3]
    if verb in _ORDERS:
        st.dialog(f"{verb.title()} this sandbox?")(_order)(client, verb, subject, words)
    elif verb in triage.VERBS:
        triage.confirm(client, verb, subject)
    elif verb in exceptions.VERBS:
        exceptions.confirm(client, verb, subject)
    elif verb in approvals.ANSWERS:
        approvals.confirm(client, verb, subject)


def _order(client: Client, verb: str, sandbox_id: str, name: str) -> None:
    panel("dialog", tag("h2.wrap", name), tag("p", _ORDERS[verb]))
    with st.container(horizontal=True):
        is_confirmed = st.button(f"Yes, {verb} it", type="primary", key=f"{verb}-{sandbox_id}")
        if st.button("Cancel"):
            st.rerun()
    if is_confirmed:
        with explained("dialog"):
            client.order(sandbox_id, verb)
            st.rerun()
