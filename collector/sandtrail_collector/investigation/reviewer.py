"""Keeps the findings of tool calls up to date, trace by trace.

A recorder cannot run those rules, because the agent's spans reach only the daemon.
"""

import contextlib
import threading
import weakref
from collections.abc import Callable
from typing import Any, Final

from sandtrail.model.findings import Finding
from sandtrail_collector.investigation.review import RulesOf, Seen, review
from sandtrail_collector.query.scope import Scope
from sandtrail_collector.services import Database, Services
from sandtrail_collector.store.positions import Positions

_REVIEWED: Final = "reviewed"
_REMEMBERED_TRACES: Final = 200
_TRACES_IN: Final = (
    "SELECT DISTINCT ifNull(trace_id, '') FROM %s WHERE sandbox_id IN {ids:Array(String)}"
)
_OF_SANDBOXES: Final = "trace_id IN ({})".format(
    " UNION ALL ".join(_TRACES_IN % table for table in ("calls", "events", "spans"))
)


class Reviewer:
    """Each trace has its own lock, so a question about one record waits for no other."""

    def __init__(
        self,
        services: Services,
        rules: Callable[[], RulesOf],
        store: Callable[[list[Finding]], None],
    ) -> None:
        self._services, self._rules, self._store = services, rules, store
        self._here = services.home.owner.name, services.host
        self._all_done_at = -1  # the ingester's count of inserts
        self._seen: dict[str, Seen] = {}  # by trace
        self._locks = weakref.WeakValueDictionary[str, threading.Lock]()
        self._choosing = threading.Lock()

    def review(self, scope: Scope | None) -> None:
        """Judge the new tool calls that bear on `scope`, or all of them."""
        database = self._services.synced()
        if self._all_done_at == (inserts := database.ingester.inserts):
            return
        wanted = "trace_id = {trace:String}" if scope and scope.trace_id else _OF_SANDBOXES
        sql = f"""SELECT trace_id, count() AS tools FROM spans
                  WHERE role = 'tool' AND ended_ns IS NOT NULL AND {wanted if scope else 1}
                  GROUP BY trace_id ORDER BY tools"""
        rows = database.store.select(dict[str, Any], sql, scope.parameters if scope else None)
        if rows:
            with contextlib.closing(Positions(self._services.home.export_state)) as positions:
                done = positions.of(_REVIEWED)
                for row in rows:
                    if done.get(row["trace_id"]) != row["tools"]:
                        self._review_trace(database, positions, row["trace_id"], row["tools"])
        if not scope:
            self._all_done_at = inserts

    def _review_trace(
        self, database: Database, positions: Positions, trace_id: str, tools: int
    ) -> None:
        with self._choosing:
            lock = self._locks.setdefault(trace_id, threading.Lock())
        with lock:
            if positions.get(_REVIEWED, trace_id) == tools:  # by whoever had the lock
                return
            with self._choosing:
                seen = self._seen.pop(trace_id, {})
            self._store(list(review(database, trace_id, self._rules(), seen, self._here)))
            with self._choosing:
                self._seen[trace_id] = seen
                if len(self._seen) > _REMEMBERED_TRACES:
                    del self._seen[next(iter(self._seen))]
            positions.set(_REVIEWED, trace_id, tools)
