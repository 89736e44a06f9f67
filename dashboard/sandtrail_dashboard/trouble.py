"""Turns a failure into words on the page."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Final

import streamlit as st

from sandtrail import Client
from sandtrail.model.errors import NotFoundError, SandtrailError, TokenError, UnreachableError
from sandtrail_dashboard import login
from sandtrail_dashboard.components import is_behind, panel
from sandtrail_dashboard.location import url
from sandtrail_dashboard.markup import Node, tag
from sandtrail_dashboard.parts import notice, prose

_WATCH_SECONDS: Final = 2
_DAEMON_DOWN: Final = (
    "The daemon does not answer, so nothing here is current. Sandboxes go on being recorded. "
    "Start it with `sandtrail serve`, or run `sandtrail doctor`."
)


@contextlib.contextmanager
def explained(key: str) -> Iterator[None]:
    try:
        yield
    except TokenError as error:
        login.end(str(error))
        st.rerun()
    except SandtrailError as error:
        panel(f"trouble-{key}", _words_for(error))


def refreshing(draw: Callable[[Client], None], seconds: float | None) -> None:
    """Draws now, and again after each so many seconds, also while the daemon is down."""

    @st.fragment(run_every=seconds)
    def again() -> None:
        if is_behind() or not (user := login.current()):
            st.rerun()
        with explained(draw.__name__):
            draw(user.client)

    again()


def reported(download: Callable[[], bytes]) -> Callable[[], bytes]:
    """Streamlit makes a download outside the page, and would say only that it failed."""
    reports: list[str] = st.session_state.setdefault("reports", [])

    def attempt() -> bytes:
        try:
            return download()
        except SandtrailError as error:
            reports.append(f"The download failed: {error}")
            raise

    return attempt


def poll_status() -> None:
    """Show reported failures and log out a revoked token, even on a page that never refreshes.

    A page's refreshes take turns, so one that hangs stops the beat too, and the browser says so.
    """

    def watch(client: Client) -> None:
        with contextlib.suppress(UnreachableError):  # each page says so itself
            client.identity()
            panel("beat", tag("", **{"data-beat": str(time.time_ns())}))
        if reports := st.session_state.get("reports"):
            panel("reports", notice("high", reports[-1]))

    st.session_state.get("reports", []).clear()
    refreshing(watch, _WATCH_SECONDS)


def _words_for(error: SandtrailError) -> Node:
    if isinstance(error, UnreachableError):
        return notice("high", _DAEMON_DOWN, tag(".dim", prose(str(error))))
    if isinstance(error, NotFoundError):
        return notice("medium", f"{error}. ", tag("a", "All records", href=url(page="records")))
    return notice("high", str(error))
