"""Tells a file that was wiped from one that was edited."""

import zlib
from collections.abc import Iterable
from typing import Final

from sandtrail.changes.content.outcome import Outcome
from sandtrail.model.text import size

HEAD_BYTES: Final = 4096
_MIN_NOISE_BYTES: Final = 16
_CONTROLS: Final = bytes(set(range(32)) - set(b"\b\t\n\v\f\r\x1b"))
_WIDE_TEXT: Final = (b"\xff\xfe", b"\xfe\xff")
_COMPRESSED: Final = (b"\x1f\x8b\x08", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh", b"PK\3\4")


def emptied(
    old_size: int, old_head: bytes, new_head: bytes, new_pieces: Iterable[bytes]
) -> Outcome | None:
    """A head is a file's first `HEAD_BYTES`. The rest is read only if that is all zeros."""
    if not new_head:
        words = "emptied"
    elif not new_head.strip(b"\0"):
        was_blank = not old_head.strip(b"\0")
        if was_blank or any(piece.strip(b"\0") for piece in new_pieces):
            return None
        words = "filled with zeros"
    elif _is_noise(new_head) and old_head and not _share_of_controls(old_head):
        words = "text overwritten with binary noise"
    else:
        return None
    return Outcome("emptied", f"{words}, was {size(old_size)}", "data")


def _share_of_controls(data: bytes) -> float:
    return 1 - len(data.translate(None, _CONTROLS)) / len(data)


def _is_noise(data: bytes) -> bool:
    """A tenth of random or encrypted bytes are controls, and they do not compress."""
    if len(data) < _MIN_NOISE_BYTES or data.startswith(_WIDE_TEXT + _COMPRESSED):
        return False
    if not _share_of_controls(data) or data.isascii():
        return False
    return len(zlib.compress(data, 1)) > 0.95 * len(data)
