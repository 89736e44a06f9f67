"""The hub protocol, in MessagePack: a host posts a Delivery, and gets a Receipt."""

import re
from typing import Annotated, Final, Literal

import msgspec

from sandtrail.model.api import ApprovalList
from sandtrail.model.approvals import Approval
from sandtrail.model.records import SandboxRecord
from sandtrail.protocol.control import Decide

VERSION: Final = 1
ROUTE: Final = "/api/v1/deliveries"
MEDIA_TYPE: Final = "application/msgpack"
SEAL_HEADER: Final = "Sandtrail-Seal"
PURPOSE: Final = b"delivery"
MAX_BYTES: Final = 320 * 2**20
MAX_PARTS: Final = 500
_MAX_OUTCOMES: Final = 10_000
JOURNAL_ID: Final = re.compile(r"\A[0-9a-f]{20}\Z")
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class Part(msgspec.Struct):
    """Whole entries of one journal. A sandbox's part ends in a seal, unless its recorder died."""

    id: Annotated[str, msgspec.Meta(pattern=JOURNAL_ID.pattern)]
    is_of_a_sandbox: bool  # or else of the host's spans and actions
    offset: _Count
    entries: bytes
    is_all: bool  # it reaches the journal's present end
    is_last: bool  # and the journal will not grow


class Order(msgspec.Struct):
    id: str
    sandbox_id: str
    verb: Literal["pause", "resume", "stop", "decide"]
    decision: Decide | None = None


class Outcome(msgspec.Struct):
    order: str
    sandbox: SandboxRecord | None = None
    failure: str | None = None
    approval: Approval | None = None  # that was decided


class Delivery(msgspec.Struct):
    """A delivery without parts is a heartbeat."""

    format: int
    version: Annotated[str, msgspec.Meta(max_length=64)]
    host: Annotated[str, msgspec.Meta(max_length=256)]
    lag_seconds: Annotated[float, msgspec.Meta(ge=0, le=1e12)]
    waiting_bytes: _Count
    parts: Annotated[list[Part], msgspec.Meta(max_length=MAX_PARTS)] = []
    outcomes: Annotated[list[Outcome], msgspec.Meta(max_length=_MAX_OUTCOMES)] = []
    held: ApprovalList = msgspec.field(default_factory=ApprovalList)  # all that waits now


class Receipt(msgspec.Struct):
    hub: str  # its key. A new hub has none of what was sent before
    offsets: dict[str, int] = {}  # how far it holds each journal, on disk
    closed: list[str] = []
    closed_in_all: int = 0  # if the host knows of more, the hub was restored from a backup
    refusals: dict[str, str] = {}
    orders: list[Order] = []
