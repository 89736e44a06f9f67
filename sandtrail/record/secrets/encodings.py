"""How a value looks when it is escaped or encoded, wherever in longer data it stands."""

import base64
import codecs
import json
import re
import string
import urllib.parse
from collections.abc import Callable, Iterator
from typing import Final

from sandtrail.record.secrets.matching import literal

_ALPHANUMERIC: Final = (string.ascii_letters + string.digits).encode()
_SIGNS: Final = bytes(set(range(256)) - set(_ALPHANUMERIC))
_LOWER: Final = bytes(range(256)).lower()
_PERCENT_SIGN: Final = re.compile(
    rb"%(?:25)?(?:[0-289A-Fa-f][0-9A-Fa-f]|3[A-Fa-f]|[46]0|[57][B-Fb-f])"
)
_JSON_SIGN: Final = re.compile(rb"\\(?:[nrt]|u[0-9A-Fa-f]{4})")
_ANCHOR_CHARS: Final = 10
_MIN_ANCHOR_CHARS: Final = 6
_MAX_SOUGHT_BYTES: Final = 96  # of a long value, its encodings are known by this much
# What wrapping, a hex dump, a host's name or UTF-16 puts between two characters.
_BREAK: Final = r"(?:[\s.:\x00]|\\+[nrt]|%0[AaDd]|%20)"


def skeleton(data: bytes) -> bytes:
    """Only the letters and digits, in lower case: what no escaping or wrapping changes."""
    if ord("%") in data:
        data = _PERCENT_SIGN.sub(b"", data)
    if ord("\\") in data:
        data = _JSON_SIGN.sub(b"", data)
    return data.translate(_LOWER, _SIGNS)


def anchor(data: bytes) -> bytes:
    """A short part of the skeleton: from the end, since many tokens begin alike."""
    return skeleton(data)[-_ANCHOR_CHARS:]


def plain_anchors(value: bytes) -> set[bytes]:
    escaped = json.dumps(value.decode(errors="replace")).encode()
    quoted = urllib.parse.quote_from_bytes(value).encode()
    all_quoted = b"".join(b"%%%02x" % byte for byte in value)
    return set(map(anchor, (value, escaped, quoted, all_quoted)))


def mirrored(value: bytes) -> set[bytes]:
    rot13 = codecs.encode(value.decode("latin-1"), "rot13").encode("latin-1")
    return {value[::-1], rot13} - {value}


def _cores(value: bytes, encode: Callable[[bytes], bytes], bits: int, group: int) -> list[bytes]:
    """At each alignment, the characters that the bytes around the value do not change."""
    return [
        encode(bytes(shift) + value)[-(-8 * shift // bits) : 8 * (shift + len(value)) // bits]
        for shift in range(group)
    ]


def _base64(value: bytes) -> list[bytes]:
    return _cores(value, base64.b64encode, 6, 3)


def encoded(value: bytes) -> list[bytes]:
    """In base64, hex and base32."""
    value = value[-_MAX_SOUGHT_BYTES:]
    return [*_base64(value), value.hex().encode(), *_cores(value, base64.b32encode, 5, 5)]


def encoded_anchors(value: bytes) -> Iterator[bytes]:
    """Those of the value encoded once or twice. They only say that it is worth decoding."""
    if b"\n" in value:  # its line ends may be written in other ways
        value = max(reversed(value.split()), key=len)
    yield from map(anchor, encoded(value))
    value = value[-_MAX_SOUGHT_BYTES:]
    for inner in (*_base64(value), value.hex().encode()):
        # The first encoding may be wrapped, but not within both of two parts.
        half = min(len(inner) // 2, 9)
        for part in (inner[-half:], inner[-2 * half : -half]) if half >= 6 else (inner,):
            for outer in (*_base64(part), part.hex().encode()):
                if len(found := anchor(outer)) >= _MIN_ANCHOR_CHARS:
                    yield found


def plain_pattern(value: bytes, *, is_loose: bool) -> str:
    """It matches the value with any of its characters escaped; if loose, also broken or folded."""
    parts = []
    for piece in re.findall(r"\s+|.", value.decode(errors="surrogateescape"), re.ASCII | re.DOTALL):
        raw = piece.encode(errors="surrogateescape")
        if raw.isspace():
            parts.append(r"(?:[\s+]|\\+[nrt]|%0[9AaDd]|%20)" + ("*" if b"\n" in raw else "+"))
            continue
        quoted = "".join(f"%(?:25)?{byte:02x}" for byte in raw)
        if raw.isalnum():
            parts.append(f"(?:{piece}|(?i:{quoted}))" if len(value) <= 256 else piece)
        else:
            units = piece.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
            in_json = "".join(rf"\\+u{unit}" for unit in units)
            parts.append(rf"(?:\\*{literal(raw)}|(?i:{quoted}|{in_json}))")
    if not is_loose:
        return "".join(parts)
    return "(?i)" + (f"{_BREAK}{{0,3}}" if len(value) <= 256 else r"\s*").join(parts)


def encoded_pattern(core: bytes) -> str:
    """It matches in either case and alphabet, however it is wrapped."""
    signs = {"+": r"(?:[+ -]|%2b|\\u002b)", "/": r"(?:\\?/|_|%2f)"}
    return "(?i)" + f"{_BREAK}*".join(signs.get(char, char) for char in core.decode())


def unescaped(data: bytes) -> bytes:
    """With JSON's escapes undone, also where one string is inside another."""
    named = {b"n": b"\n", b"r": b"\r", b"t": b"\t"}

    def undo(match: re.Match[bytes]) -> bytes:
        if len(escape := match[1]) == 1:
            return named.get(escape, escape)
        return chr(int(escape[1:], 16)).encode(errors="replace")

    return re.sub(rb'\\{1,8}+(u[0-9a-fA-F]{4}|[nrt"/])', undo, data)
