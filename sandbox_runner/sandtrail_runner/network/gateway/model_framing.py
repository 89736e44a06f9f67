"""Splits a model's answer into its JSON documents, however it is framed and as it arrives."""

import base64
import re
import struct
import zlib
from collections.abc import Iterator
from typing import Final

from sandtrail.spans.loose_json import as_dict, parsed

_END_OF_LINE: Final = re.compile(rb"\r\n|\n|\r")
_JSON_TOKEN: Final = re.compile(rb'\\.?|["{}]', re.DOTALL)
_PRELUDE: Final = struct.Struct(">III")  # a message's length, its headers' length, their CRC-32
_CRC_BYTES: Final = 4
# By a header's type. Bytes and strings, types 6 and 7, state their own length.
_VALUE_BYTES: Final = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


class FramingError(Exception):
    """The rest of the answer cannot be split."""


class Framing:
    """One document, and the base of the streams. What is no JSON comes out as None."""

    def __init__(self) -> None:
        self._unread = bytearray()

    def feed(self, data: bytes) -> Iterator[object]:
        self._unread += data
        yield from ()

    def finish(self) -> Iterator[object]:
        if self._unread:
            yield parsed(bytes(self._unread))


class ServerSentEvents(Framing):
    def __init__(self) -> None:
        super().__init__()
        self._data: list[bytes] = []

    def feed(self, data: bytes) -> Iterator[object]:
        self._unread += data
        if not _END_OF_LINE.search(data):
            return
        held = self._unread.endswith(b"\r")  # its \n may follow
        *lines, rest = _END_OF_LINE.split(self._unread[: len(self._unread) - held])
        self._unread = bytearray(rest + b"\r" * held)
        for line in lines:
            if line.startswith((b"data:", b"\xef\xbb\xbfdata:")):
                self._data.append(line.partition(b":")[2])
            elif not line:
                event, self._data = b"\n".join(self._data).strip(), []
                if event not in (b"", b"[DONE]"):
                    yield parsed(event)

    def finish(self) -> Iterator[object]:
        return self.feed(b"\n\n")


class JsonArray(Framing):
    """Gemini's stream without `alt=sse`: an array whose objects arrive one by one."""

    def __init__(self) -> None:
        super().__init__()
        self._scanned = self._depth = 0
        self._is_in_string = False

    def feed(self, data: bytes) -> Iterator[object]:
        self._unread += data
        while (token := _JSON_TOKEN.search(self._unread, self._scanned)) and token[0] != b"\\":
            self._scanned = token.end()
            if token[0] == b'"':
                self._is_in_string = not self._is_in_string
            elif token[0] in b"{}" and not self._is_in_string:
                self._depth += 1 if token[0] == b"{" else -1
                if self._depth <= 0:
                    member = bytes(self._unread[: self._scanned]).lstrip(b"[, \t\r\n")
                    del self._unread[: self._scanned]
                    self._scanned = self._depth = 0
                    yield parsed(member)
        # A backslash at the end waits for what it escapes.
        self._scanned = token.start() if token else len(self._unread)

    def finish(self) -> Iterator[object]:
        if self._unread.strip(b"[] \t\r\n"):
            yield None


class AwsEventStream(Framing):
    """Bedrock's binary stream. botocore decodes it too, but is 30 MB for these few lines."""

    def feed(self, data: bytes) -> Iterator[object]:
        self._unread += data
        while len(self._unread) >= _PRELUDE.size:
            length, header_bytes, crc = _PRELUDE.unpack_from(self._unread)
            body_at = _PRELUDE.size + header_bytes
            if zlib.crc32(self._unread[:8]) != crc or length < body_at + _CRC_BYTES:
                raise FramingError
            if len(self._unread) < length:
                return
            message = bytes(self._unread[:length])
            del self._unread[:length]
            if zlib.crc32(message[:-_CRC_BYTES]) != int.from_bytes(message[-_CRC_BYTES:]):
                raise FramingError
            headers = _aws_headers(message[_PRELUDE.size : body_at])
            yield _aws_document(headers, parsed(message[body_at:-_CRC_BYTES]))

    def finish(self) -> Iterator[object]:
        if self._unread:
            yield None


def framing_of(start: bytes) -> Framing:
    """By the first byte that is no space, because proxies drop or change the Content-Type."""
    known = {b"{": Framing, b"[": JsonArray, b"\0": AwsEventStream, b"\1": AwsEventStream}
    return known.get(start[:1], ServerSentEvents)()


def _aws_headers(raw: bytes) -> dict[str, str]:
    headers, at = {}, 0
    try:
        while at < len(raw):
            type_at = at + 1 + raw[at]
            name, kind, at = raw[at + 1 : type_at], raw[type_at], type_at + 1
            if kind in (6, 7):
                size, at = int.from_bytes(raw[at : at + 2]), at + 2
            else:
                size = _VALUE_BYTES[kind]
            headers[name.decode("latin-1")] = raw[at : at + size].decode(errors="replace")
            at += size
    except LookupError as error:
        raise FramingError from error
    return headers


def _aws_document(headers: dict[str, str], payload: object) -> object:
    if headers.get(":message-type") != "event":
        said = as_dict(payload).get("message") or headers.get(":error-message")
        return {"error": said or headers.get(":exception-type") or "an error"}
    if (kind := headers.get(":event-type")) != "chunk":
        return None if payload is None else {kind: payload}
    try:  # InvokeModel wraps the model's own event
        return parsed(base64.b64decode(as_dict(payload)["bytes"]))
    except (KeyError, TypeError, ValueError):
        return None
