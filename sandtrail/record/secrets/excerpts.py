"""Tells a credential file's content from the use of a value that is in that file.

A request may be refused for this, so bytes that a client could have written count as use.
"""

import contextlib
import functools
import json
import re
import urllib.parse
from typing import Final, NamedTuple

from sandtrail.record.secrets import encodings
from sandtrail.record.secrets.files import Place, Secret
from sandtrail.record.secrets.matching import compiled, literal

_NEIGHBOUR_BYTES: Final = 32  # of the lines before or after, which no client repeats by chance
_MIN_NEIGHBOUR_BYTES: Final = 4
_DOCUMENT_CHARS: Final = 1024  # on both sides, since a request may have many of the same fields
_MAX_REQUEST_FIELDS: Final = 6
_BLANKS: Final = b" \t\r\n+"  # a form writes a space as a plus
_HEADER: Final = r"(?i)(?:authorization|cookie|x-[\w-]+|api-?key|private-token): "
_LINE_START, _LINE_END = r"(?:\A|[\n\x00])[ \t]*", r"[ \t]*(?:\z|[\r\n\x00])"


class Excerpt(NamedTuple):
    """Any one of these shows that the file itself was sent."""

    without_blanks: tuple[bytes, ...] = ()
    pattern: str | None = None


def excerpt_of(text: str, secret: Secret, place: Place) -> Excerpt:
    if re.match(r'\s*(?:<|\{|\[\s*[{"\[])', text):
        return _of_a_document(text, secret, place)
    start = text.rfind("\n", 0, secret.start) + 1
    end = text.find("\n", secret.end) + 1 or len(text)
    start, end = max(start, secret.start - _DOCUMENT_CHARS), min(end, secret.end + _DOCUMENT_CHARS)
    if re.match(_HEADER, text[start:end]):
        return Excerpt()
    line = text[start:end].strip()
    before = _squeezed(text[max(0, start - _DOCUMENT_CHARS) : start].encode())[-_NEIGHBOUR_BYTES:]
    after = _squeezed(text[end : end + _DOCUMENT_CHARS].encode())[:_NEIGHBOUR_BYTES]
    own = _squeezed(line.encode())
    sides = (before + own, own + after)
    return Excerpt(
        tuple(side for side in sides if len(side) >= len(own) + _MIN_NEIGHBOUR_BYTES),
        _as_a_line(line, secret, is_all=line == text.strip()),
    )


def _as_a_line(line: str, secret: Secret, *, is_all: bool) -> str:
    written = literal(line.encode())
    with_its_end = written + r"[ \t]*\n"
    # A multipart field or a header ends with CR LF, and a form with nothing.
    if line == secret.value or re.match(r"[\w-]+: |[a-z_]+=|\w+://", line):
        return _LINE_START + with_its_end
    patterns = [_LINE_START + written + _LINE_END]
    if is_all:  # as a field's value
        patterns += [r"""["'=]""" + with_its_end, r'(?:=|": ?")' + written + r'(?:\z|[&"\s])']
    return "|".join(patterns)


def _of_a_document(text: str, secret: Secret, place: Place) -> Excerpt:
    if not _could_be_a_request(text):
        around = text[max(0, secret.start - _DOCUMENT_CHARS) : secret.end + _DOCUMENT_CHARS]
        return Excerpt((_squeezed(around.encode()),))
    if place is not Place.CREDENTIALS:
        return Excerpt()
    # A client that sends the same fields would not lay them out as the file does.
    lines = [literal(line.encode()) for line in text.strip().splitlines()]
    return Excerpt(pattern=r"[\r\n]*".join(lines) + (r"\r?\n" if len(lines) == 1 else ""))


def _could_be_a_request(text: str) -> bool:
    with contextlib.suppress(ValueError, RecursionError):
        if len(text) <= 4 * _DOCUMENT_CHARS and isinstance(fields := json.loads(text), dict):
            is_flat = not any(isinstance(field, dict) for field in fields.values())
            return is_flat and len(fields) <= _MAX_REQUEST_FIELDS
    return False


class Sent:
    """Data that leaves, as it is and with each kind of escape undone."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    @functools.cached_property
    def _views(self) -> list[tuple[bytes, bytes]]:
        views = {self._data, urllib.parse.unquote_to_bytes(self._data.replace(b"+", b" "))}
        return [(view, _squeezed(view)) for view in views | set(map(encodings.unescaped, views))]

    def has(self, excerpt: Excerpt) -> bool:
        return any(
            any(part in squeezed for part in excerpt.without_blanks)
            or (excerpt.pattern and compiled(excerpt.pattern).search(view))
            for view, squeezed in self._views
        )


def _squeezed(data: bytes) -> bytes:
    return encodings.unescaped(data).translate(None, _BLANKS + b"\\")
