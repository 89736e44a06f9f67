"""Checks a journal's chain and seals, and the database against it."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from sandtrail import journal
from sandtrail.events import Event
from sandtrail.evidence.seals import Seal
from sandtrail.journal import JournalDamagedError, JournalTooNewError, Kind
from sandtrail.records import SandboxRecord


@dataclass
class Examination:
    problem: str | None = None
    sandbox_id: str | None = None
    keys: set[str] = field(default_factory=set)
    is_finished: bool = False
    sealed_bytes: int = 0
    sealed_events: int = 0


def examine(path: Path) -> Examination:
    found, position, events = Examination(), journal.Position(), 0
    try:
        for entry in journal.read_entries(path):
            if entry.kind == Kind.SANDBOX:
                found.sandbox_id = msgspec.json.decode(entry.lines, type=SandboxRecord).id
            events += entry.lines.count(b"\n") if entry.kind == Kind.EVENTS else 0
            if entry.kind == Kind.SEAL:
                seal = msgspec.json.decode(entry.lines, type=Seal)
                if not seal.is_genuine(b"journal", position.link):
                    found.problem = f"it was rewritten after event {found.sealed_events:,}"
                    return found
                found.keys.add(seal.key)
                found.is_finished, found.sealed_events = seal.is_final, events
                found.sealed_bytes = entry.end.offset
            position = entry.end
    except (JournalDamagedError, JournalTooNewError, msgspec.DecodeError) as error:
        found.problem = f"a part was changed, removed or moved: {error}"
    if not found.problem and found.is_finished and found.sealed_bytes != path.stat().st_size:
        found.problem = "something was added after its last seal"
    return found


def why_unfinished(found: Examination, last_seal: Path, stored_as_finished: bool) -> str:
    """Each seal's position is also noted beside the journal, which a cut does not undo."""
    sealed = f"it is sealed up to event {found.sealed_events:,}"
    noted = last_seal.read_text().strip() if last_seal.exists() else ""
    if stored_as_finished or (noted.isdecimal() and int(noted) > found.sealed_bytes):
        return f"its end was cut off; {sealed}"
    if noted:
        return f"its recorder crashed, and no edit shows; {sealed}"
    return f"its recorder crashed or its end was cut off; {sealed}"


def first_difference(path: Path, stored: Iterable[Event], sandbox: SandboxRecord) -> str | None:
    """`sandbox` is the database's own account of it."""
    for written, row in itertools.zip_longest(_events(path, sandbox), stored):
        if written and sandbox.ended_ns is None and written.seq > sandbox.events:
            return None
        if row and row.kind == "gap" and not written and sandbox.state == "crashed":
            continue  # which marks the crash, and is only in the database
        if not written and sandbox.ended_ns is None:
            return None
        if written != row:
            return f"the database differs from the journal at event {(written or row).seq:,}"
    return None


def _events(path: Path, sandbox: SandboxRecord) -> Iterator[Event]:
    for entry in journal.read_entries(path, only=[Kind.EVENTS]):
        for event in entry.events():
            event.sandbox, event.sandbox_id, event.host = sandbox.name, sandbox.id, sandbox.host
            event.argv = (event.argv or []) if event.kind == "process.exec" else None
            yield event
