"""What every view has: the login, the navigation, and the choice of page."""

from typing import Final

import streamlit as st

from sandtrail_dashboard import location, login, parts
from sandtrail_dashboard.components import bridge, panel, take_request
from sandtrail_dashboard.markup import tag
from sandtrail_dashboard.trouble import explained, poll_status, refreshing
from sandtrail_dashboard.views import (
    actions,
    approvals,
    findings,
    fleet,
    hunt,
    investigate,
    live,
    records,
)

_PAGES: Final = {
    "live": ("Live", live.draw),
    "records": ("Investigate", records.draw),
    "findings": ("Findings", findings.draw),
    "hunt": ("Hunt", hunt.draw),
    "hosts": ("Hosts", fleet.draw),
}
_COUNT_SECONDS: Final = 2


def run() -> None:
    st.set_page_config("Sandtrail", layout="wide", page_icon=parts.ICON)
    act = ""
    if request := take_request():
        st.session_state.setdefault("login", request.login)
        act = request.act
    if (key := st.session_state.get("login")) is None:  # the browser has yet to say where it is
        bridge(None, is_watched=False)
        return
    if act == "logout":
        login.end()
    user = login.current() or login.through_a_proxy()
    bridge(key if user else "", is_watched=bool(user))
    if user:
        _draw(user, act)
    else:
        login.form()


def _draw(user: login.Login, act: str) -> None:
    page = "records" if location.get("ref") else location.one_of("page", _PAGES)
    links = [
        tag("a" + ".chosen" * (name == page), title, href=location.url(page=name))
        for name, (title, _) in _PAGES.items()
    ]
    who = tag(
        "span.end",
        tag("span.dim", f"{user.identity.name} ({user.identity.role}) "),
        None if user.is_by_proxy else tag("button", "Log out", value="logout"),
    )
    panel("navigation", tag("nav", tag("span.brand", "Sandtrail"), links, who))
    with st.container(key="watch"):
        poll_status()
        if page != "live":
            refreshing(approvals.draw_count, _COUNT_SECONDS)
    with st.container(key=f"page-{page}"), explained("page"):
        (investigate.draw if location.get("ref") else _PAGES[page][1])(user.client)
    if act:
        actions.confirm(user.client, act)
