"""Captured text, made safe to store and to show."""

import re
import shlex
from collections.abc import Iterable
from typing import Any

import msgspec

# Python carries a byte that is not UTF-8 as one of these code points.
_UNDECODABLE = re.compile("[\udc80-\udcff]")
_NAMED_CONTROLS = {"\n": r"\n", "\r": r"\r", "\t": r"\t"}
# JSON leaves these raw, yet terminals obey them or readers split lines at them.
_RISKY_IN_JSON = {
    code: f"\\u{code:04x}"
    for code in (*range(0x7F, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A))
}


def decode(raw: bytes) -> str:
    return raw.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def has_undecodable_bytes(text: str) -> bool:
    return not text.isascii() and _UNDECODABLE.search(text) is not None


def escape_bytes(text: str) -> str:
    r"""Write each byte that is not UTF-8 as \xNN, and double backslashes to keep that exact."""
    return encode(text.replace("\\", "\\\\")).decode("utf-8", "backslashreplace")


def storable(text: str) -> str:
    return escape_bytes(text) if has_undecodable_bytes(text) else text


def well_formed(text: str) -> str:
    """JSON can hold half of a character, which UTF-8 cannot."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def printable(text: str) -> str:
    """Spell out whatever a terminal would obey or hide: escapes, newlines, direction marks."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else _spell(char) for char in text)


def _spell(char: str) -> str:
    if char in _NAMED_CONTROLS:
        return _NAMED_CONTROLS[char]
    code = ord(char)
    if code < 0x80 or 0xDC80 <= code <= 0xDCFF:
        return f"\\x{code & 0xFF:02x}"
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"


def json_line(value: Any) -> bytes:
    line = msgspec.json.encode(value)
    if not line.isascii() or b"\x7f" in line:
        line = line.decode().translate(_RISKY_IN_JSON).encode()
    return line + b"\n"


def shorten(text: str, width: int) -> str:
    """Cut from the middle: the end of a path or command often matters most."""
    if len(text) <= width:
        return text
    tail = (width - 1) // 3
    return f"{text[: width - 1 - tail]}…{text[len(text) - tail :]}"


def command_line(argv: Iterable[str]) -> str:
    return " ".join(_quoted(argument) for argument in argv)


def _quoted(argument: str) -> str:
    if "'" in argument and not re.search(r'["$`\\]', argument):
        return f'"{argument}"'
    return shlex.quote(argument)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(number: int) -> str:
    for unit, factor in (("GB", 10**9), ("MB", 10**6), ("kB", 1000)):
        if number >= factor:
            return f"{number / factor:.1f} {unit}"
    return f"{number} B"


def time_left(nanoseconds: int) -> str:
    seconds = max(0, nanoseconds // 10**9)
    return f"{seconds}s" if seconds < 60 else duration(nanoseconds)


def duration(nanoseconds: int) -> str:
    seconds = nanoseconds / 1e9
    if seconds < 60:
        return f"{seconds:.1f}s" if seconds >= 1 else f"{seconds * 1000:.0f}ms"
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}m{rest:02d}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02d}m"
