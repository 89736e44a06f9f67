"""The URL holds the whole view, so that it can be pasted to a colleague.

The browser owns it, and reports each visit. Streamlit's `query_params` is not used: every refresh
sets it to the address that the browser had when the refresh began, which would undo a click.
"""

import functools
import urllib.parse
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import streamlit as st


class Place(NamedTuple):
    visit: int = 0  # grows when a link is followed, but not with a filter or a refresh
    address: str = ""
    is_a_step: bool = False  # whether Back should undo the server's change to the address


def place() -> Place:
    current: Place = st.session_state.get("place", Place())
    return current


def arrive(visit: int, address: str) -> None:
    """Follow the browser. A report that was overtaken changes nothing."""
    if visit > place().visit:
        st.session_state["place"] = Place(visit, address)


def rewrite(address: str, *, is_a_step: bool = False) -> None:
    """The browser takes this over, unless it has moved on."""
    st.session_state["place"] = Place(visit(), address, is_a_step)


def visit() -> int:
    return place().visit


def _fields() -> dict[str, str]:
    return dict(urllib.parse.parse_qsl(place().address.removeprefix("?")))


def get(name: str, default: str = "") -> str:
    return _fields().get(name, default)


def one_of(name: str, choices: Mapping[str, Any]) -> str:
    """The first choice is the default."""
    return get(name) if get(name) in choices else next(iter(choices))


def number(name: str) -> int | None:
    return int(get(name)) if get(name).isdecimal() and len(get(name)) < 12 else None


def url(**fields: object) -> str:
    return "?" + urllib.parse.urlencode({k: v for k, v in fields.items() if v not in (None, "")})


def here(**changes: object) -> str:
    return url(**_fields() | changes)


def field(name: str) -> str:
    """A widget's key. Each visit has new widgets, which start from the URL."""
    return f"field-{name}-{visit()}"


def url_updater(*names: str) -> Callable[[], None]:
    """A widget's callback, which copies these fields into the URL."""
    return functools.partial(_copy_to_url, names, visit())


def _copy_to_url(names: tuple[str, ...], drawn_in: int) -> None:
    if drawn_in == visit():  # a refresh that crosses a click calls the last visit's callbacks
        given = {name: st.session_state.get(field(name), get(name)) for name in names}
        rewrite(here(**given, offset=None), is_a_step=True)


def text_filter(name: str, label: str) -> str:
    st.text_input(
        label, get(name), key=field(name), on_change=url_updater(name), placeholder=label,
        max_chars=500, label_visibility="collapsed",
    )  # fmt: skip
    return get(name).strip()


def choice(name: str, label: str, choices: Mapping[str, str]) -> str:
    st.segmented_control(
        label, list(choices), format_func=choices.__getitem__, required=True, key=field(name),
        default=one_of(name, choices), on_change=url_updater(name), label_visibility="collapsed",
    )  # fmt: skip
    return one_of(name, choices)
