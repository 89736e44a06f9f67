"""At a hub, runs its own rules over the events that arrive from hosts.

A sandbox's position is the last `seq` that was judged. Rules remember earlier events, so after a
restart the events of an unfinished sandbox are read again, and only what the new ones add is kept.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

import msgspec

from sandtrail.model.errors import SandtrailError
from sandtrail.model.findings import Finding, is_at_least
from sandtrail.model.records import SandboxRecord
from sandtrail.model.rules import Rule
from sandtrail.record.journal import Kind
from sandtrail.rules.engine import Engine, finding_id
from sandtrail_collector.hub.hub import Hub
from sandtrail_collector.ingest.sandbox_loader import ENDED
from sandtrail_collector.ingest.span_inbox import SpanInbox
from sandtrail_collector.investigation.home_rules import HomeRules
from sandtrail_collector.query.event_filter import EventFilter
from sandtrail_collector.query.scope import Scope
from sandtrail_collector.services import Database, Services
from sandtrail_collector.sinks.runner import DatabaseSender, Round
from sandtrail_collector.sinks.scan import ChangeScan

_JUDGED: Final = "judged"
_PAGE_EVENTS: Final = 50_000  # of one sandbox in a round, so that a flood holds up no other
_ROUND_SECONDS: Final = 5.0
_IDLE_SECONDS: Final = 3.0  # between rounds that only move the positions on
_MAX_ENGINES: Final = 1000


class _Sandbox(msgspec.Struct):
    id: str
    events: int
    state: str


@dataclass
class _Judging:
    engine: Engine
    rules: list[Rule]
    seen: int = 0


class HubRules(DatabaseSender):
    """Its findings go to the daemon's own journal, from which the other senders get them."""

    title = "judging hosts' events"

    def __init__(self, services: Services, hub: Hub, inbox: SpanInbox, rules: HomeRules) -> None:
        super().__init__(services.home, services.own)
        self._hub, self._inbox, self._rules = hub, inbox, rules
        select = "SELECT id, events, toString(state) AS state FROM sandboxes"
        self._scan = ChangeScan(_Sandbox, select, "id", "events, state")
        self._judging: dict[str, _Judging] = {}
        self._finished: set[str] = set()
        self._has_more = False

    def still_needs(self, journal: Path) -> bool:
        is_a_hosts = journal.parent == self._home.journals and self._hub.host_of(journal.stem)
        return bool(is_a_hosts) and journal.stem not in self._finished and self._has_rules()

    def _has_rules(self) -> bool:
        return self._rules.current() != []

    def run_round(self) -> float:
        pause = super().run_round()
        return pause if self._home.fleet.exists() and self._has_rules() else _IDLE_SECONDS

    def _send_due(self) -> Round:
        self._has_more = False
        if self._home.fleet.exists():
            super()._send_due()
        return Round(self._has_more)

    def _send_rows(self, database: Database) -> bool:
        due = self._scan.due(database.store, self._is_due)
        if (rules := self._rules.current()) is None:
            raise SandtrailError(self._rules.problem)
        if not rules:
            self._judging.clear()
            self._positions.set_together({(_JUDGED, row.id): row.events for row in due})
            return not due
        deadline = time.monotonic() + _ROUND_SECONDS
        turns = {sandbox_id: n for n, sandbox_id in enumerate(self._judging, 1)}
        for row in sorted(due, key=lambda row: turns.get(row.id, 0)):
            self._stop_if_closing()
            self._judge(database, database.queries.alone(row.id).sandboxes[0], row.events, rules)
            if time.monotonic() > deadline:
                break
        self._has_more = bool(due)  # only the next look finds which sandboxes are now finished
        return not due

    def _is_due(self, row: _Sandbox) -> bool:
        if not self._hub.host_of(row.id):
            return False
        is_due = (self._positions.get(_JUDGED, row.id) or 0) < row.events
        if not is_due and row.state in ENDED:
            self._finished.add(row.id)
            self._judging.pop(row.id, None)
        return is_due

    def _judge(
        self, database: Database, sandbox: SandboxRecord, events: int, rules: list[Rule]
    ) -> None:
        # Out of the table until all is stored, so that a failure starts it afresh.
        judging = self._judging.pop(sandbox.id, None) or _Judging(Engine(rules, sandbox), rules)
        engine, judged = judging.engine, self._positions.get(_JUDGED, sandbox.id) or 0
        if judging.rules is not rules:
            engine.set_rules(rules)
        is_replay = judging.seen < judged
        until = min(judging.seen + _PAGE_EVENTS, judged if is_replay else events)
        scope = Scope(sandbox.id, [msgspec.structs.replace(sandbox, events=until)])
        wanted = EventFilter([], after={sandbox.id: judging.seen})
        for event in database.queries.events(scope, wanted):
            engine.see(event)
        engine.new.clear()
        found = engine.take_changed()
        if not is_replay:
            if found := found and list(_beyond_the_hosts(database, sandbox, found)):
                self._inbox.keep(Kind.FINDINGS, found)
                self._inbox.sync()
            self._positions.set(_JUDGED, sandbox.id, until)
        self._judging[sandbox.id] = _Judging(engine, rules, until)
        if len(self._judging) > _MAX_ENGINES:
            del self._judging[next(iter(self._judging))]


def _beyond_the_hosts(
    database: Database, sandbox: SandboxRecord, found: list[Finding]
) -> Iterable[Finding]:
    """A host with the same rule has raised the same id. Its finding stands, unless it is milder."""
    sql = "SELECT id, severity FROM findings WHERE journal = {id:String}"
    rows = database.store.select(dict[str, Any], sql, {"id": sandbox.id})
    hosts = {row["id"]: row["severity"] for row in rows}
    for finding in found:
        if finding.id not in hosts:
            yield finding
        elif not is_at_least(hosts[finding.id], finding.severity):
            yield msgspec.structs.replace(finding, id=finding_id(finding.id, "at the hub"))
