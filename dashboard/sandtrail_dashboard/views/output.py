"""A call's output and patch in full."""

import functools
from collections.abc import Callable
from typing import Final

import streamlit as st

from sandtrail import Client
from sandtrail.model.answers import CallDetails
from sandtrail.model.text import count, size
from sandtrail_dashboard import parts
from sandtrail_dashboard.markup import Content, tag
from sandtrail_dashboard.trouble import reported

_SHOWN_CHARS: Final = 200_000
_STREAMS: Final = {"stdout": "Output", "stderr": "Errors", "result": "Result"}


def offer(details: CallDetails) -> Content:
    """Draws a download for each stream, and gives as much of them as a page can hold."""
    texts = {
        stream: "".join(output.text for output in details.outputs if output.stream == stream)
        for stream in _STREAMS
    }
    content: list[Content] = [parts.notice("medium", note) for note in details.notes]
    with st.container(horizontal=True):
        for stream, text in texts.items():
            if not text:
                continue
            raw, title, text = text.encode(), _STREAMS[stream], text.removesuffix("\n")
            name = f"call-{details.call.number}-{stream}.txt"
            _button(f"Download the {title.lower()}", functools.partial(bytes, raw), name)
            lines = count(text.count("\n") + 1, "line")
            heading = tag("h3", f"{title}: {lines}, {size(len(raw))}", _what_is_cut(text))
            content.append(tag("", heading, parts.quote(text, _SHOWN_CHARS, ".tall")))
    return tag(".stack", content, None if details.outputs else tag("p.empty", "None is on record."))


def _what_is_cut(text: str) -> str | None:
    if (extra := len(text) - _SHOWN_CHARS) <= 0:
        return None
    return f". Only the download has the {count(extra, 'character')} in its middle."


def offer_patch(client: Client, ref: str, number: int) -> None:
    patch = reported(functools.partial(client.diff, ref, call=str(number)))
    _button("Download the patch", patch, f"call-{number}.patch")


def _button(label: str, content: Callable[[], bytes], name: str) -> None:
    st.download_button(label, content, name, "application/octet-stream", on_click="ignore")
