"""Exports the stored effects, findings, events and spans that have not been exported yet."""

import itertools
import json
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Final

from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail.home.links import dashboard_url, finding_link
from sandtrail.model.findings import Finding, is_at_least
from sandtrail.model.records import CallRecord, SpanRecord
from sandtrail.model.text import count
from sandtrail_collector.query.event_filter import EventFilter
from sandtrail_collector.query.queries import Queries
from sandtrail_collector.services import Database
from sandtrail_collector.sinks.otlp.effect_spans import OutgoingSpan, effect_spans
from sandtrail_collector.sinks.otlp.transport import Transport
from sandtrail_collector.sinks.runner import DatabaseSender, Round, StopSending
from sandtrail_collector.sinks.scan import UnsentFindings
from sandtrail_collector.store.clickhouse import Store

_BATCH: Final = 2000
_TO_RELAY: Final = "attributes IS NOT NULL AND ended_ns IS NOT NULL"


class Exporter(DatabaseSender):
    """Splits what is due into jobs, each of which stores its position after every batch."""

    title = "export"

    def __init__(self, home: Home, config: Config, database: Callable[[], Database]) -> None:
        super().__init__(home, database)
        self._config, self._dashboard = config, ""
        self._findings = UnsentFindings(self._positions, "finding")
        self._job_failures: Counter[str] = Counter()
        self._transport = Transport(config, self._stop_if_closing)

    def close(self) -> None:
        self._closing.set()
        self._transport.close()  # which cuts its retries short
        super().close()

    def _send_due(self) -> Round:
        super()._send_due()
        if not (left_out := self._transport.left_out):
            return Round()
        return Round(
            problem=f"export has left out {count(left_out, 'record')} that the receiver refused"
        )

    def _send_rows(self, database: Database) -> bool:
        try:
            self._transport.open()
        except Exception as error:  # the settings are at fault, so retrying cannot help
            self.lag.is_behind = False
            self._report(f"export cannot start: {error}")
            raise StopSending from error
        self.lag.is_behind, self._dashboard = True, dashboard_url(self._home, self._config)
        jobs = dict(self._jobs(database.store, database.queries))
        # What has failed least goes first, so that a batch that is refused holds up no other.
        for name in sorted(jobs, key=self._job_failures.__getitem__):
            self._job_failures[name] += 1
            jobs[name]()
            del self._job_failures[name]
        return True

    def _jobs(self, store: Store, queries: Queries) -> Iterator[tuple[str, Callable[[], None]]]:
        finished, logged, relayed = map(self._positions.of, ("sandbox", "events", "spans"))
        sql = f"SELECT journal, max(position) AS last FROM spans WHERE {_TO_RELAY} GROUP BY journal"
        for row in store.select(dict[str, Any], sql):
            name = row["journal"]
            if row["last"] > (after := relayed.get(name, 0)):
                yield f"spans {name}", partial(self._relay, store, name, after)
        for row in store.select(dict[str, Any], "SELECT id, events FROM sandboxes"):
            ref = row["id"]
            if ref not in finished:
                yield f"effects {ref}", partial(self._export_effects, queries, ref)
            if self._config.export_events and row["events"] > (after := logged.get(ref, 0)):
                yield f"events {ref}", partial(self._export_events, queries, ref, after)
        yield "findings", partial(self._export_findings, self._findings.due(store))

    def _export_findings(self, findings: list[Finding]) -> None:
        for start in range(0, len(findings), _BATCH):
            batch = findings[start : start + _BATCH]
            self._transport.send_spans([self._finding_span(finding) for finding in batch])
            self._findings.mark_sent(batch)

    def _finding_span(self, finding: Finding) -> OutgoingSpan:
        """A finding that belongs to no call gets a trace of its own."""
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

    def _export_effects(self, queries: Queries, sandbox_id: str) -> None:
        def send(call: CallRecord, after: int, until: int, stage: int) -> None:
            events = queries.events_of_call(sandbox, call.id, after, until)
            spans = effect_spans(sandbox, call, events, self._dashboard, late=stage == 2)
            self._transport.send_spans(spans)
            self._positions.set(kind, call.id, stage)

        scope = queries.alone(sandbox_id)
        sandbox, kind = scope.sandboxes[0], f"calls of {sandbox_id}"
        stages = self._positions.of(kind)  # 1: up to its end; 2: its background processes too
        calls = queries.calls(scope)
        late = queries.calls_with_late_events(sandbox) if sandbox.ended_ns else set()
        for call in calls:
            is_loaded = call.ended_ns and call.last_seq <= sandbox.events
            last_seq = call.last_seq if call.ended_ns else sandbox.events
            if call.id not in stages and (is_loaded or sandbox.ended_ns):
                send(call, call.after_seq, last_seq, stage=1)
            if call.id in late and stages.get(call.id) != 2:
                send(call, last_seq, sandbox.events, stage=2)
        if sandbox.ended_ns:
            self._positions.set("sandbox", sandbox_id)

    def _export_events(self, queries: Queries, sandbox_id: str, after: int) -> None:
        scope = queries.alone(sandbox_id)
        events = queries.events(scope, EventFilter([], after={sandbox_id: after}))
        while batch := list(itertools.islice(events, _BATCH)):
            self._transport.send_events(batch)
            self._positions.set("events", sandbox_id, batch[-1].seq)

    def _relay(self, store: Store, journal: str, after: int) -> None:
        rows = f"""FROM spans WHERE {_TO_RELAY}
                   AND journal = {{journal:String}} AND position > {{after:UInt64}}"""
        while True:
            page = {"journal": journal, "after": after}
            sql = f"SELECT DISTINCT position {rows} ORDER BY position LIMIT 10"
            if not (entries := store.select(dict[str, int], sql, page)):
                return
            after = entries[-1]["position"]
            spans = store.select(SpanRecord, f"SELECT * {rows} AND position <= {after:d}", page)
            self._transport.send_spans([_relayed(span) for span in spans])
            self._positions.set("spans", journal, after)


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
