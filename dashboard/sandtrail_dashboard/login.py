"""Logins. A browser holds only a random id; the token stays in this process's memory."""

import secrets
import time
from dataclasses import dataclass
from typing import Final

import streamlit as st

from sandtrail import Client, SandtrailError
from sandtrail.model.api import Identity
from sandtrail_dashboard.components import panel
from sandtrail_dashboard.markup import tag
from sandtrail_dashboard.parts import notice, prose

_IDLE_SECONDS: Final = 12 * 3600
_ADVICE: Final = (
    "See the terminal where `sandtrail dashboard` runs. "
    "`sandtrail token create NAME` makes a token."
)


@dataclass
class Login:
    client: Client
    identity: Identity
    last_used: float
    is_by_proxy: bool = False


_logins: dict[str, Login] = {}


def current() -> Login | None:
    now = time.time()
    for key, login in list(_logins.items()):
        if now - login.last_used > _IDLE_SECONDS:
            _logins.pop(key, None)
    if found := _logins.get(st.session_state.get("login", "")):
        found.last_used = now
    return st.session_state.get("by-proxy") or found


def role() -> str:
    return user.identity.role if (user := current()) else ""


def may_operate() -> bool:
    """Only for what a page offers. The daemon decides what is done."""
    return role() in ("operator", "administrator")


def through_a_proxy() -> Login | None:
    """Log in by a proxy's headers. Such a login lasts only as long as this connection."""
    client = Client.behind_a_proxy(st.context.headers, unattended=True)
    try:
        if client and "login-problem" not in st.session_state:
            st.session_state["by-proxy"] = Login(client, client.identity(), time.time(), True)
    except SandtrailError as error:
        st.session_state["login-problem"] = str(error)
    return current()


def end(reason: str = "") -> None:
    _logins.pop(st.session_state.get("login", ""), None)
    st.session_state.pop("by-proxy", None)
    st.session_state["login-problem"] = reason


def form() -> None:
    with st.columns([1, 1.3, 1])[1]:
        st.space(90)
        panel("login", tag("h1", "Sandtrail"), tag("p.dim", "What your agents really did"))
        with st.form("login-form", clear_on_submit=True):
            st.text_input("Token", type="password", key="token", autocomplete="current-password")
            st.form_submit_button("Log in", type="primary", width="stretch", on_click=_begin)
        ended = "Your login has ended. Log in again." if st.session_state["login"] else None
        problem = st.session_state.get("login-problem", ended)
        panel(
            "login-help",
            tag(
                ".stack", notice("high", problem) if problem else None, tag("p.dim", prose(_ADVICE))
            ),
        )


def _begin() -> None:
    token = st.session_state["token"].strip()
    try:
        if not token:
            raise SandtrailError("paste a token first")
        client = Client(token=token, unattended=True)
        identity = client.identity()
        if identity.role == "ingest":
            raise SandtrailError("that token may only send spans; ask for a viewer's")
    except SandtrailError as error:
        st.session_state["login-problem"] = str(error)
        return
    st.session_state["login"] = key = secrets.token_urlsafe(32)
    _logins[key] = Login(client, identity, time.time())
