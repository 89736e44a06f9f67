"""Runs the rules for tool calls over one trace, with a few queries however long it is."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Final

import msgspec

from sandtrail import CallRecord, Event, Finding, SandboxRecord, SpanRecord, Step
from sandtrail.model.rules import Rule
from sandtrail.rules import tool_calls
from sandtrail.summary.effects import effects_of
from sandtrail.summary.noise import ONLY_COUNTED
from sandtrail.summary.steps import SpanTree
from sandtrail_collector.query.queries import CALLS_IN_SCOPE, EVENT_COLUMNS
from sandtrail_collector.query.scope import Scope
from sandtrail_collector.services import Database

Seen = dict[str, int]  # span id -> the tool call's state when it was reviewed
RulesOf = Callable[[SandboxRecord | None], list[Rule]]
_BATCH_EVENTS: Final = 1_000_000  # bounds the memory; most of them never leave the database
_BATCH_SPANS: Final = 5000
_OF_THE_TRACE: Final = "sandbox_id IN {ids:Array(String)} AND trace_id = {trace:String}"
# A tool call's facts come from its files. A finding may also point at the programs that it ran.
_MATTERS: Final = (
    f"(kind = 'process.exec' OR (startsWith(kind, 'file.') AND NOT {ONLY_COUNTED.sql}))"
)


class _Group(msgspec.Struct):
    """The events of one span in one sandbox."""

    sandbox_id: str
    span_id: str
    events: int
    first_seq: int
    last_seq: int


@dataclass
class _ToolCall:
    step: Step
    commands: list[CallRecord] = field(default_factory=list)
    groups: list[_Group] = field(default_factory=list)
    event_count: int = 0
    span: SpanRecord | None = None
    owner: SandboxRecord | None = None

    @property
    def state(self) -> int:
        step = self.step
        caused = (self.event_count, len(self.commands), self.owner and self.owner.id)
        return hash((*caused, step.name, step.input, step.read_only))


def review(
    database: Database,
    trace_id: str,
    rules_of: RulesOf,
    seen: Seen,
    here: tuple[str, str],
) -> Iterator[Finding]:
    """Judge only the calls that are new or have grown: a session gains them one by one.

    `here` is this home's user and host, for a tool call that no sandbox had a part in.
    """
    scope, rules = database.queries.resolve(trace_id), dict[str | None, list[Rule]]()
    due = [c for c in _tool_calls(database, scope) if seen.get(c.step.span_id) != c.state]
    for batch in _batches(due):
        for call, events in zip(batch, _events_of(database, scope, batch), strict=True):
            step, files = call.step, [event for event in events if event.kind != "process.exec"]
            step.effects = effects_of(files) if files else None
            if (key := call.owner.id if call.owner else None) not in rules:
                rules[key] = rules_of(call.owner)
            for finding in tool_calls.review(
                trace_id, step, call.owner, call.commands, events, rules[key]
            ):
                if not call.owner and call.span:
                    _place_by_its_sender(finding, call.span, here)
                yield finding
            step.effects, seen[step.span_id] = None, call.state


def _place_by_its_sender(finding: Finding, span: SpanRecord, here: tuple[str, str]) -> None:
    user, host = _sender(span)
    finding.user = user or (None if host else here[0])
    finding.host, finding.agent = host or here[1], span.service or None


def _sender(span: SpanRecord) -> tuple[str, str]:
    """The local user who sent it, and at a hub the host. Either may be empty."""
    user, at, host = span.user.rpartition("@")
    return (user, host) if at else (span.user, "")


def _owner(
    call: _ToolCall, sandboxes: list[SandboxRecord], earlier: str | None
) -> SandboxRecord | None:
    """If it ran nothing, the one sandbox of its trace, unless that is someone else's.

    `earlier` is the sandbox of its stored findings. With another, they would be listed twice.
    """
    if owner := tool_calls.owner_of(call.step, sandboxes, call.commands):
        return owner
    if earlier is not None and not call.groups:
        return next((sandbox for sandbox in sandboxes if sandbox.id == earlier), None)
    ids = {group.sandbox_id for group in call.groups} or {sandbox.id for sandbox in sandboxes}
    tops = [sandbox for sandbox in sandboxes if sandbox.id in ids and sandbox.parent not in ids]
    if call.groups or len(tops) != 1 or not call.span:
        return tops[0] if call.groups and tops else None
    user, host = _sender(call.span)
    is_the_senders = user in ("", tops[0].user) and host.lower() in ("", tops[0].host.lower())
    return tops[0] if is_the_senders else None


def _tool_calls(database: Database, scope: Scope) -> list[_ToolCall]:
    select, parameters = database.store.select, scope.parameters
    sql = f"""SELECT * EXCEPT (attributes, output) FROM spans WHERE {scope.has_span}
              ORDER BY started_ns"""
    spans = select(SpanRecord, sql, parameters)
    sql = f"SELECT * EXCEPT (stdout, stderr) FROM calls WHERE {CALLS_IN_SCOPE} ORDER BY started_ns"
    commands = select(CallRecord, sql, parameters)
    tree = SpanTree(spans, commands, scope.sandboxes)
    calls = {key: _ToolCall(step) for key, step in tree.steps().items() if step.kind == "tool"}
    for command in commands:
        if key := tree.tool_of((command.trace_id, command.span_id), command.sandbox_id):
            calls[key].commands.append(command)
    sql = f"""SELECT sandbox_id, span_id, count() AS events, min(seq) AS first_seq,
                  max(seq) AS last_seq
              FROM events WHERE {_OF_THE_TRACE}
                  AND span_id IN (SELECT span_id FROM spans WHERE {scope.has_span})
              GROUP BY sandbox_id, span_id"""
    for group in select(_Group, sql, parameters):
        if key := tree.tool_of((scope.trace_id, group.span_id), group.sandbox_id):
            calls[key].groups.append(group)
            calls[key].event_count += group.events
    by_key = {(span.trace_id, span.span_id): span for span in spans}
    sql = """SELECT span_id, max(sandbox_id) AS of FROM findings
             WHERE trace_id = {trace:String} AND journal != sandbox_id GROUP BY span_id"""
    earlier = {row["span_id"]: row["of"] for row in select(dict[str, Any], sql, parameters)}
    for key, call in calls.items():
        call.span = by_key.get((key[0] or "", key[1] or ""))
        call.owner = _owner(call, scope.sandboxes, earlier.get(key[1]))
    return sorted(calls.values(), key=lambda call: call.step.started_ns)


def _batches(calls: list[_ToolCall]) -> Iterator[list[_ToolCall]]:
    batch, events, spans = list[_ToolCall](), 0, 0
    for call in calls:
        batch.append(call)
        events, spans = events + call.event_count, spans + len(call.groups)
        if events >= _BATCH_EVENTS or spans >= _BATCH_SPANS or call is calls[-1]:
            yield batch
            batch, events, spans = [], 0, 0


def _events_of(database: Database, scope: Scope, calls: list[_ToolCall]) -> list[list[Event]]:
    """For each call, those of its events that a rule could rest on."""
    events: list[list[Event]] = [[] for _ in calls]
    groups = [
        (group, own) for call, own in zip(calls, events, strict=True) for group in call.groups
    ]
    if not groups:
        return events
    owners = {(group.sandbox_id, group.span_id): own for group, own in groups}
    first, last = min(g.first_seq for g, _ in groups), max(g.last_seq for g, _ in groups)
    sql = f"""SELECT {EVENT_COLUMNS} FROM events
              WHERE {_OF_THE_TRACE} AND seq BETWEEN {first} AND {last} AND {_MATTERS}
                  AND span_id IN {{spans:Array(String)}} ORDER BY sandbox_id, seq"""
    parameters = scope.parameters | {"spans": [span_id for _, span_id in owners]}
    for event in database.store.select(Event, sql, parameters):
        owners.get((event.sandbox_id or "", event.span_id or ""), []).append(event)
    return events
