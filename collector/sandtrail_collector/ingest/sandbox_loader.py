"""Turns the entries of one sandbox's journal into rows, and ends a broken journal with a gap."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Final

import msgspec

from sandtrail import SandboxRecord, SandtrailError
from sandtrail.model.approvals import APPROVED, ASKED, DENIED
from sandtrail.model.events import EFFECT_KINDS, Event, GapCode
from sandtrail.model.records import ActionRecord
from sandtrail.record import journal
from sandtrail.record.journal import Entry, JournalDamagedError, Kind, Position
from sandtrail.rules.engine import Engine
from sandtrail.rules.files import default_rules
from sandtrail_collector.ingest.rows import RowQueue, count_lines, json_row
from sandtrail_collector.store.clickhouse import DatabaseError

ENDED: Final = ("finished", "crashed")


class UnreadableError(SandtrailError):
    """The journal does not even say which sandbox it records."""


def is_its_own(action: ActionRecord, sandbox_id: str) -> bool:
    """A sandbox's journal may be another host's, so it must not hold or release a record here."""
    allowed = (ASKED, APPROVED, DENIED, "pause", "resume", "stop")
    return action.subject == sandbox_id and action.action in allowed


@dataclass
class SandboxLoader:
    """Reads a journal from its start, and queues only the events that are not stored yet."""

    name: str  # the journal's
    rows: RowQueue
    stored_events: int = 0
    has_final_gap: bool = False  # among those that are stored
    position: Position = field(default_factory=Position)
    sandbox: SandboxRecord | None = None
    events: int = 0
    gaps: int = 0
    last_time_ns: int = 0
    refused_events: int = 0  # each is stored as a gap
    refused_tables: dict[str, str] = field(default_factory=dict)  # the others, and why

    def load(self, path: Path) -> bool:
        """Queue the new entries, and return whether the sandbox's row needs an update."""
        start, failure = self.position, None
        code: GapCode = "journal"
        try:
            # Check before reading: if the recorder is gone now, the file is complete.
            if not journal.is_being_written(path):
                code, failure = "recorder_death", "the recorder died, and its last events with it"
            for entry in journal.read_entries(path, start):
                self._queue(entry)
        except DatabaseError:
            raise
        except (JournalDamagedError, msgspec.DecodeError) as error:
            code, failure = "journal", str(error)
        except (SandtrailError, OSError) as error:
            raise UnreadableError(str(error)) from error
        if self.sandbox is None:
            raise UnreadableError(failure or "it is empty")
        if failure and self.sandbox.state not in ENDED:
            self._end_with_gap(self.sandbox, code, failure)
        return self.position != start or self.sandbox.state in ENDED

    def queue_gap_for_refusals(self) -> None:
        """The gap needs the number after the last event's, so until the end they are notes."""
        if self.refused_tables and self.sandbox and self.sandbox.state == "finished":
            gap = Event("gap", self.sandbox.ended_ns or 0, seq=self.events + 1, code="database")
            gap.reason = "; ".join(sorted(self.refused_tables.values()))
            self.refused_tables = {}
            self._queue_events(json_row(gap), self.sandbox)

    def commit(self) -> bool:
        """Queue the sandbox's row, which makes its events visible. Return whether it has ended."""
        assert self.sandbox
        notes = sorted(self.refused_tables.values())
        sandbox = msgspec.structs.replace(
            self.sandbox,
            events=self.events,
            gaps=self.gaps + self.refused_events + len(notes),
            notes=self.sandbox.notes + notes,
        )
        # A crash outranks even what was loaded before the damage was done.
        revision = self.position.offset + (2**62 if sandbox.state == "crashed" else 0)
        self.rows.add("sandboxes", self.name, json_row(sandbox), {"revision": revision})
        return sandbox.state in ENDED

    def _queue(self, entry: Entry) -> None:
        if entry.kind == Kind.SANDBOX:
            self.sandbox = msgspec.json.decode(entry.lines, type=SandboxRecord)
        elif self.sandbox is None:
            raise JournalDamagedError("it does not say whose it is")
        elif entry.kind == Kind.EVENTS:
            self._queue_events(entry.lines, self.sandbox)
        elif entry.kind in (Kind.SPANS, Kind.FINDINGS):
            place = {"journal": self.sandbox.id, "position": entry.end.offset}
            self.rows.add(entry.kind.name.lower(), self.sandbox.id, entry.lines, place)
        elif entry.kind == Kind.ACTIONS:
            self._queue_actions(entry.lines, self.sandbox.id)
        elif entry.kind == Kind.CALL:
            self.rows.add("calls", self.sandbox.id, entry.lines, {"revision": entry.end.offset})
        self.position = entry.end

    def _queue_actions(self, lines: bytes, sandbox_id: str) -> None:
        """The table keeps one row for each, however often the journal is read from its start."""
        actions = msgspec.json.Decoder(ActionRecord).decode_lines(lines)
        if not all(is_its_own(action, sandbox_id) for action in actions):
            raise JournalDamagedError(
                "it has an action that is not about its own approvals or state"
            )
        self.rows.add(
            "actions", sandbox_id, b"".join(map(json_row, actions)), {"journal": sandbox_id}
        )

    def _queue_events(self, lines: bytes, sandbox: SandboxRecord) -> None:
        total = count_lines(lines)
        last = lines[lines.rfind(b"\n", 0, -1) + 1 :]
        self.last_time_ns = msgspec.json.decode(last, type=Event).time_ns
        gaps = lines.count(b'{"kind":"gap"')  # in a string, the quotes would be escaped
        self.gaps += gaps
        already_stored = max(0, self.stored_events - self.events)
        numbers = range(self.events + already_stored + 1, self.events + total + 1)
        self.events += total
        if already_stored < total:
            origin = {"sandbox_id": sandbox.id, "sandbox": sandbox.name, "host": sandbox.host}
            new = lines.split(b"\n", already_stored)[-1]
            self.rows.add_events(new, origin, numbers, self.last_time_ns, gaps)

    def _end_with_gap(self, sandbox: SandboxRecord, code: GapCode, reason: str) -> None:
        """The journal stays as it was left. The gap exists only in the database."""
        sandbox.state, sandbox.end_reason = "crashed", reason
        sandbox.ended_ns = self.last_time_ns or sandbox.started_ns
        self.events = max(self.events, self.stored_events - self.has_final_gap)
        gap = Event("gap", sandbox.ended_ns, seq=self.events + 1)
        gap.code, gap.reason, gap.kinds = code, reason, EFFECT_KINDS
        self._queue_events(json_row(gap), sandbox)
        engine = Engine(default_rules(), sandbox)
        engine.see(gap)
        for finding in engine.take_changed():
            self.rows.add("findings", sandbox.id, json_row(finding), {"journal": sandbox.id})
