"""Sorts a record's events into timeline rows: one for each tool call, or else each command."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Final

import msgspec

from sandtrail import CallRecord, Event, Finding, NotFoundError, SandboxRecord, Step
from sandtrail.model.errors import SandtrailError
from sandtrail.model.text import command_line, shorten
from sandtrail.model.views import TimelineRow
from sandtrail.summary.arguments import gist
from sandtrail.summary.noise import STARTS_A_COMMAND
from sandtrail.summary.numbers import MIN_ID_CHARS, CallNumbers
from sandtrail.summary.steps import SpanKey
from sandtrail_collector.query.queries import EVENT_COLUMNS, IN_TRACE
from sandtrail_collector.query.scope import Scope
from sandtrail_collector.services import Database

REST: Final = "rest"
_ABOUT_CHARS: Final = 300
_CAUSE: Final = "sandbox_id, trace_id, span_id, call, attribution"
# A sandbox can claim any number of spans. Those that never came count as none.
KNOWN_SPAN: Final = """if((trace_id, span_id) IN (
    SELECT trace_id, span_id FROM spans
    WHERE sandbox_id IN {ids:Array(String)} OR trace_id = {trace:String}
        OR trace_id IN (SELECT trace_id FROM calls WHERE sandbox_id IN {ids:Array(String)})
), (trace_id, span_id), (NULL, NULL))"""


class Group(msgspec.Struct):
    """Events that have one cause."""

    sandbox_id: str
    span: SpanKey
    call: str | None
    attribution: str
    events: int
    gaps: int
    commands: int
    first_seq: int
    last_seq: int
    first_ns: int
    last_ns: int


@dataclass(eq=False)
class TimelineEntry:
    """A timeline row, with the calls, groups of events and findings that lie in it."""

    row: TimelineRow
    step: Step | None = None
    calls: list[CallRecord] = field(default_factory=list)
    groups: list[Group] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


class TimelineRows:
    """A record's timeline rows, in order of time. It counts events, and reads them on request."""

    def __init__(self, database: Database, scope: Scope) -> None:
        self.scope, self.store, self.queries = scope, database.store, database.queries
        self.calls = database.queries.calls(scope)
        self.findings = database.queries.findings(scope)
        self.in_scope = "sandbox_id IN {ids:Array(String)}"
        if scope.trace_id:
            self.in_scope += f" AND ({IN_TRACE})"
        spans = database.queries.spans(scope)
        self.numbers = CallNumbers(scope.sandboxes, self.calls, spans, scope.trace_id)
        self._of_steps = {
            key: _of_step(step, scope.sandboxes) for key, step in self.numbers.steps.items()
        }
        children = {sandbox.id: sandbox.name for sandbox in scope.sandboxes if sandbox.parent}
        self._of_calls = {
            call.id: _of_call(call, children.get(call.sandbox_id, "")) for call in self.calls
        }
        rest = TimelineRow(id=REST, kind=REST, name="outside any call", started_ns=0, ended_ns=0)
        self._rest = TimelineEntry(rest)
        self._fill()
        self._number()
        self.all = sorted(self._worth_showing(), key=lambda entry: entry.row.started_ns)
        taken = set[str]()
        for entry in self.all:
            while entry.row.id in taken:  # two traces may use one span id
                entry.row.id += "-"
            taken.add(entry.row.id)

    def row_of(self, sandbox_id: str, span: SpanKey, call: str | None) -> TimelineEntry:
        if key := self.numbers.tree.tool_of(span, sandbox_id):
            return self._of_steps[key]
        return self._of_calls.get(call or "", self._rest)

    def find(self, name: str) -> TimelineEntry:
        """Find a row by what `--call` takes, a finding's or span's id in it, or CALL.SPAN."""
        is_a_number = name.isdecimal() and len(name) < MIN_ID_CHARS
        if not is_a_number and (entry := self._with_the_id(name)):
            return entry
        try:
            numbered = next(iter(self.numbers.find(name)))
        except SandtrailError as error:
            raise NotFoundError(f"{self.scope.ref} has no call or finding {name!r}") from error
        own = (entry for entry in self.all if entry.row.number == numbered.number)
        return min(own, key=lambda entry: entry.step is None)

    def _with_the_id(self, name: str) -> TimelineEntry | None:
        call_id, _, span_id = name.partition(".")
        if span_id:
            exact = (
                e for e in self.all for g in e.groups if (g.call, g.span[1]) == (call_id, span_id)
            )
            return next(exact, None) or self._with_the_id(call_id)
        for entry in sorted(self.all, key=lambda entry: entry.row.id != name):
            names = [entry.row.id, *(finding.id for finding in entry.findings)]
            names += [id for call in entry.calls for id in (call.id, call.span_id)]
            if name in names or any(group.span[1] == name for group in entry.groups):
                return entry
        return None

    def condition(self, chosen: list[TimelineEntry]) -> tuple[str, dict[str, Any]]:
        """SQL for the events in these rows, as they were when the rows were counted."""
        groups = [group for entry in chosen for group in entry.groups]
        causes = {(g.sandbox_id, g.span[0] or "", g.span[1] or "", g.call or "") for g in groups}
        first = min((group.first_seq for group in groups), default=1)
        last = max((group.last_seq for group in groups), default=0)
        owners = {group.sandbox_id for group in groups}
        sql = f"""sandbox_id IN {{owners:Array(String)}} AND seq BETWEEN {first} AND {last}
                  AND {self.in_scope}"""
        own = set(chosen)
        others = (group for entry in self.all if entry not in own for group in entry.groups)
        # Most calls had their sandbox to themselves, and the exact test is slow.
        if any(
            g.sandbox_id in owners and g.first_seq <= last and g.last_seq >= first for g in others
        ):
            sql += f""" AND (
                sandbox_id, ifNull({KNOWN_SPAN}.1, ''), ifNull({KNOWN_SPAN}.2, ''), ifNull(call, '')
            ) IN {{causes:Array(Tuple(String, String, String, String))}}"""
        return sql, self.scope.parameters | {"owners": list(owners), "causes": list(causes)}

    def events_in(self, entry: TimelineEntry) -> list[Event]:
        where, parameters = self.condition([entry])
        sql = f"SELECT {EVENT_COLUMNS} FROM events WHERE {where} ORDER BY sandbox_id, seq"
        return self.store.select(Event, sql, parameters) if entry.groups else []

    def _fill(self) -> None:
        sql = f"""
            SELECT sandbox_id, {KNOWN_SPAN} AS span, call, attribution, sum(events) AS events,
                sum(gaps) AS gaps, sum(commands) AS commands, min(first) AS first_seq,
                max(last) AS last_seq, toUnixTimestamp64Nano(min(began)) AS first_ns,
                toUnixTimestamp64Nano(max(ended)) AS last_ns
            FROM (
                SELECT {_CAUSE}, count() AS events, countIf(kind = 'gap') AS gaps, 0 AS commands,
                    min(seq) AS first, max(seq) AS last, min(time) AS began, max(time) AS ended
                FROM events WHERE {self.in_scope} GROUP BY {_CAUSE}
                UNION ALL SELECT {_CAUSE}, 0, 0, count(), min(seq), max(seq), min(time), max(time)
                FROM events PREWHERE kind = 'process.exec'
                WHERE {STARTS_A_COMMAND.sql} AND {self.in_scope} GROUP BY {_CAUSE}
            ) GROUP BY sandbox_id, span, call, attribution"""
        for group in self.store.select(Group, sql, self.scope.parameters):
            entry = self.row_of(group.sandbox_id, group.span, group.call)
            entry.groups.append(group)
            row, how = entry.row, group.attribution
            row.events, row.gaps = row.events + group.events, row.gaps + group.gaps
            row.command_count += group.commands
            row.attribution[how] = row.attribution.get(how, 0) + group.events
            if entry is self._rest:
                row.started_ns = min(row.started_ns or group.first_ns, group.first_ns)
                row.ended_ns = max(row.ended_ns or 0, group.last_ns)
        for call in self.calls:
            entry = self.row_of(call.sandbox_id, (call.trace_id, call.span_id), call.id)
            entry.calls.append(call)
            entry.row.failed |= bool(call.exit_code or call.ended_by)
        for finding in self.findings:
            span = (finding.trace_id, finding.span_id)
            entry = self.row_of(finding.sandbox_id, span, finding.call)
            entry.findings.append(finding)
            if finding.status != "suppressed":
                entry.row.marks.append((finding.time_ns, finding.severity))

    def _number(self) -> None:
        """A child's command has the number of the call that asked for it, and its own outcome."""
        by_step = {id(entry.step): entry for entry in self._of_steps.values()}
        for call in self.numbers.all:
            if call.step:
                by_step[id(call.step)].row.failed = bool(call.failure)
            for command in call.commands:
                self._of_calls[command.id].row.number = call.number

    def _worth_showing(self) -> Iterator[TimelineEntry]:
        for entry in (*self._of_steps.values(), *self._of_calls.values(), self._rest):
            step = entry.step
            # A trace's other tool calls may have run in other sandboxes.
            is_here = step and (self.scope.trace_id or step.kind != "tool" or step.sandbox_id)
            if is_here or entry.groups or entry.calls:
                yield entry


def _of_step(step: Step, sandboxes: list[SandboxRecord]) -> TimelineEntry:
    about = gist(step, sandboxes)
    if step.kind == "model":
        asked = ", ".join(request.tool for request in step.requests)
        about = f"calls {asked}" if asked else step.output or ""
    row = TimelineRow(
        id=step.span_id, number=step.number, kind=step.kind,
        name=shorten(step.name or "", _ABOUT_CHARS), about=shorten(about, _ABOUT_CHARS),
        started_ns=step.started_ns, ended_ns=step.ended_ns, failed=bool(step.error),
    )  # fmt: skip
    return TimelineEntry(row, step)


def _of_call(call: CallRecord, child: str) -> TimelineEntry:
    about = shorten(command_line(call.argv), _ABOUT_CHARS)
    row = TimelineRow(
        id=call.id, kind="call", name=child, about=about, started_ns=call.started_ns,
        ended_ns=call.ended_ns,
    )  # fmt: skip
    return TimelineEntry(row)
