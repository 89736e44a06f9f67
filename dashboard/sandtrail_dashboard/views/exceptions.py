"""The exceptions, and the dialogs that add and revoke one."""

from typing import Final

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from sandtrail import Client
from sandtrail.model.times import expiry
from sandtrail.model.triage import NONE, ExceptionRecord
from sandtrail.model.views import Page
from sandtrail_dashboard import location, login, parts
from sandtrail_dashboard.components import panel
from sandtrail_dashboard.markup import Node, tag
from sandtrail_dashboard.parts import badge, clock, figure, row
from sandtrail_dashboard.trouble import explained
from sandtrail_dashboard.views import triage

VERBS: Final = ("except", "revoke")
_SCOPE: Final = {"rule": "Rule", "repository": "Project", "path": "File or folder", "host": "Host"}
_COLUMNS: Final = {
    "State": "6em", "Scope and reason": "auto", "Owner": "10em", "Matches": ">6em",
    "Ends": ">15em", "": "6em",
}  # fmt: skip
_EFFECT: Final = (
    "An exception suppresses later findings in its scope, and the webhook does not post them. "
    "They are still recorded, and --fail-on and policies still act on them."
)


def button(**scope: str | None) -> Node | None:
    known = {name: value for name, value in scope.items() if value != NONE}
    value = f"except {location.url(**known)}"
    return tag("button", "Add exception", value=value) if login.may_operate() else None


def listing(client: Client) -> None:
    offset = location.number("offset") or 0
    page = Page.of(sorted(client.exceptions(), key=lambda e: e.state != "active"), offset)
    table = parts.table(_COLUMNS, map(_row, page.rows), "There are no exceptions.")
    about = tag(".row", tag("span.dim", _EFFECT), tag("span.end", button()))
    panel("exceptions", tag(".stack", about, table, parts.pager(page, offset)))


def _row(record: ExceptionRecord) -> Node:
    is_active = record.state == "active"
    covered = location.url(page="findings", status="all", exception=record.id)
    history = f"added by {record.created_by} at {clock(record.created_ns)}"
    history += f" · last matched {clock(record.last_match_ns)}" if record.last_match_ns else ""
    history += f" · revoked by {record.revoked_by}" if record.revoked_by else ""
    revoke = tag("button", "Revoke", value=f"revoke {record.id}")
    return row(
        badge("low" if is_active else "info", record.state),
        [tag("b", record.scope), tag(".wrap", record.reason), tag(".dim.wrap", history)],
        record.owner,
        tag(".number", tag("a", f"{record.matches:,}", href=covered)),
        figure(clock(record.revoked_ns or record.expires_ns)),
        tag(".number", revoke) if is_active and login.may_operate() else None,
        key=record.id,
    )


def confirm(client: Client, verb: str, subject: str) -> None:
    if verb == "except":
        st.dialog("Add an exception?")(_add)(client, triage.fields_in(subject), triage.new_key())
        return
    with explained("exception"):
        for record in (each for each in client.exceptions() if each.id == subject):
            st.dialog("Revoke this exception?")(_revoke)(client, record, triage.new_key())


def _add(client: Client, offered: dict[str, str], key: str) -> None:
    def field(place: DeltaGenerator, label: str, value: str, hint: str = "") -> str:
        own = f"{key}-{label}"
        return place.text_input(label, value, key=own, placeholder=hint, autocomplete="off").strip()

    panel("dialog", tag("p.dim", _EFFECT))
    with st.form(key, border=False):
        cells = [*st.columns(2), *st.columns(2)]
        scope = {
            name: field(cell, label, offered.get(name, ""), "any") or None
            for cell, (name, label) in zip(cells, _SCOPE.items(), strict=True)
        }
        reason = field(st.container(), "Reason", "")
        left, right = st.columns(2)
        owner, expires = field(left, "Owner", "", "you"), field(right, "Expires", "30d")
        is_pressed = triage.is_confirmed("Yes, add it")
    if is_pressed:
        with explained("dialog"):
            expires_ns = expiry(expires, "Expires")
            client.add_exception(reason=reason, expires_ns=expires_ns, owner=owner, **scope)
            location.rewrite(location.url(page="findings", view="exceptions"), is_a_step=True)
            st.rerun()


def _revoke(client: Client, record: ExceptionRecord, key: str) -> None:
    about = triage.facts({"scope": record.scope, "reason": record.reason, "owner": record.owner})
    effect = tag("p.dim", "Later findings are open again. Those that it covered stay suppressed.")
    panel("dialog", tag(".stack", about, effect))
    with st.form(key, border=False):
        is_pressed = triage.is_confirmed("Yes, revoke it")
    if is_pressed:
        with explained("dialog"):
            client.revoke_exception(record.id)
            st.rerun()
