"""Holds spare records from retention. They are actions, and the latest for a subject counts."""

import time
from collections.abc import Iterable
from typing import Final

from sandtrail.home.layout import Home
from sandtrail.model.api import Hold, Identity
from sandtrail.model.errors import NotFoundError
from sandtrail.model.records import ActionRecord
from sandtrail.record.journal import JournalWriter, Kind
from sandtrail_collector.query.queries import Queries
from sandtrail_collector.store.clickhouse import Store

ACTIONS: Final = ("hold", "release")


def stored_actions(store: Store) -> list[ActionRecord]:
    return store.select(ActionRecord, f"SELECT * FROM actions WHERE action IN {ACTIONS}")


def in_force(actions: Iterable[ActionRecord]) -> list[Hold]:
    latest = {action.subject: action for action in sorted(actions, key=lambda a: a.time_ns)}
    return [_as_hold(action) for action in latest.values() if action.action == "hold"]


def place(home: Home, store: Store, caller: Identity, ref: str, reason: str) -> Hold:
    subject = Queries(store, home).resolve(ref).lasting_ref
    return _journal(home, store, caller, "hold", subject, reason)


def release(home: Home, store: Store, caller: Identity, ref: str, reason: str) -> Hold:
    held = {hold.subject for hold in in_force(stored_actions(store))}
    subject = ref if ref in held else Queries(store, home).resolve(ref).lasting_ref
    if subject not in held:
        raise NotFoundError(f"{ref} is not on hold; `sandtrail hold` lists those that are")
    return _journal(home, store, caller, "release", subject, reason)


def _journal(
    home: Home, store: Store, caller: Identity, verb: str, subject: str, reason: str
) -> Hold:
    """In a journal of its own, which is on disk at once and keeps no spans from being pruned."""
    # Another daemon's clock may be ahead of this one.
    earlier = (action.time_ns + 1 for action in stored_actions(store) if action.subject == subject)
    time_ns = max([time.time_ns(), *earlier])
    action = ActionRecord(time_ns, caller.name, caller.role, verb, subject, reason)
    JournalWriter(home.new_span_journal(), Kind.ACTIONS, [action]).close()
    return _as_hold(action)


def _as_hold(action: ActionRecord) -> Hold:
    return Hold(action.subject, action.user, action.detail, action.time_ns)
