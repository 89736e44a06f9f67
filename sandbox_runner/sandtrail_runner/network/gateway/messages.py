"""What a recorder and its gateway say to each other. The recorder redacts what it is told."""

import socket
from collections.abc import Iterator
from typing import Final

import msgspec

from sandtrail.model.events import Event
from sandtrail.model.records import SpanRecord
from sandtrail.options.network import NetworkOptions
from sandtrail.protocol.frames import CHUNK_BYTES, MAX_PAYLOAD_BYTES, Frame, FrameReader

PROXY_SOCKET: Final = "gateway.sock"
CUT: Final = "cut off when the sandbox ended, with data still to deliver"
BUNDLE_NAME: Final = "ca-bundle.pem"
# The link to the sandbox, in the range that is reserved for benchmarks, so no real host has it.
GATEWAY_ADDRESS: Final = "198.19.255.1"
SANDBOX_ADDRESS: Final = "198.19.255.2"
PREFIX_LENGTH: Final = 30
TAP_NAME: Final = "tap0"
CONTINUED: Final = 1  # the type of a frame whose message goes on in the next


class Settings(msgspec.Struct, tag=True):
    options: NetworkOptions
    folder: str
    link: str  # veth, tap, or proxy for none
    tap_owner: int
    placeholder_key: bytes
    checks_connections: bool = False  # a rule may stop one
    holds_statements: bool = False
    asks_about_hosts: bool = False


class Ready(msgspec.Struct, tag=True):
    failure: str | None = None
    namespace: str | None = None
    looks_like_the_root_namespace: bool = False  # to runsc before release 20240807
    placeholders: dict[str, str] = {}


class Opened(msgspec.Struct, tag=True):
    """A flow as the sandbox addressed it. Through the proxy, the recorder knows that itself."""

    flow: int
    protocol: str
    address: str
    port: int
    source_port: int


class Happened(msgspec.Struct, tag=True):
    flow: int
    event: Event | None
    is_last: bool = False
    head: str = ""  # of a request, and the start of its body: to be searched for secrets
    body: str = ""


class Asked(msgspec.Struct, tag=True):
    """The gateway holds an act, or its next bytes, until the rules have judged it."""

    flow: int
    number: int
    event: Event
    headers: list[tuple[bytes, bytes]] = []
    data: bytes = b""
    approved: tuple[str, ...] = ()  # rules that a person has waived for this act


class Judged(msgspec.Struct, tag=True):
    number: int
    refusal: str | None = None
    secrets: tuple[str, ...] = ()  # that leak
    leaks: tuple[str, ...] = ()
    approved: tuple[str, ...] = ()
    was_held: bool = False  # for a person


class Answered(msgspec.Struct, tag=True):
    """Sent before the sandbox has the answer. With each address goes the one that it stands for."""

    name: str
    addresses: dict[str, str | None]


class Spanned(msgspec.Struct, tag=True):
    """A model call, a tool call that it asks for, or the result of one."""

    flow: int
    span: SpanRecord


class Unread(msgspec.Struct, tag=True):
    """An exchange with a model was carried, but not all of it could be read."""

    reason: str
    hides_results: bool = False


class Ping(msgspec.Struct, tag=True):
    """Either side sends it, and the other returns it after all that it had to do or say before."""

    number: int
    is_reply: bool = False


class Idle(msgspec.Struct, tag=True):
    moment: float  # by the monotonic clock


class Stop(msgspec.Struct, tag=True):
    pass


_Report = Ready | Opened | Happened | Asked | Answered | Spanned | Unread | Idle
Message = _Report | Settings | Judged | Ping | Stop
_decoder: Final[msgspec.msgpack.Decoder[Message]] = msgspec.msgpack.Decoder(Message)


def frame_of(message: Message) -> Frame:
    return Frame(0, 0, msgspec.msgpack.encode(message))


def frames_of(message: Message) -> Iterator[Frame]:
    """For the gateway's reports, since a tool's result can be larger than a frame."""
    whole = frame_of(message).payload
    for start in range(0, len(whole), MAX_PAYLOAD_BYTES):
        end = start + MAX_PAYLOAD_BYTES
        yield Frame(CONTINUED if end < len(whole) else 0, 0, whole[start:end])


def message_in(frame: Frame) -> Message:
    return _decoder.decode(frame.payload)


def first_message(connection: socket.socket) -> Message | None:
    reader, frames = FrameReader(), list[Frame]()
    while not frames and (data := connection.recv(CHUNK_BYTES)):
        frames = reader.feed(data)
    return message_in(frames[0]) if frames else None
