"""The URL holds the whole view, so that it can be pasted to a colleague."""

import functools
import urllib.parse
from collections.abc import Callable, Mapping
from typing import Any

import streamlit as st


def get(name: str, default: str = "") -> str:
    return st.query_params.get(name, default)


def one_of(name: str, choices: Mapping[str, Any]) -> str:
    """The first choice is the default."""
    return get(name) if get(name) in choices else next(iter(choices))


def number(name: str) -> int | None:
    return int(get(name)) if get(name).isdecimal() and len(get(name)) < 12 else None


def url(**fields: object) -> str:
    return "?" + urllib.parse.urlencode({k: v for k, v in fields.items() if v not in (None, "")})


def here(**changes: object) -> str:
    return url(**st.query_params.to_dict() | changes)


def go(address: str) -> None:
    st.session_state["visit"] = visit() + 1
    _replace(address)


def visit() -> int:
    """A number that changes when a link is followed, but not with a filter or a refresh."""
    return int(st.session_state.get("visit", 0))


def field(name: str) -> str:
    """A widget's key. Each visit has new widgets, which start from the URL."""
    return f"field-{name}-{visit()}"


def url_updater(*names: str) -> Callable[[], None]:
    """A widget's callback, which copies these fields into the URL."""
    return functools.partial(_copy_to_url, names, visit())


def _copy_to_url(names: tuple[str, ...], drawn_in: int) -> None:
    # A refresh that crosses a click calls the last visit's callbacks, with the last visit's URL.
    if drawn_in == visit():
        given = {name: st.session_state.get(field(name), get(name)) for name in names}
        _replace(here(**given, offset=None))


def _replace(address: str) -> None:
    st.query_params.from_dict(dict(urllib.parse.parse_qsl(address.removeprefix("?"))))


def text_filter(name: str, label: str) -> str:
    st.text_input(
        label, get(name), key=field(name), on_change=url_updater(name), placeholder=label,
        max_chars=500, label_visibility="collapsed",
    )  # fmt: skip
    return get(name)


def choice(name: str, label: str, choices: Mapping[str, str]) -> str:
    st.segmented_control(
        label, list(choices), format_func=choices.__getitem__, required=True, key=field(name),
        default=one_of(name, choices), on_change=url_updater(name), label_visibility="collapsed",
    )  # fmt: skip
    return one_of(name, choices)
