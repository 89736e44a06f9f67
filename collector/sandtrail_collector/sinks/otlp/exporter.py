"""Works through what is stored and not yet exported. A position moves only after its batch has
arrived, so an outage or a restart can repeat spans but never skip them."""

import contextlib
import functools
import itertools
import json
import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, Final

from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail.home.links import dashboard_url, finding_link
from sandtrail.model.errors import SandtrailError
from sandtrail.model.findings import Finding, is_at_least
from sandtrail.model.records import CallRecord, SandboxRecord, SpanRecord
from sandtrail_collector.query.event_filter import EventFilter
from sandtrail_collector.services import Database
from sandtrail_collector.sinks.lag import Lag
from sandtrail_collector.sinks.otlp.effect_spans import OutgoingSpan, effect_spans
from sandtrail_collector.sinks.otlp.transport import SendError, Transport
from sandtrail_collector.store.positions import Positions

_PAUSE_SECONDS: Final = 0.5
_LONGEST_PAUSE_SECONDS: Final = 15.0
_BATCH: Final = 2000
_TO_RELAY: Final = "attributes IS NOT NULL AND ended_ns IS NOT NULL"

log = logging.getLogger(__name__)


class Exporter:
    def __init__(
        self,
        home: Home,
        config: Config,
        synced: Callable[[], Database],
        review: Callable[[], object],
    ) -> None:
        self._review = review
        self.lag, self.failures = Lag(), 0
        self.problem: str | None = None
        self._home, self._config, self._synced = home, config, synced
        self._closing = threading.Event()
        self._failures: Counter[str] = Counter()
        self._transport: Transport | None = None
        self._thread = threading.Thread(target=self._run, name="export")
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        if self._transport:
            self._transport.close()  # which cuts its retries short
        self._thread.join()

    def _run(self) -> None:
        try:
            self._transport = transport = Transport(self._config)
            with contextlib.closing(Positions(self._home.export_state)) as positions:
                self._keep_exporting(transport, positions)
        except Exception as error:
            self.problem, self.lag.is_behind = f"export cannot start: {error}", False
            log.error("%s", self.problem)

    def _keep_exporting(self, transport: Transport, positions: Positions) -> None:
        pause, seen_inserts = _PAUSE_SECONDS, -1
        while not self._closing.wait(pause):
            try:
                self._review()
                database = self._synced()
                if (inserts := database.ingester.inserts) != seen_inserts:
                    self.lag.is_behind = True
                    base = dashboard_url(self._home, self._config)
                    self._export_all(_Backlog(database, transport, positions, self._config, base))
                seen_inserts, pause = inserts, _PAUSE_SECONDS
                self.problem, self.lag.is_behind = None, False
            except Exception as error:
                if not isinstance(error, SendError | SandtrailError):
                    log.exception("cannot export")
                self.failures += 1
                self.problem = f"export is failing, and will resume; see {self._home.daemon_log}"
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def _export_all(self, backlog: "_Backlog") -> None:
        # What has failed least goes first, so that a batch the receiver hates holds up no other.
        for name, job in sorted(backlog.jobs(), key=lambda named: self._failures[named[0]]):
            self._failures[name] += 1
            for _ in job():
                if self._closing.is_set():
                    return
            del self._failures[name]


