"""Joins spans and events when they are read, so that it does not matter which came first."""

from collections.abc import Iterable
from typing import Final

import msgspec

from sandtrail.model.account import Step
from sandtrail.model.records import FROM_THE_SDK, CallRecord, SandboxRecord, SpanRecord
from sandtrail.summary.family import ancestors

MAX_UNKNOWN_SPANS: Final = 1000  # a sandbox can claim any number
_MAX_DEPTH: Final = 256
_RANKS: Final = {
    "hook": 1,
    "gateway": 2,
    FROM_THE_SDK: 3,
}  # spans that Sandtrail makes for an agent
_OF_A_REQUEST: Final = ("model", "input", "output", "requests", "error")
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
            spans, key=lambda s: (bool(_inside(s)), _RANKS.get(s.source, 0), s.received_ns)
        ):
            self._spans.setdefault((span.trace_id, span.span_id), span)
        self._tools: dict[SpanKey, SpanKey] = {}  # a tool span -> the one that stands for its call
        first: dict[tuple[str, str, str], SpanKey] = {}
        for key, span in self._spans.items():
            if span.role == "tool":
                identity = (span.trace_id, _inside(span), span.tool_call_id or span.span_id)
                standing = first.setdefault(identity, key)
                is_duplicate = span.source in _RANKS or self._is_below(key, standing)
                if span.source == FROM_THE_SDK:  # a model may use an id again
                    is_duplicate = _is_traced_too(span, self._spans[standing])
                self._tools[key] = standing if is_duplicate else key
        for key, standing in self._tools.items():
            self._tools[key] = self._outermost_tool(standing)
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
            if _inside(span) not in ("", sandbox_id, *ancestors(sandbox_id, self._sandboxes)):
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

    def _enclosing(self, span: SpanRecord) -> SpanKey | None:
        """The nearest step above, if it has the same role and reporter and was still running."""
        for key, above in self._ancestry((span.trace_id, span.parent_id)):
            if above.role != "other":
                is_alike = (above.role, _inside(above)) == (span.role, _inside(span))
                is_around = above.started_ns <= span.started_ns < (above.ended_ns or 2**63)
                return key if is_alike and is_around and above is not span else None
        return None

    def _outermost_tool(self, key: SpanKey) -> SpanKey:
        """Two libraries that trace one tool call each make a span, one inside the other."""
        seen = {key}
        while (outer := self._enclosing(self._spans[key])) and _is_one_tool_call(
            self._spans[key], self._spans[outer]
        ):
            if outer in seen:  # parents can form a loop
                return min(seen, key=str)
            seen.add(key := outer)
        return key

    def _model_calls(self) -> dict[SpanKey, SpanRecord]:
        """One span for each request, however many libraries traced it."""
        calls = {key: span for key, span in self._spans.items() if span.role == "model"}
        inside: dict[SpanKey, list[SpanKey]] = {}
        around = {key: self._enclosing(span) for key, span in calls.items()}
        # The innermost span is the request: an outer one may cover retries or a whole loop.
        for key in sorted(calls.keys() - around.values(), key=lambda k: (calls[k].started_ns, k)):
            for above, _ in self._ancestry(key):
                if above in calls:
                    inside.setdefault(above, []).append(key)
                    if not around[above]:
                        break
        for outer in sorted(inside, key=lambda key: -self._spans[key].started_ns):
            if outer not in inside[outer]:
                *earlier, last = inside[outer]
                is_counted = any(calls[key].input_tokens is not None for key in earlier)
                calls[last] = _completed(calls[last], calls.pop(outer), tokens=not is_counted)
        # A library that works through callbacks puts its span beside the other's.
        latest: dict[tuple[object, ...], SpanKey] = {}
        for key, span in sorted(calls.items(), key=lambda item: item[1].started_ns):
            if span.input_tokens and span.output_tokens:
                usage = (span.trace_id, span.sandbox_id, span.input_tokens, span.output_tokens)
                first = latest.get(usage)
                if first and _is_one_request(calls[first], span):
                    calls[first] = _completed(calls[first], calls.pop(key), tokens=False)
                else:
                    latest[usage] = key
        return calls

    def steps(self) -> dict[SpanKey, Step]:
        requested = {r.id: r for span in self._spans.values() for r in span.requests if r.id}
        steps = {}
        standing = set(self._tools.values())
        models = self._model_calls()
        for key, reported in self._spans.items():
            if reported.role != "agent" and key not in standing and key not in models:
                continue
            span = models.get(key, reported)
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
                reported_by=_inside(span) or None,
                recorded_with=None if _inside(span) else span.sandbox_id or None,
            )
        for duplicate, key in self._tools.items():
            step, span = steps[key], self._spans[duplicate]
            step.input, step.output = step.input or span.input, step.output or span.output
            step.error = step.error or span.error
        return steps


def _inside(span: SpanRecord) -> str:
    """The sandbox that it came from inside of, if any."""
    return "" if span.source == FROM_THE_SDK else span.sandbox_id


def _is_traced_too(span: SpanRecord, other: SpanRecord) -> bool:
    return other.source != FROM_THE_SDK and other.tool == span.tool


def _is_one_tool_call(inner: SpanRecord, outer: SpanRecord) -> bool:
    if inner.tool_call_id and outer.tool_call_id:
        return inner.tool_call_id == outer.tool_call_id
    return inner.tool == outer.tool and inner.name != outer.name


def _is_one_request(first: SpanRecord, second: SpanRecord) -> bool:
    """Of two spans with the same tokens. Parallel requests through one library share a name."""
    is_by_another = (first.name, first.source) != (second.name, second.source)
    is_within = (second.ended_ns or 2**63) <= (first.ended_ns or 0)
    models = sorted((first.model or "", second.model or ""), key=len)
    return is_by_another and is_within and models[0] in models[1]


def _completed(span: SpanRecord, other: SpanRecord, *, tokens: bool) -> SpanRecord:
    """With what only the other library recorded."""
    names = _OF_A_REQUEST + (("input_tokens", "output_tokens") if tokens else ())
    lacking = (name for name in names if not getattr(span, name) and getattr(other, name))
    return msgspec.structs.replace(span, **{name: getattr(other, name) for name in lacking})
