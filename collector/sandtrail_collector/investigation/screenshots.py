"""The screenshots of a browser's actions, from the home's saved contents."""

import contextlib
import re

from sandtrail.home.layout import Home
from sandtrail.model.errors import NotFoundError
from sandtrail.model.records import CallRecord
from sandtrail.protocol.browser import JPEG, MAX_SCREENSHOT_BYTES
from sandtrail.record.contents import Contents


def screenshot_of(home: Home, calls: list[CallRecord], text: str) -> bytes:
    """Of the one of these calls whose id begins with `text`, or else of the last that has one."""
    taken = [call for call in calls if call.screenshot]
    named = [call for call in calls if len(text) > 5 and call.id.startswith(text)]
    digest = next((call.screenshot for call in named or reversed(taken)), "")
    if not re.fullmatch(r"[0-9a-f]{64}", digest):
        raise NotFoundError("that call has no screenshot")
    image = b""
    with contextlib.closing(Contents(home)) as contents:
        if file := contents.open(digest):
            with file:
                image = file.read(MAX_SCREENSHOT_BYTES + 1)
    # Another host's journal could name any saved file.
    if not image.startswith(JPEG) or len(image) > MAX_SCREENSHOT_BYTES:
        raise NotFoundError("its screenshot is not here: it stays on the host that took it")
    return image
