"""What each journal refers to, and so keeps from being pruned. Only new entries are read."""

import contextlib
from dataclasses import dataclass, field
from typing import Final

import msgspec

from sandtrail.home.layout import RESTORE_SUFFIX, Home
from sandtrail.model.errors import SandtrailError
from sandtrail.model.records import ActionRecord
from sandtrail.record import journal
from sandtrail.record.contents import digests_in
from sandtrail.record.journal import Entry, JournalDamagedError, Kind, Position
from sandtrail_collector.ingest.names import is_span_journal, journal_names, path_of
from sandtrail_collector.retention import holds

PRUNE: Final = "prune"


class _Mention(msgspec.Struct):
    """The fields by which a span, finding, triage or action names a record."""

    trace_id: str | None = None
    sandbox_id: str | None = None
    finding: str | None = None
    subject: str | None = None


class _Call(msgspec.Struct):
    screenshot: str = ""


@dataclass
class References:
    position: Position = field(default_factory=Position)
    is_known: bool = True  # false if it may refer to more than could be read
    digests: set[bytes] = field(default_factory=set)
    subjects: set[str] = field(default_factory=set)
    hold_actions: list[ActionRecord] = field(default_factory=list)
    has_exceptions: bool = False
    is_upkeep: bool = True  # it has only holds, releases and prunings

    def take(self, entry: Entry) -> None:
        if entry.kind == Kind.CHANGES:
            self.digests |= digests_in(entry.lines)
        elif entry.kind == Kind.CALL:
            for call in msgspec.json.Decoder(_Call).decode_lines(entry.lines):
                self.digests |= digests_in(f'"{call.screenshot}'.encode())
        else:
            for mention in msgspec.json.Decoder(_Mention).decode_lines(entry.lines):
                self.subjects.update(filter(None, msgspec.structs.astuple(mention)))
        self.has_exceptions |= entry.kind == Kind.EXCEPTIONS
        if entry.kind == Kind.ACTIONS:
            actions = msgspec.json.Decoder(ActionRecord).decode_lines(entry.lines)
            self.hold_actions += (a for a in actions if a.action in holds.ACTIONS)
            self.is_upkeep &= all(a.action in (PRUNE, *holds.ACTIONS) for a in actions)
        else:
            self.is_upkeep = False
        self.position = entry.end


def digests_of_restores(home: Home, sandbox_id: str) -> set[bytes]:
    """The contents that a sandbox's restores replaced. `*` stands for all sandboxes."""
    found = set[bytes]()
    for path in home.undo_of(sandbox_id).parent.glob(f"{sandbox_id}/*{RESTORE_SUFFIX}"):
        with contextlib.suppress(FileNotFoundError):  # it has just been undone
            found |= digests_in(path.read_bytes())
    return found


class ReferenceReader:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._read: dict[str, tuple[int, References]] = {}  # with the size that was read

    def of_all(self) -> dict[str, References]:
        self._read = {name: self._of(name) for name in journal_names(self._home)}
        return {name: found for name, (_, found) in self._read.items()}

    def _of(self, name: str) -> tuple[int, References]:
        path = path_of(self._home, name)
        read_size, found = self._read.get(name, (-1, References()))
        try:
            if (size := path.stat().st_size) == read_size:
                return size, found
            found.is_known, only = True, [] if is_span_journal(name) else [Kind.CHANGES, Kind.CALL]
            for entry in journal.read_entries(path, found.position, only):
                found.take(entry)
        except (JournalDamagedError, msgspec.DecodeError):
            pass  # nothing else can read on from there either
        except (SandtrailError, OSError):
            size, found.is_known = -1, False
        return size, found
