"""Puts the checked parts of hosts' journals into the hub's home."""

import contextlib
import os
import time

import msgspec

from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail.model.records import ActionRecord, SpanRecord
from sandtrail.record import journal
from sandtrail.record.journal import Kind, Position
from sandtrail_collector.hub.checking import Progress, checked, whole_entries
from sandtrail_collector.hub.messages import Part
from sandtrail_collector.hub.registry import Registry
from sandtrail_collector.ingest.span_inbox import SpanInbox


class RefusedError(SandtrailError):
    """The part is at fault, and not the hub."""


class JournalStorage:
    """Appends to the hub's copy of a sandbox's journal, and journals hosts' spans as its own."""

    def __init__(self, home: Home, registry: Registry, inbox: SpanInbox) -> None:
        self._home, self._registry, self._inbox = home, registry, inbox

    def append(self, part: Part, host: str, key: str) -> Progress:
        """A part from any other offset than the hub's changes nothing, so a repeat is harmless."""
        path, known = self._home.journal_of(part.id), self._registry.progress(part.id)
        if (known.host.lower(), known.key) != (host.lower(), key) if known else path.exists():
            raise RefusedError("that journal is another host's")
        before = after = known or Progress(host, key)
        if part.offset == before.offset and not before.is_closed and (part.entries or part.is_last):
            store = self._store_sandbox if part.is_of_a_sandbox else self._store_spans
            self._registry.set_progress(part.id, part.is_of_a_sandbox, after := store(part, before))
        with contextlib.suppress(FileNotFoundError):
            if after.is_closed:
                journal.mark_of_arrival(path).unlink()
            elif part.is_all and part.offset == before.offset:
                os.utime(journal.mark_of_arrival(path))
        return after

    def _store_sandbox(self, part: Part, before: Progress) -> Progress:
        try:
            after = checked(part, before)
        except SandtrailError as error:
            raise RefusedError(str(error)) from error
        path = self._home.journal_of(part.id)
        if before.offset > Position().offset:
            with path.open("r+b") as file:  # after a crash, it writes the same bytes again
                file.seek(before.offset)
                file.write(part.entries)
                file.flush()
                os.fdatasync(file)
        elif part.entries:
            self._registry.set_progress(part.id, True, before)
            self._home.key_of_imported(part.id).write_text(before.key)
            journal.mark_of_arrival(path).touch()
            journal.create_from(path, part.entries)
        return after

    def _store_spans(self, part: Part, before: Progress) -> Progress:
        """Journal them again, under the host's name and the hub's time, so they replace nothing.
        Triage is dropped: a host must not be able to suppress a finding at the hub."""
        after = msgspec.structs.replace(before, is_closed=part.is_last)
        try:
            for entry in whole_entries(part, before):  # all is checked before any is stored
                after.offset, after.link = entry.end.offset, entry.end.link
                _as_the_hubs(entry, before.host)
        except (SandtrailError, ValueError, RecursionError) as error:
            raise RefusedError(str(error)[:300]) from error
        for entry in whole_entries(part, before):  # one at a time: a small part can unpack to much
            spans, actions = _as_the_hubs(entry, before.host)
            for batch in journal.span_batches(spans):
                self._inbox.keep(Kind.SPANS, batch)
            if actions:
                self._inbox.keep(Kind.ACTIONS, actions)
        self._inbox.sync()
        return after


def _as_the_hubs(entry: journal.Entry, host: str) -> tuple[list[SpanRecord], list[ActionRecord]]:
    spans, actions = list[SpanRecord](), list[ActionRecord]()
    if entry.kind == Kind.SPANS:
        spans = msgspec.json.Decoder(SpanRecord).decode_lines(entry.lines)
    elif entry.kind == Kind.ACTIONS:
        actions = msgspec.json.Decoder(ActionRecord).decode_lines(entry.lines)
    for span in spans:
        span.sandbox_id, span.received_ns = "", time.time_ns()
        span.user = f"{span.user}@{host}"
    for action in actions:
        action.user, action.action = f"{action.user}@{host}", f"{action.action} (host)"
    return spans, actions
