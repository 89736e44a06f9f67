"""The few fields of gVisor's trace messages that Sandtrail reads, by their wire numbers.

Text is declared as bytes, so that no content can make a message undecodable.
"""

import struct
from typing import Any, Final

HEADER: Final = struct.Struct("<HHI")  # header size, message type, messages dropped so far
HANDSHAKE: Final = b"\x08\x01"  # protocol version 1
MAX_PACKET_BYTES: Final = 4 * 1024 * 1024 + 4096  # not a power of two, for the caches

_WHO: Final = "tid:2:int32 pid:4:int32 container:6:bytes"
_SYSCALL: Final = "context:1:Context exit:2:Exit"
# Message name -> its type number on the wire, and its fields as name:number:type.
_SCHEMA: Final = {
    "Credentials": (None, "uid:1:uint gid:4:uint"),
    "Context": (None, f"time:1:int {_WHO} credentials:7:Credentials cwd:8:bytes"),
    "Envelope": (None, "context:1:Context"),  # how every message begins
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

Message = Any  # its class is made at run time


def _build() -> dict[str, Any]:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    of = descriptor_pb2.FieldDescriptorProto
    scalars = {
        "int": of.TYPE_INT64, "int32": of.TYPE_INT32, "uint": of.TYPE_UINT64,
        "bytes": of.TYPE_BYTES, "list": of.TYPE_BYTES,
    }  # fmt: skip
    file = descriptor_pb2.FileDescriptorProto(name="seccheck", package="sandtrail", syntax="proto3")
    for name, (_, fields) in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for field_name, number, kind in (field.split(":") for field in fields.split()):
            field = message.field.add(name=field_name, number=int(number))
            field.label, field.type = of.LABEL_OPTIONAL, scalars.get(kind, of.TYPE_MESSAGE)
            if kind == "list":
                field.label = of.LABEL_REPEATED
            if kind not in scalars:
                field.type_name = f".sandtrail.{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"sandtrail.{name}"))
        for name in _SCHEMA
    }


class _Classes(dict[str, Any]):
    """Built on first use, so that importing protobuf can overlap with runsc's start."""

    def __missing__(self, name: str) -> Any:
        self.update(built := _build())
        return built[name]


CLASSES: Final = _Classes()
TYPE_NUMBERS: Final = {name: number for name, (number, _) in _SCHEMA.items() if number}
