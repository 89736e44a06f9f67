"""Checks a journal's chain and seals, and the database against it."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from sandtrail.home.layout import Home
from sandtrail.model.account import Account
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import Event
from sandtrail.model.findings import Finding
from sandtrail.model.records import CallRecord, SandboxRecord
from sandtrail.model.text import count
from sandtrail.record import journal, seals
from sandtrail.record.journal import JournalDamagedError, JournalTooNewError, Kind
from sandtrail.record.seals import Seal

Result = tuple[str, bool, str]  # what was checked, whether it is intact, and the details


@dataclass
class Examination:
    problem: str | None = None
    sandbox_id: str | None = None
    keys: set[str] = field(default_factory=set)
    is_finished: bool = False
    sealed_bytes: int = 0
    sealed_events: int = 0
    events: int = 0


def examine(path: Path) -> Examination:
    found, position = Examination(), journal.Position()
    try:
        for entry in journal.read_entries(path):
            if entry.kind == Kind.SANDBOX:
                found.sandbox_id = msgspec.json.decode(entry.lines, type=SandboxRecord).id
            found.events += entry.lines.count(b"\n") if entry.kind == Kind.EVENTS else 0
            if entry.kind == Kind.SEAL:
                seal = msgspec.json.decode(entry.lines, type=Seal)
                if not seal.is_genuine(b"journal", position.link):
                    found.problem = f"it was rewritten after event {found.sealed_events:,}"
                    return found
                found.keys.add(seal.key)
                found.is_finished, found.sealed_events = seal.is_final, found.events
                found.sealed_bytes = entry.end.offset
            position = entry.end
    except (JournalDamagedError, JournalTooNewError, msgspec.DecodeError) as error:
        found.problem = f"a part was changed, removed or moved: {error}"
    if not found.problem and found.is_finished and found.sealed_bytes != path.stat().st_size:
        found.problem = "something was added after its last seal"
    return found


def why_unfinished(found: Examination, last_seal: Path, stored_as_finished: bool) -> str:
    """Tell a crash from a cut, by the last seal's position, as noted beside the journal."""
    sealed = f"it is sealed up to event {found.sealed_events:,}"
    noted = last_seal.read_text().strip() if last_seal.exists() else ""
    if stored_as_finished or (noted.isdecimal() and int(noted) > found.sealed_bytes):
        return f"its end was cut off; {sealed}"
    if noted:
        return f"its recorder crashed, and no edit shows; {sealed}"
    return f"its recorder crashed or its end was cut off; {sealed}"


def first_difference(path: Path, account: Account, stored: Iterable[Event]) -> str | None:
    """Compare a journal with the database's `account` and events, which include its children."""
    sandbox, is_running = account.sandboxes[0], journal.is_being_written(path)
    stored = itertools.takewhile(lambda event: event.sandbox_id == sandbox.id, stored)
    calls = {call.id: call for call in account.calls if call.sandbox_id == sandbox.id}
    for written, row in itertools.zip_longest(_events(path, sandbox), stored):
        if is_running and not row:
            return None  # the database is only behind
        if written != row:
            return f"the database differs from the journal at event {(written or row).seq:,}"
    if is_running:
        return None
    if list(_latest(path, Kind.SANDBOX, SandboxRecord).values()) != [sandbox]:
        return "the database describes the sandbox otherwise than the journal does"
    if _latest(path, Kind.CALL, CallRecord) != calls:
        return "the database's calls differ from the journal's"
    if missing := _latest(path, Kind.FINDINGS, Finding).keys() - {f.id for f in account.findings}:
        return f"the database lacks the finding {min(missing)}"
    return None


def _latest(path: Path, kind: Kind, struct: type[Any]) -> dict[str, Any]:
    entries, decoder = journal.read_entries(path, only=[kind]), msgspec.json.Decoder(struct)
    return {item.id: item for entry in entries for item in decoder.decode_lines(entry.lines)}


def _events(path: Path, sandbox: SandboxRecord) -> Iterator[Event]:
    for entry in journal.read_entries(path, only=[Kind.EVENTS]):
        for event in entry.events():
            event.sandbox, event.sandbox_id, event.host = sandbox.name, sandbox.id, sandbox.host
            event.argv = (event.argv or []) if event.kind == "process.exec" else None
            yield event


def check_record(
    home: Home,
    sandboxes: list[SandboxRecord],
    given: str | None,
    account_of: Callable[[str], Account],
    events_of: Callable[[str], Iterable[Event]],
) -> Iterator[Result]:
    if not sandboxes:
        raise SandtrailError(
            "no sandbox ran anything for this trace, so there is nothing to verify"
        )
    for sandbox in sandboxes:
        yield (result := check_journal(home, sandbox, given))
        if result[1]:
            path, account = home.journal_of(sandbox.id), account_of(sandbox.id)
            difference = first_difference(path, account, events_of(sandbox.id))
            yield "database", not difference, difference or "it agrees with the journal"


def check_journal(home: Home, sandbox: SandboxRecord, given: str | None) -> Result:
    path, imported = home.journal_of(sandbox.id), home.key_of_imported(sandbox.id)
    if not path.exists():
        return sandbox.name, False, "its journal is not in this home"
    trusted = given or (
        imported.read_text() if imported.exists() else seals.Signer(home).public_key
    )
    is_running, found = journal.is_being_written(path), examine(path)
    if found.problem or found.sandbox_id != sandbox.id:
        return sandbox.name, False, found.problem or "its journal is another sandbox's"
    if found.keys != {trusted}:
        return sandbox.name, False, "it is not sealed with the expected key"
    if not (found.is_finished or is_running):
        last_seal, finished = home.last_seal_of(sandbox.id), sandbox.state == "finished"
        return sandbox.name, False, why_unfinished(found, last_seal, finished)
    return sandbox.name, True, summary(found, "still running")


def summary(found: Examination, if_unfinished: str) -> str:
    keys = " and ".join(map(seals.short_name, sorted(found.keys)))
    sealed = f"{count(found.sealed_events, 'event')} sealed with the key {keys}"
    unsealed = found.events - found.sealed_events
    return sealed if found.is_finished else f"{sealed}, {unsealed:,} not; {if_unfinished}"
