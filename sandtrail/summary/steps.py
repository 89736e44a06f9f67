"""Joins spans and events when they are read, so that it does not matter which came first."""

from collections.abc import Iterable
from typing import Final

from sandtrail.model.account import Step
from sandtrail.model.records import CallRecord, SandboxRecord, SpanRecord
from sandtrail.summary.family import ancestors

MAX_UNKNOWN_SPANS: Final = 1000  # a sandbox can claim any number
_MAX_DEPTH: Final = 256
_RANKS: Final = {"hook": 1, "gateway": 2}  # spans that Sandtrail makes for an agent
SpanKey = tuple[str | None, str | None]  # trace and span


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
