"""What a browser's client and the recorder say to each other.

The browser is one call, whose input and output are the DevTools protocol. On the same connection,
the stream ACTIONS says when each action begins and ends. Each message there gets one `Answer`.
"""

from typing import Final

import msgspec

from sandtrail.model.events import HOME_IN_SANDBOX

ACTIONS: Final = 16
DOWNLOADS: Final = f"{HOME_IN_SANDBOX}/Downloads"
MAX_SCREENSHOT_BYTES: Final = 2**20
MAX_TEXT_CHARS: Final = 256 * 1024
MAX_FOUND_CHARS: Final = 4096
JPEG: Final = b"\xff\xd8\xff"


class Begin(msgspec.Struct, tag=True):
    words: list[str]  # such as `click`, and on what
    traceparent: str | None
    password: str | None = None  # the last word is to be its fingerprint


class End(msgspec.Struct, tag=True, kw_only=True):
    words: list[str]
    password: str | None = None
    url: str = ""
    hosts: list[str] = []
    text: str = ""
    error: str = ""
    remarks: list[str] = []  # such as why there is no screenshot
    screenshot: bytes = b""


class Found(msgspec.Struct, tag=True):
    passwords: list[str]  # what the page's fields hold, by its own word


Told = Begin | End | Found


class Answer(msgspec.Struct):
    refusal: str | None = None
