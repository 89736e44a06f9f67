"""Records a connection's statements in order, each with its outcome if that comes soon."""

import asyncio
import time
from collections import deque
from dataclasses import dataclass
from typing import Final

import msgspec

from sandtrail.model.events import Event
from sandtrail.rules.sql.scratch import Statement
from sandtrail_runner.network.gateway.reporter import Flow

NOT_RUN: Final = "not run, because a statement sent with it failed or was refused"
_PATIENCE_SECONDS: Final = 1.0
_LAST_PATIENCE_SECONDS: Final = 0.1  # the call that sent it may be about to end


@dataclass(slots=True, eq=False)
class Entry:
    event: Event
    statement: Statement | None = None
    sent_at: float | None = None
    is_settled: bool = False
    is_recorded: bool = False


class Ledger:
    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._entries: deque[Entry] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._patience = _PATIENCE_SECONDS

    def add(self, entry: Entry) -> None:
        self._entries.append(entry)

    def note_sent(self, entry: Entry) -> None:
        entry.sent_at = time.monotonic()
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(
                self._patience, self._record_overdue
            )

    def settle(self, entry: Entry, error: str | None = None, reason: str | None = None) -> None:
        if entry.is_settled:
            return
        entry.is_settled, event = True, entry.event
        if entry.sent_at is not None:
            event.duration_ns = int((time.monotonic() - entry.sent_at) * 1e9)
        if not entry.is_recorded:
            event.error, event.reason = event.error or error, event.reason or reason
        elif error:  # or the record would let it pass for a success
            reason = reason or "the late answer to a statement that is on record already"
            late = msgspec.structs.replace(event, operation="failed", stake=None, leaks=())
            late.error, late.reason = error, reason
            self._flow.record(late)
        while self._entries and self._entries[0].is_settled:
            self._record_first()

    def cancel(self, entry: Entry) -> None:
        self.settle(entry, "ECANCELED", NOT_RUN)

    def hurry(self) -> None:
        """The client has no more to say."""
        self._patience = _LAST_PATIENCE_SECONDS
        self._record_overdue()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        while self._entries:
            entry = self._entries[0]
            if entry.sent_at is None:
                self.settle(entry, "ECANCELED", "the connection ended before it was sent")
            else:
                self.settle(entry, None, "no answer was seen")

    def _record_first(self) -> None:
        entry = self._entries.popleft()
        entry.is_recorded = True
        self._flow.record(entry.event)

    def _record_overdue(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        while self._entries:
            entry = self._entries[0]
            if not entry.is_settled:
                if entry.sent_at is None:
                    return
                if (left := entry.sent_at + self._patience - time.monotonic()) > 0:
                    self._timer = asyncio.get_running_loop().call_later(left, self._record_overdue)
                    return
                entry.event.reason = entry.event.reason or "the server had not answered yet"
            self._record_first()
