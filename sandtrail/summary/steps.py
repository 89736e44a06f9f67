"""Joins spans and events when they are read, so that it does not matter which came first."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Final

from sandtrail.model.account import Account, Step
from sandtrail.model.events import Event
from sandtrail.model.records import CallRecord, SandboxRecord, SpanRecord
from sandtrail.summary.effects import EffectsBuilder
from sandtrail.summary.family import ancestors, lacks_a_child, why_unrecorded

MAX_UNKNOWN_SPANS: Final = 1000  # a sandbox can claim any number
_MAX_DEPTH: Final = 256
_RANKS: Final = {"hook": 1, "gateway": 2}  # spans that Sandtrail makes for an agent
SpanKey = tuple[str | None, str | None]  # trace and span


def build_account(
    ref: str,
    trace_id: str | None,
    sandboxes: list[SandboxRecord],
    calls: list[CallRecord],
    spans: list[SpanRecord],
    events: Iterable[Event],
) -> Account:
    tree = SpanTree(spans, calls, sandboxes)
    whole, unattributed = EffectsBuilder(), EffectsBuilder()
    by_step: dict[SpanKey, EffectsBuilder] = defaultdict(EffectsBuilder)
    attributions: dict[SpanKey, dict[str, None]] = defaultdict(dict)
    first_seen: dict[SpanKey, int] = {}
    has_steps = bool(spans) or (trace_id is not None and len({c.span_id for c in calls}) > 1)
    for event in events:
        whole.add(event)
        if not has_steps:
            continue
        if key := tree.step_of((event.trace_id, event.span_id), event.sandbox_id):
            by_step[key].add(event)
            attributions[key][event.attribution] = None
            first_seen.setdefault(key, event.time_ns)
        else:
            unattributed.add(event)

    recorded = not why_unrecorded(sandboxes) and (bool(trace_id) or not lacks_a_child(sandboxes))
    effects = whole.finish()
    effects.complete &= recorded
    account = Account(
        ref=ref,
        trace_id=trace_id,
        complete=effects.complete,
        sandboxes=sandboxes,
        calls=calls,
        effects=effects,
    )
    if not has_steps:
        return account
    steps = tree.steps()
    for key, time_ns in first_seen.items():
        steps.setdefault(key, Step(kind="span", span_id=key[1] or "", started_ns=time_ns))
    for call in calls:
        if (key := tree.step_of((call.trace_id, call.span_id), call.sandbox_id)) in steps:
            steps[key].calls.append(call.id)
    for key, builder in by_step.items():
        steps[key].effects, steps[key].attribution = builder.finish(), list(attributions[key])
    account.unattributed = unattributed.finish()
    for part in (account.unattributed, *(step.effects for step in steps.values())):
        if part:  # a gap that belongs to no process may hide something of each
            part.complete &= recorded and not (account.unattributed.gaps)
    account.steps = sorted(steps.values(), key=lambda step: step.started_ns)
    if trace_id is None:  # the trace's other tool calls may have run in other sandboxes
        account.steps = [s for s in account.steps if s.kind != "tool" or s.effects or s.reported_by]
    return account


class SpanTree:
    """Finds the step that a span lies under. Spans that report the same tool call are one step."""

    def __init__(
        self, spans: list[SpanRecord], calls: list[CallRecord], sandboxes: list[SandboxRecord]
    ) -> None:
        self._sandboxes = {sandbox.id: sandbox for sandbox in sandboxes}
        self._spans: dict[SpanKey, SpanRecord] = {}
        # A span from the host wins over a sandbox's, and the agent's own over a hook's.
        for span in sorted(
            spans, key=lambda s: (bool(s.sandbox_id), _RANKS.get(s.source, 0), s.received_ns)
        ):
            self._spans.setdefault((span.trace_id, span.span_id), span)
        self._tools: dict[SpanKey, SpanKey] = {}  # a tool span -> the one that stands for its call
        first: dict[tuple[str, str, str], SpanKey] = {}
        for key, span in self._spans.items():
            if span.role == "tool":
                identity = (span.trace_id, span.sandbox_id, span.tool_call_id or span.span_id)
                standing = first.setdefault(identity, key)
                is_duplicate = span.source in _RANKS or self._is_below(key, standing)
                self._tools[key] = standing if is_duplicate else key
        self._parents = {(span.trace_id, span.parent_id) for span in spans}
        self._made_up = {(call.trace_id, call.span_id) for call in calls if not call.trace_given}
        self._steps: dict[tuple[SpanKey, str | None], SpanKey | None] = {}
        self._unknown = 0

    def tool_of(self, key: SpanKey, sandbox_id: str | None) -> SpanKey | None:
        step = self.step_of(key, sandbox_id)
        return step if step in self._tools else None

    def step_of(self, key: SpanKey, sandbox_id: str | None) -> SpanKey | None:
        if (key, sandbox_id) not in self._steps:
            self._steps[key, sandbox_id] = self._find_step(key, sandbox_id)
        return self._steps[key, sandbox_id]

    def _find_step(self, key: SpanKey, sandbox_id: str | None) -> SpanKey | None:
        for above, span in self._ancestry(key):
            if span.sandbox_id not in ("", sandbox_id, *ancestors(sandbox_id, self._sandboxes)):
                break  # one sandbox cannot explain another's events, but for its children's
            if span.role == "tool":
                return self._tools[above]
        if key[1] is None or key in self._spans or key in self._parents or key in self._made_up:
            return None
        self._unknown += 1  # it may be a tool's span that is still to come
        return key if self._unknown <= MAX_UNKNOWN_SPANS else None

    def _ancestry(self, key: SpanKey) -> Iterable[tuple[SpanKey, SpanRecord]]:
        for _ in range(_MAX_DEPTH):
            if not (span := self._spans.get(key)):
                return
            yield key, span
            key = (span.trace_id, span.parent_id)

    def _is_below(self, key: SpanKey, other: SpanKey) -> bool:
        return any(above == other for above, _ in self._ancestry(key))

    def steps(self) -> dict[SpanKey, Step]:
        requested = {r.id: r for span in self._spans.values() for r in span.requests if r.id}
        steps = {}
        for key, span in self._spans.items():
            if span.role == "other" or self._tools.get(key, key) != key:
                continue
            request = requested.get(span.tool_call_id or "")
            steps[key] = Step(
                kind=span.role,
                span_id=span.span_id,
                started_ns=span.started_ns,
                ended_ns=span.ended_ns,
                name=span.tool or span.model or span.name,
                input=span.input or (request.arguments if request else None),
                output=span.output,
                error=span.error,
                requests=span.requests,
                input_tokens=span.input_tokens,
                output_tokens=span.output_tokens,
                read_only=span.read_only,
                subagent=span.subagent,
                reported_by=span.sandbox_id or None,
            )
        for duplicate, key in self._tools.items():
            steps[key].input = steps[key].input or self._spans[duplicate].input
        return steps