class _Backlog:
    """Each job yields after every position that it stores."""

    def __init__(
        self,
        database: Database,
        transport: Transport,
        positions: Positions,
        config: Config,
        dashboard: str,
    ) -> None:
        self._dashboard = dashboard
        self._store, self._queries = database.store, database.queries
        self._transport, self._positions, self._config = transport, positions, config

    def jobs(self) -> Iterator[tuple[str, Callable[[], Iterator[None]]]]:
        finished, logged, relayed = map(self._positions.of, ("sandbox", "events", "spans"))
        sql = f"SELECT journal, max(position) AS last FROM spans WHERE {_TO_RELAY} GROUP BY journal"
        for row in self._store.select(dict[str, Any], sql):
            name = row["journal"]
            if row["last"] > (after := relayed.get(name, 0)):
                yield f"spans {name}", functools.partial(self._relay, name, after)
        for row in self._store.select(dict[str, Any], "SELECT id, events FROM sandboxes"):
            ref = row["id"]
            if ref not in finished:
                yield f"effects {ref}", functools.partial(self._effects, ref)
            if self._config.export_events and row["events"] > (after := logged.get(ref, 0)):
                yield f"events {ref}", functools.partial(self._events, ref, after)
        sent = self._positions.of("finding")
        if due := [finding for finding in self._queries.findings(None) if finding.id not in sent]:
            yield "findings", functools.partial(self._findings, due)

    def _findings(self, findings: list[Finding]) -> Iterator[None]:
        for start in range(0, len(findings), _BATCH):
            batch = findings[start : start + _BATCH]
            self._transport.send_spans([self._finding_span(finding) for finding in batch])
            for finding in batch:
                self._positions.set("finding", finding.id)
            yield

    def _finding_span(self, finding: Finding) -> OutgoingSpan:
        """One that belongs to no call gets a trace of its own."""
        attributes = {
            "security_rule.name": finding.rule,
            "security_rule.reference": finding.reference,
            "sandtrail.finding.id": finding.id,
            "sandtrail.finding.severity": finding.severity,
            "sandtrail.finding.author": finding.author,
            "sandtrail.sandbox.id": finding.sandbox_id,
            "sandtrail.url": finding_link(self._dashboard, finding),
            "output.value": finding.message,
        }
        return OutgoingSpan(
            finding.trace_id or finding.id.ljust(32, "0"),
            finding.id.ljust(16, "0"),
            finding.span_id,
            f"finding: {finding.rule}",
            finding.time_ns,
            finding.time_ns,
            {key: value for key, value in attributes.items() if value is not None},
            finding.message if is_at_least(finding.severity, "high") else None,
        )

    def _effects(self, sandbox_id: str) -> Iterator[None]:
        scope = self._queries.alone(sandbox_id)
        sandbox, kind = scope.sandboxes[0], f"calls of {sandbox_id}"
        stages = self._positions.of(kind)  # 1: up to its end; 2: its background processes too
        calls = self._queries.calls(scope)
        late = self._queries.calls_with_late_events(sandbox) if sandbox.ended_ns else set()
        for call in calls:
            is_loaded = call.ended_ns and call.last_seq <= sandbox.events
            last_seq = call.last_seq if call.ended_ns else sandbox.events
            if call.id not in stages and (is_loaded or sandbox.ended_ns):
                self._send_effects(sandbox, call, call.after_seq, last_seq, late=False)
                self._positions.set(kind, call.id, 1)
                yield
            if call.id in late and stages.get(call.id) != 2:
                self._send_effects(sandbox, call, last_seq, sandbox.events, late=True)
                self._positions.set(kind, call.id, 2)
                yield
        if sandbox.ended_ns:
            self._positions.set("sandbox", sandbox_id)

    def _send_effects(
        self, sandbox: SandboxRecord, call: CallRecord, after: int, until: int, *, late: bool
    ) -> None:
        events = self._queries.events_of_call(sandbox, call.id, after, until)
        spans = effect_spans(sandbox, call, events, self._dashboard, late=late)
        self._transport.send_spans(spans)

    def _events(self, sandbox_id: str, after: int) -> Iterator[None]:
        scope = self._queries.alone(sandbox_id)
        events = self._queries.events(scope, EventFilter([], after={sandbox_id: after}))
        while batch := list(itertools.islice(events, _BATCH)):
            self._transport.send_events(batch)
            self._positions.set("events", sandbox_id, batch[-1].seq)
            yield

    def _relay(self, journal: str, after: int) -> Iterator[None]:
        rows = f"""FROM spans WHERE {_TO_RELAY}
                   AND journal = {{journal:String}} AND position > {{after:UInt64}}"""
        while True:
            page = {"journal": journal, "after": after}
            sql = f"SELECT DISTINCT position {rows} ORDER BY position LIMIT 10"
            if not (entries := self._store.select(dict[str, int], sql, page)):
                return
            after = entries[-1]["position"]
            spans = self._store.select(
                SpanRecord, f"SELECT * {rows} AND position <= {after:d}", page
            )
            self._transport.send_spans([_relayed(span) for span in spans])
            self._positions.set("spans", journal, after)
            yield


def _relayed(span: SpanRecord) -> OutgoingSpan:
    attributes = json.loads(span.attributes or "{}")
    if span.source == "gateway" and span.role == "model":
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": span.model,
            "gen_ai.usage.input_tokens": span.input_tokens,
            "gen_ai.usage.output_tokens": span.output_tokens,
            "input.value": span.input,
            "output.value": span.output,
        }
    elif span.source != "otlp":
        is_tool = span.role == "tool"
        attributes = {
            "gen_ai.operation.name": "execute_tool" if is_tool else "invoke_agent",
            "gen_ai.tool.name": span.tool,
            "gen_ai.tool.call.id": span.tool_call_id,
            "gen_ai.tool.call.arguments" if is_tool else "input.value": span.input,
            "gen_ai.tool.call.result": span.output,
            "gen_ai.conversation.id": span.conversation,
        }
    attributes["sandtrail.sandbox.id"] = span.sandbox_id or None
    return OutgoingSpan(
        span.trace_id,
        span.span_id,
        span.parent_id,
        span.name,
        span.started_ns,
        span.ended_ns or span.started_ns,
        {key: value for key, value in attributes.items() if value is not None},
        span.error,
        span.service or "sandtrail",
    )
