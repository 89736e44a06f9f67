"""The buttons that triage one finding or many, and their dialogs."""

import secrets
import urllib.parse
from typing import Final

import msgspec
import streamlit as st

from sandtrail import Client, Finding
from sandtrail.model.text import count
from sandtrail.model.triage import Selection, Status
from sandtrail_dashboard import location, login
from sandtrail_dashboard.components import panel
from sandtrail_dashboard.markup import Content, Node, tag
from sandtrail_dashboard.parts import badge, clock
from sandtrail_dashboard.trouble import explained

VERBS: Final[dict[str, Status]] = {
    "acknowledge": "acknowledged", "suppress": "suppressed", "reopen": "open",
}  # fmt: skip


def buttons(finding: Finding) -> list[Node]:
    return _buttons(finding.status, finding.id, "")


def bulk_buttons(wanted: Selection, words: str) -> list[Node]:
    return _buttons(wanted.status, location.url(**msgspec.structs.asdict(wanted)), f" {words}")


def _buttons(now: str, subject: str, words: str) -> list[Node]:
    return [
        tag("button", verb.title() + words, value=f"{verb} {subject}")
        for verb, status in VERBS.items()
        if status != now and login.may_operate()
    ]


def fields_in(subject: str) -> dict[str, str]:
    """Of a button's value that `location.url` made."""
    return dict(urllib.parse.parse_qsl(subject.removeprefix("?")))


def facts(named: dict[str, str | None]) -> Node:
    return tag("dl", ([tag("dt", name), tag("dd", text)] for name, text in named.items() if text))


def new_key() -> str:
    """For the widgets of one opening of a dialog, so that nothing typed outlasts it."""
    return f"dialog-{secrets.token_hex(8)}"


def is_confirmed(label: str) -> bool:
    """A form's last row. Enter presses its first button."""
    with st.container(horizontal=True):
        is_pressed = st.form_submit_button(label, type="primary")
        if st.form_submit_button("Cancel"):
            st.rerun()
    return is_pressed


def confirm(client: Client, verb: str, subject: str) -> None:
    """The ids are fixed here, so a finding that arrives behind the dialog is not decided."""
    with explained("triage"):
        if subject.startswith("?"):
            given = fields_in(subject)
            wanted = {name: given[name] for name in Selection.__struct_fields__ if name in given}
            ids = client.finding_ids(**wanted)
            title, about = count(len(ids), "finding"), _about_many(wanted)
        else:
            finding = client.finding_context(subject).finding
            ids, title, about = [finding.id], "this finding", _about_one(finding)
        st.dialog(f"{verb.title()} {title}?")(_ask)(client, verb, ids, about, new_key())


def _about_one(finding: Finding) -> Content:
    named = {
        "sandbox": finding.sandbox, "host": finding.host, "user": finding.user,
        "project": finding.repository, "time": clock(finding.time_ns), "rule": finding.rule,
    }  # fmt: skip
    return [tag("p.wrap", badge(finding.severity), " ", finding.message), facts(named)]


def _about_many(wanted: dict[str, str]) -> Content:
    named: dict[str, str | None] = {
        k.replace("repository", "project"): v for k, v in wanted.items()
    }
    severity = wanted.get("severity", "info")
    named["severity"] = "any" if severity == "info" else f"{severity} and above"
    return [facts(named), tag("p.dim", "On all pages. Any that arrive from now on are left alone.")]


def _ask(client: Client, verb: str, ids: list[str], about: Content, key: str) -> None:
    panel("dialog", tag(".stack", about))
    with st.form(key, border=False):
        label = "Reason" + " (optional)" * (verb != "suppress")
        reason = st.text_input(label, max_chars=2000, key=f"{key}-reason", autocomplete="off")
        is_pressed = is_confirmed(f"Yes, {verb} {'it' if len(ids) == 1 else 'them'}")
    if is_pressed:
        with explained("dialog"):
            client.triage_many(ids, VERBS[verb], reason or None)
            st.rerun()
