"""The few fields of gVisor's trace messages that Sandtrail reads, by their wire numbers.

Text is declared as bytes, so that no content can make a message undecodable.
"""

import functools
import struct
from types import SimpleNamespace
from typing import Any, Final

from sandtrail_probes import native

HEADER: Final = struct.Struct("<HHI")  # header size, message type, messages dropped so far
HANDSHAKE: Final = b"\x08\x01"  # protocol version 1
MAX_PACKET_BYTES: Final = 4 * 1024 * 1024 + 4096  # not a power of two, for the caches

_WHO: Final = "tid:2:int32 pid:4:int32 container:6:bytes"
_SYSCALL: Final = "context:1:Context exit:2:Exit"
# Message name -> its type number on the wire, and its fields as name:number:type.
SCHEMA: Final = {
    "Credentials": (None, "uid:1:uint gid:4:uint"),
    "Context": (None, f"time:1:int {_WHO} credentials:7:Credentials cwd:8:bytes"),
    "Exit": (None, "result:1:int errno:2:int"),
    "Start": (1, "context:1:Context id:2:bytes cwd:3:bytes argv:4:list env:5:list"),
    "Clone": (2, "context:1:Context tid:3:int32 pid:4:int32 flags:6:uint"),
    "Loaded": (3, "context:1:Context binary:2:bytes argv:3:list env:4:list"),
    "ProcessExit": (4, "context:1:Context status:2:int32"),
    "ThreadExit": (5, "context:1:Context status:2:int32"),
    "Raw": (6, f"{_SYSCALL} number:4:uint " + " ".join(f"a{n}:{n + 5}:uint" for n in range(6))),
    "Open": (7, f"{_SYSCALL} fd:4:int folder:5:bytes name:6:bytes flags:7:uint"),
    "Close": (8, f"{_SYSCALL} fd:4:int"),
    "Connect": (10, f"{_SYSCALL} fd:4:int address:6:bytes"),
    "Exec": (11, f"{_SYSCALL} folder:5:bytes name:6:bytes argv:7:list"),
    "Socket": (12, f"{_SYSCALL} family:4:int32 type:5:int32 protocol:6:int32"),
    "Pipe": (17, f"{_SYSCALL} flags:4:uint reader:5:int32 writer:6:int32"),
    "Fcntl": (18, f"{_SYSCALL} fd:4:int32 command:6:int32 argument:7:int"),
    "Dup": (19, f"{_SYSCALL} fd:4:int32 flags:7:uint"),
    "Bind": (24, f"{_SYSCALL} fd:4:int32 address:6:bytes"),
    "Accept": (25, f"{_SYSCALL} fd:4:int32 address:6:bytes flags:7:int32"),
    "SocketPair": (33, f"{_SYSCALL} type:5:int32 first:7:int32 second:8:int32"),
}

TYPE_NUMBERS: Final = {name: number for name, (number, _) in SCHEMA.items() if number}
_NAMES: Final = {number: name for name, number in TYPE_NUMBERS.items()}
_NUMBERS: Final = ("int", "int32", "uint")

Message = Any  # a namespace with its fields, and `has_returned`


def parse(packet: bytes) -> Message:
    """A packet of a known type. Raises ValueError."""
    header_size, message_type, _ = HEADER.unpack_from(packet)
    return _message(_NAMES[message_type], packet[header_size:])


def _message(name: str, body: bytes) -> Message:
    by_tag, defaults = _layout_of(name)
    values = defaults.copy()
    found: list[tuple[int, Any]] = native.fields_of(body)
    for tag, value in found:
        field, kind = by_tag.get(tag, ("", ""))
        if kind == "list":
            values[field] = values[field] or []
            values[field].append(value)
        elif kind in SCHEMA:
            values[field] = _message(kind, value)
        elif kind == "int32":
            values[field] = (value + 2**31) % 2**32 - 2**31
        elif kind:
            values[field] = value % 2**64 if kind == "uint" else value
    return SimpleNamespace(**values, has_returned=values.get("exit") is not defaults.get("exit"))


@functools.cache
def _layout_of(name: str) -> tuple[dict[int, tuple[str, str]], dict[str, Any]]:
    """Each field's name and kind by its tag on the wire, and its value when it is left out."""
    by_tag, defaults = {}, {}
    for field, number, kind in (field.split(":") for field in SCHEMA[name][1].split()):
        by_tag[int(number) << 3 | (0 if kind in _NUMBERS else 2)] = field, kind
        empty = {"bytes": b"", "list": ()}.get(kind, 0)
        defaults[field] = _message(kind, b"") if kind in SCHEMA else empty
    return by_tag, defaults
