"""Journals the status that a person gives to findings."""

import time
from collections.abc import Iterable
from typing import Final, get_args

from sandtrail.model.api import Identity
from sandtrail.model.errors import NotFoundError, SandtrailError
from sandtrail.model.findings import Triage
from sandtrail.model.records import ActionRecord
from sandtrail.model.triage import Status
from sandtrail.record.journal import Kind
from sandtrail.record.redaction import Redactor
from sandtrail_collector.ingest.span_inbox import SpanInbox
from sandtrail_collector.store.clickhouse import Store, in_batches

_MAX_REASON_CHARS: Final = 2000


def kept_reason(reason: str | None, redactor: Redactor) -> str | None:
    return redactor.head(reason, _MAX_REASON_CHARS) if reason and reason.strip() else None


def decide(
    store: Store,
    inbox: SpanInbox,
    caller: Identity,
    ids: Iterable[str],
    status: str,
    reason: str | None,
) -> int:
    """If one id is unknown, none is decided. Each gets an action too. Returns their number."""
    if status not in get_args(Status):
        raise SandtrailError("a finding's status is open, acknowledged or suppressed")
    if status == "suppressed" and not reason:
        raise SandtrailError("suppressing a finding needs a reason")
    batches = list(in_batches(set(ids)))
    for batch in batches:
        sql = "SELECT id FROM findings WHERE id IN {wanted:Array(String)}"
        known = {row["id"] for row in store.select(dict[str, str], sql, {"wanted": batch})}
        if unknown := set(batch) - known:
            raise NotFoundError(
                f"no finding has the id {min(unknown)!r}; `sandtrail findings` has them"
            )
    for batch in batches:
        now = time.time_ns()
        inbox.keep(Kind.TRIAGE, [Triage(id, status, reason, caller.name, now) for id in batch])
        actions = [
            ActionRecord(time_ns, caller.name, caller.role, "triage", id, status)
            for time_ns, id in enumerate(batch, now)  # actions are told apart by their time
        ]
        inbox.keep(Kind.ACTIONS, actions)
    return sum(map(len, batches))
