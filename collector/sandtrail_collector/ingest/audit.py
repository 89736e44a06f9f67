"""Journals who did what through the API."""

import time

from sandtrail.model.api import Identity
from sandtrail.model.records import ActionRecord
from sandtrail.record.journal import Kind
from sandtrail_collector.ingest.span_inbox import SpanInbox


class Audit:
    def __init__(self, inbox: SpanInbox) -> None:
        self._inbox = inbox

    def note(self, caller: Identity, action: str, subject: str, detail: str = "") -> None:
        record = ActionRecord(time.time_ns(), caller.name, caller.role, action, subject, detail)
        self._inbox.keep(Kind.ACTIONS, [record])
