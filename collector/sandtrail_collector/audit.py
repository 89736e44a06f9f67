"""Keeps who did what through the API."""

import time

from sandtrail.journal import Kind
from sandtrail.records import ActionRecord
from sandtrail.wire.api_types import Identity
from sandtrail_collector.span_inbox import SpanInbox


class Audit:
    def __init__(self, inbox: SpanInbox) -> None:
        self._inbox = inbox

    def note(self, caller: Identity, action: str, subject: str, detail: str = "") -> None:
        record = ActionRecord(time.time_ns(), caller.name, caller.role, action, subject, detail)
        self._inbox.keep(Kind.ACTIONS, [record])
