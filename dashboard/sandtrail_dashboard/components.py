"""The two browser components: a panel draws content, and the bridge reports clicks and logins."""

import functools
from importlib import resources
from typing import Any, Final

import msgspec
import streamlit as st

from sandtrail_dashboard import location
from sandtrail_dashboard.markup import Content, flat

_FRAMES: Final = {
    "panel": '<div class="panel"></div>',
    "bridge": '<div class="stale" role="alert" hidden></div>',
}


class Request(msgspec.Struct):
    visit: int
    address: str
    login: str
    act: str  # the value of the button that was pressed, if any
    nonce: float


def _source(name: str) -> str:
    return resources.files(__package__).joinpath("browser", name).read_text()


@functools.cache
def _component(name: str) -> Any:
    return st.components.v2.component(
        name, html=_FRAMES[name], js=_source(f"{name}.js"), isolate_styles=False,
        css=_source("style.css") if name == "bridge" else None,
    )  # fmt: skip


def panel(key: str, *content: Content) -> None:
    _component("panel")(key=f"panel-{key}", data={"nodes": list(flat(content))})


def bridge(login: str | None, *, is_watched: bool) -> None:
    """`login` is for the browser to keep. None asks for the one that it has."""
    st.session_state["drawn-place"] = place = location.place()
    data = {"login": login, "is_watched": is_watched, **place._asdict()}
    _component("bridge")(key="bridge", data=data, on_request_change=lambda: None)


def take_request() -> Request | None:
    """What the bridge has asked for since the last run."""
    if request := _new_request():
        st.session_state["request"] = request
        location.arrive(request.visit, request.address)
    return request


def is_behind() -> bool:
    """Whether a visit or a filter came with a refresh, which draws only a part of the page.

    A button does not count: its own run is on its way, and would close a dialog drawn before it.
    """
    if request := _new_request():
        location.arrive(request.visit, request.address)
    return st.session_state.get("drawn-place") != location.place()


def _new_request() -> Request | None:
    try:
        request = msgspec.convert((st.session_state.get("bridge") or {}).get("request"), Request)
    except msgspec.ValidationError:
        return None
    return None if request == st.session_state.get("request") else request
