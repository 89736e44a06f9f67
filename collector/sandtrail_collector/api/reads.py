"""Notes in the audit log who read a diff or output."""

import logging
import threading
import time
from typing import Final

from sandtrail.model.api import Identity
from sandtrail.model.errors import SandtrailError
from sandtrail.model.records import ActionRecord
from sandtrail.record.journal import Kind
from sandtrail_collector.ingest.span_inbox import SpanInbox

_QUIET_SECONDS: Final = 600  # a page asks again every few seconds
_REMEMBERED: Final = 10_000

log = logging.getLogger(__name__)


class ReadLog:
    def __init__(self, inbox: SpanInbox, owner: str) -> None:
        self._inbox, self._owner = inbox, Identity(owner, "administrator")
        self._lock = threading.Lock()
        self._noted: dict[tuple[str, ...], float] = {}

    def note(self, caller: Identity, what: str, subject: str, detail: str = "") -> None:
        """What cannot be noted is not shown, but to the home's owner, who has the journals."""
        fields = (caller.name, caller.role, f"read {what}", subject, detail)
        with self._lock:
            if time.monotonic() < self._noted.get(fields, 0):
                return
            try:
                self._inbox.keep(Kind.ACTIONS, [ActionRecord(time.time_ns(), *fields)])
            except SandtrailError as error:
                if caller != self._owner:
                    raise
                log.warning("%s", error)
                return
            if len(self._noted) >= _REMEMBERED:
                self._noted.clear()
            self._noted[fields] = time.monotonic() + _QUIET_SECONDS

    def note_unless_the_owner(
        self, caller: Identity, what: str, subject: str, detail: str = ""
    ) -> None:
        """For answers that may have output among much else, and that every command asks for."""
        if caller != self._owner:
            self.note(caller, what, subject, detail)
