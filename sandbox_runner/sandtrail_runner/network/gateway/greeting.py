"""What a client's first bytes say: TLS with a server name, HTTP, or neither."""

import re
from dataclasses import dataclass
from typing import Final

MAX_BYTES: Final = 64 * 1024
_HANDSHAKE: Final = b"\x16\x03"
_SERVER_NAME, _PROTOCOLS = 0, 16
_METHODS: Final = [
    f"{method} ".encode()
    for method in ("GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS", "PATCH", "CONNECT", "TRACE")
]
_REQUEST_LINE: Final = re.compile(rb"[\r\n]*[!-~]+[ \t][^\n]*HTTP/1\.\d[ \t]*\r?\n", re.IGNORECASE)


@dataclass(frozen=True)
class Greeting:
    kind: str  # tls, http, http2, other, or broken
    name: str | None = None
    protocols: tuple[bytes, ...] = ()


def is_http(data: bytes) -> bool:
    return _REQUEST_LINE.match(data) is not None


def read_greeting(data: bytes) -> Greeting | None:
    """None if more bytes are needed."""
    if _HANDSHAKE.startswith(data[:2]):
        try:
            greeting = _client_hello(data)
        except ValueError:
            return Greeting("broken")
    elif data.startswith(b"PRI * HTTP/2"):
        greeting = Greeting("http2")
    elif is_http(data):
        greeting = Greeting("http")
    elif b"\n" in (start := data.lstrip(b"\r\n")):
        greeting = Greeting("other")
    else:
        may_be_http = any(method.startswith(start[: len(method)]) for method in _METHODS)
        greeting = None if may_be_http else Greeting("other")
    return greeting or (Greeting("broken") if len(data) >= MAX_BYTES else None)


class _Cursor:
    def __init__(self, data: bytes) -> None:
        self.rest = data

    def take(self, size: int) -> bytes:
        if size > len(self.rest):
            raise ValueError
        taken, self.rest = self.rest[:size], self.rest[size:]
        return taken

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "big")

    def vector(self, length_size: int) -> "_Cursor":
        return _Cursor(self.take(self.number(length_size)))


def _client_hello(data: bytes) -> Greeting | None:
    """It may be spread over any number of records."""
    message, position = b"", 0
    while len(message) < 4 or len(message) < 4 + int.from_bytes(message[1:4], "big"):
        end = position + 5 + int.from_bytes(data[position + 3 : position + 5], "big")
        if end > len(data):
            return None
        if not data.startswith(_HANDSHAKE, position):
            raise ValueError
        message, position = message + data[position + 5 : end], end
    hello = _Cursor(message[1:]).vector(3)
    hello.take(34)  # the version and the random
    for length_size in (1, 2, 1):  # the session, ciphers and compression
        hello.vector(length_size)
    extensions = hello.vector(2) if hello.rest else hello
    names, protocols = [], []
    while extensions.rest:
        kind, content = extensions.number(2), extensions.vector(2)
        listed = content.vector(2) if kind in (_SERVER_NAME, _PROTOCOLS) else _Cursor(b"")
        while listed.rest and kind == _SERVER_NAME:
            listed.take(1)
            names.append(listed.vector(2).rest[:300].decode("ascii", "backslashreplace"))
        while listed.rest:
            protocols.append(listed.vector(1).rest)
    if len(names) > 1:  # a server might choose the other one
        raise ValueError
    return Greeting("tls", names[0] if names else None, tuple(protocols))
