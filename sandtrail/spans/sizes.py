"""Measures a request before it is parsed: two bytes of it can become an object of 200."""

from collections import Counter
from typing import Any, Final

_VARINT, _FIXED_64, _DELIMITED, _FIXED_32 = 0, 1, 2, 5  # protobuf's wire types
_MAX_DEPTH: Final = 100  # as in protobuf's parser


def has_more_values(json: bytes, most: int) -> bool:
    """Whether its arrays and objects have more than about `most` members in all."""

    def members(text: bytes) -> int:
        return sum(map(text.count, (b",", b"[", b"{")))

    if len(json) <= most or members(json) <= most:
        return False
    plain = json.replace(b"\\\\", b"").replace(b'\\"', b"")
    if plain.count(b'"') > 4 * most:  # a member has at most a key and a string
        return True
    return members(b"".join(plain.split(b'"')[::2])) > most


class TooManyError(Exception):
    def __init__(self, kind: str) -> None:
        self.kind = kind


def check_protobuf(body: bytes, descriptor: Any, limits: dict[str, int]) -> None:
    """`limits` has "fields", "messages", and the names of any types with a limit of their own.

    Raises ValueError if the body is malformed.
    """
    counts = Counter[str]()
    fields_left, messages_left = limits["fields"], limits["messages"]
    around: list[tuple[int, Any]] = []  # the end and the type of each enclosing message
    at, end = 0, len(body)
    while at < end or around:
        if at >= end:
            end, descriptor = around.pop()
            continue
        if (fields_left := fields_left - 1) < 0:
            raise TooManyError("fields")
        tag, at = _varint(body, at)
        if (wire_type := tag & 7) not in (_VARINT, _DELIMITED):
            at += {_FIXED_64: 8, _FIXED_32: 4}.get(wire_type, 0)  # a group's tag stands alone
            continue
        size, at = _varint(body, at)
        if wire_type == _VARINT:
            continue
        if at + size > end or len(around) > _MAX_DEPTH:
            raise ValueError("a field is cut, or lies too deep")
        field = descriptor.fields_by_number.get(tag >> 3)
        if not (inner := field and field.message_type):
            at += size
            continue
        if (messages_left := messages_left - 1) < 0:
            raise TooManyError("messages")
        if (name := inner.name) in limits:
            counts[name] += 1
            if counts[name] > limits[name]:
                raise TooManyError(name)
        around.append((end, descriptor))
        end, descriptor = at + size, inner


def _varint(body: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    for byte in body[at : at + 10]:
        value, shift, at = value | (byte & 127) << shift, shift + 7, at + 1
        if byte < 128:
            return value, at
    raise ValueError("a number has no end")
