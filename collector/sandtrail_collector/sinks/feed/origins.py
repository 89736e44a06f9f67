"""Finds the host, user, repository and agent of what an action is about."""

from collections.abc import Iterable
from typing import Final

import msgspec

from sandtrail.model.records import ActionRecord
from sandtrail_collector.query.queries import PLACED_FINDINGS
from sandtrail_collector.store.clickhouse import Store, in_batches

_SELECTS: Final = [
    f"SELECT id, host, user, repository, agent FROM {table} WHERE id IN {{ids:Array(String)}}"
    for table in ("sandboxes", f"({PLACED_FINDINGS})")
]


class Subject(msgspec.Struct):
    id: str
    host: str | None
    user: str | None
    repository: str | None
    agent: str | None


def subjects_of(store: Store, actions: Iterable[ActionRecord]) -> dict[str, Subject]:
    """The sandboxes and findings that the actions name, by id."""
    return {
        row.id: row
        for ids in in_batches({action.subject for action in actions})
        for sql in _SELECTS
        for row in store.select(Subject, sql, {"ids": ids})
    }
