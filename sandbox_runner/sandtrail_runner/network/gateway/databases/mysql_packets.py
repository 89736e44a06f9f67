"""The layouts of those packets of MySQL's that hold a statement or a database's name."""

from typing import Final

FULL: Final = 0xFFFFFF  # a packet of this size is continued in the next
WITH_DATABASE, COMPRESS, PROTOCOL_41, TLS = 0x8, 0x20 | 1 << 26, 0x200, 0x800
_SECURE_CONNECTION, _LONG_PASSWORD_DATA = 0x8000, 1 << 21
DEPRECATE_EOF, OPTIONAL_METADATA, QUERY_ATTRIBUTES = 1 << 24, 1 << 25, 1 << 27
_FIXED_SIZES: Final = {1: 1, 2: 2, 3: 4, 4: 4, 5: 8, 6: 0, 8: 8, 9: 4, 13: 2}  # by type


class Cursor:
    def __init__(self, data: bytes, position: int = 0) -> None:
        self.data, self.position = data, position

    def take(self, size: int) -> bytes:
        start, self.position = self.position, self.position + size
        if self.position > len(self.data):
            raise ValueError
        return self.data[start : self.position]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def length(self) -> int:
        first = self.number(1)
        return first if first < 0xFC else self.number({0xFC: 2, 0xFD: 3}.get(first, 8))

    def text(self) -> str:
        found = self.data[self.position :].partition(b"\0")[0]
        self.position += len(found) + 1
        return found.decode(errors="replace")


def packet(sequence: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3, "little") + bytes((sequence & 0xFF,)) + payload


def error_packet(sequence: int, words: str) -> bytes:
    """ER_SPECIFIC_ACCESS_DENIED_ERROR. Clients keep 512 bytes of a message."""
    text = words.encode(errors="replace")[:511].decode(errors="ignore").encode()
    return packet(sequence, b"\xff" + (1227).to_bytes(2, "little") + b"#42000" + text)


def read_greeting(payload: bytes) -> tuple[int, int]:
    """The server's capabilities and status."""
    cursor = Cursor(payload, 1)
    cursor.text()
    cursor.take(13)  # the connection's id, and the start of the challenge
    low, _, status, high = (cursor.number(size) for size in (2, 1, 2, 2))
    return low | high << 16, status


def database_in_login(payload: bytes, capabilities: int) -> str:
    cursor = Cursor(payload, 32)
    cursor.text()
    if capabilities & _LONG_PASSWORD_DATA:
        cursor.take(cursor.length())
    elif capabilities & _SECURE_CONNECTION:
        cursor.take(cursor.number(1))
    else:
        cursor.text()
    return cursor.text() if capabilities & WITH_DATABASE else ""


def database_in_change_of_user(payload: bytes) -> str:
    cursor = Cursor(payload, 1)
    cursor.text()
    cursor.take(cursor.number(1))
    return cursor.text()


def text_of_query(payload: bytes, capabilities: int) -> bytes:
    """Since MySQL 8.0.23, named values may come before it."""
    cursor = Cursor(payload, 1)
    if capabilities & QUERY_ATTRIBUTES:
        count, _ = cursor.length(), cursor.length()
        if count > 0xFFFF:
            raise ValueError
        if count:
            nulls, _ = cursor.number((count + 7) // 8), cursor.take(1)
            types = [(cursor.number(2) & 0xFF, cursor.take(cursor.length())) for _ in range(count)]
            for n, (kind, _) in enumerate(types):
                if not nulls >> n & 1:
                    cursor.take(_FIXED_SIZES[kind] if kind in _FIXED_SIZES else cursor.length())
    return payload[cursor.position :]
