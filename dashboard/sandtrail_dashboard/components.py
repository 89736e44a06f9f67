"""The two browser components: a panel draws content, and the bridge reports clicks and logins."""

import functools
from importlib import resources
from typing import Any

import streamlit as st

from sandtrail_dashboard.markup import Content, flat


def _source(name: str) -> str:
    return resources.files(__package__).joinpath("browser", name).read_text()


@functools.cache
def _component(name: str) -> Any:
    frame = '<div class="panel"></div>'
    own = {"html": frame} if name == "panel" else {"css": _source("style.css")}
    return st.components.v2.component(name, js=_source(f"{name}.js"), isolate_styles=False, **own)


def panel(key: str, *content: Content) -> None:
    _component("panel")(key=f"panel-{key}", data={"nodes": list(flat(content))})


def bridge(login: str | None) -> None:
    """`login` is for the browser to keep. None asks for the one that it has."""
    _component("bridge")(key="bridge", data={"login": login}, on_request_change=lambda: None)


def take_request() -> dict[str, str]:
    """What the bridge has asked for since the last run: login, go or act."""
    request = (st.session_state.get("bridge") or {}).get("request")
    if not isinstance(request, dict) or request == st.session_state.get("request"):
        return {}
    st.session_state["request"] = request
    return {key: value for key, value in request.items() if isinstance(value, str)}
