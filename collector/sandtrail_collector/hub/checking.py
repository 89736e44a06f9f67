"""Checks a piece of a host's journal before the hub keeps it. Nothing here does I/O."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final

import msgspec

from sandtrail import CallRecord, SandboxRecord, SandtrailError, SpanRecord
from sandtrail.model.changes import Change
from sandtrail.model.events import MAX_TIME_NS, Event
from sandtrail.model.findings import SEVERITIES, Finding
from sandtrail.model.records import ActionRecord
from sandtrail.record import journal
from sandtrail.record.journal import Entry, Kind, Position
from sandtrail.record.seals import Seal
from sandtrail.spans.sizes import has_more_values
from sandtrail_collector.hub.messages import Part
from sandtrail_collector.ingest.sandbox_loader import is_its_own

_STRUCTS: Final[dict[Kind, Any]] = {
    Kind.SANDBOX: SandboxRecord, Kind.CALL: CallRecord, Kind.EVENTS: Event, Kind.SPANS: SpanRecord,
    Kind.FINDINGS: Finding, Kind.CHANGES: Change, Kind.ACTIONS: ActionRecord, Kind.SEAL: Seal,
}  # fmt: skip
_MAX_VALUES: Final = 5_000_000  # in one entry, which is decoded at once
_FILLED_IN: Final = {"sandbox", "sandbox_id", "host"}  # for an event, when it is loaded


class Progress(msgspec.Struct):
    """How far the hub holds one journal."""

    host: str
    key: str
    offset: int = Position().offset
    link: bytes = Position().link
    events: int = 0
    is_closed: bool = False


def whole_entries(part: Part, progress: Progress) -> Iterator[Entry]:
    position, name = Position(progress.offset, progress.link), Path(part.id + journal.SUFFIX)
    for entry in journal.entries_in(io.BytesIO(part.entries), name, position):
        if has_more_values(entry.lines, _MAX_VALUES):
            raise SandtrailError(f"an entry in it has more than {_MAX_VALUES:,} values")
        position = entry.end
        yield entry
    if position.offset != part.offset + len(part.entries):
        raise SandtrailError("it ends within an entry")


def checked(part: Part, before: Progress) -> Progress:
    """The progress after a sandbox's part. Raises with the reason to refuse it."""
    after, is_sealed = msgspec.structs.replace(before), True
    for entry in whole_entries(part, before):
        is_first = after.offset == Position().offset
        if after.is_closed or (is_first and entry.kind != Kind.SANDBOX):
            raise SandtrailError("it has entries outside its start and its last seal")
        items = _items(entry)
        if is_sealed := entry.kind == Kind.SEAL:
            if items[0].key != after.key or not items[0].is_genuine(b"journal", after.link):
                raise SandtrailError(
                    "it was rewritten, or is sealed with another key than the host's"
                )
            after.is_closed = items[0].is_final
        _check_content(entry.kind, items, part.id, after)
        after.offset, after.link = entry.end.offset, entry.end.link
    if not (is_sealed or part.is_last):
        raise SandtrailError("it does not end in a seal")
    after.is_closed |= part.is_last
    return after


def _items(entry: Entry) -> list[Any]:
    """Decode strictly: ClickHouse gets the same bytes, and must not read them differently."""
    if not (struct := _STRUCTS.get(entry.kind)):
        raise SandtrailError(f"a sandbox's journal holds no {entry.kind.name.lower()}")
    try:
        items: list[Any] = msgspec.json.Decoder(struct).decode_lines(entry.lines)
        tables = msgspec.json.Decoder(dict[str, Any]).decode_lines(entry.lines)
        is_plain = msgspec.json.Encoder().encode_lines(tables) == entry.lines
    except (ValueError, RecursionError) as error:
        raise SandtrailError(f"it is malformed: {str(error)[:200]}") from error
    is_single = entry.kind in (Kind.SANDBOX, Kind.CALL, Kind.SEAL)
    if not (is_plain and items) or (is_single and len(items) > 1):
        raise SandtrailError("it is not written as Sandtrail writes")
    known = set(struct.__struct_fields__) - (_FILLED_IN if struct is Event else set())
    if unknown := set().union(*tables) - known:
        raise SandtrailError(
            f"it has the field {min(unknown)[:50]!r}; is the host newer than the hub?"
        )
    return items


def _check_content(kind: Kind, items: list[Any], sandbox_id: str, progress: Progress) -> None:
    if kind == Kind.SANDBOX and items[0].host.lower() != progress.host.lower():
        raise SandtrailError(f"it is a record of the host {items[0].host[:100]!r}")
    if kind == Kind.EVENTS:
        first, progress.events = progress.events + 1, progress.events + len(items)
        if [event.seq for event in items] != list(range(first, progress.events + 1)):
            raise SandtrailError(f"its events are not numbered in order from {first:,} on")
        if not all(0 <= event.time_ns < MAX_TIME_NS for event in items):
            raise SandtrailError("an event in it has an impossible time")
    elif kind == Kind.ACTIONS:
        if not all(is_its_own(action, sandbox_id) for action in items):
            raise SandtrailError("it has an action that is not about its own approvals or state")
        if not all(0 <= action.time_ns < MAX_TIME_NS for action in items):
            raise SandtrailError("an action in it has an impossible time")
    elif kind not in (Kind.SEAL, Kind.CHANGES):
        owners = {item.id if kind == Kind.SANDBOX else item.sandbox_id for item in items}
        if owners != {sandbox_id}:
            raise SandtrailError("it speaks for another sandbox")
    if kind == Kind.FINDINGS and any(finding.severity not in SEVERITIES for finding in items):
        raise SandtrailError("a finding in it has no known severity")
    if kind == Kind.SPANS and any(span.user for span in items):
        raise SandtrailError("it speaks for a user")
