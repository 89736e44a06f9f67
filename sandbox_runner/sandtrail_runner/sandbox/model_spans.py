"""Puts the gateway's model and tool spans into their trace, and announces the tool calls."""

import copy
import time

from sandtrail.model.events import Event
from sandtrail.model.records import SpanRecord
from sandtrail.spans.hooks import Hook
from sandtrail.spans.privacy import Privacy
from sandtrail_probes.attribution.tool_calls import MAX_OPEN, ToolCall, absolute
from sandtrail_runner.sandbox.parts import Parts


class ModelSpans:
    """Gives each span its connection's trace, and opens and closes tool calls by them."""

    def __init__(self, parts: Parts) -> None:
        launch, agent = parts.launch, parts.launch.options.agent
        self._processes, self._writer = launch.processes, parts.writer
        self._privacy = Privacy(parts.redactor, launch.config.store_prompts, keep_attributes=True)
        # Tools that only call others, which hooks then report.
        self._dispatchers = agent.habits.dispatchers if agent else []
        self._open: dict[str | None, SpanRecord] = {}  # tool calls, by the model's id for them

    def add(self, span: SpanRecord, origin: Event) -> None:
        if span.role == "tool" and span.ended_ns:
            # Each request repeats the results of all earlier calls.
            if begun := self._open.get(span.tool_call_id):
                begun.output, begun.error = span.output, span.error
                self._end(span.tool_call_id, span.ended_ns)
            return
        if span.role == "tool" and span.tool in self._dispatchers:
            return
        span.trace_id = origin.trace_id or self._writer.sandbox.id.ljust(32, "0")
        span.parent_id, span.sandbox_id = origin.span_id, self._writer.sandbox.id
        if span.role == "tool":
            self._begin(span, origin)
        self._store(span)

    def finish(self) -> None:
        for key, span in list(self._open.items()):
            span.error = "no result was sent to the model"
            self._end(key, time.time_ns())

    def _begin(self, span: SpanRecord, origin: Event) -> None:
        if span.tool_call_id in self._open:
            self._end(span.tool_call_id, span.started_ns)
        elif len(self._open) >= MAX_OPEN:
            self._end(next(iter(self._open)), span.started_ns)
        self._open[span.tool_call_id] = span
        asked = Hook.of_arguments(span.input)
        # What happened before must be attributed as things stood before.
        self._processes.flush()
        host_path = self._writer.sandbox.host_path
        files = [absolute(path, asked.folder, host_path) for path in asked.files]
        self._processes.tool_calls.begin(
            ToolCall(
                span.trace_id, span.span_id, origin.call or "", asked.command, files,
                span.tool_call_id, has_begun=False,
            )
        )  # fmt: skip

    def _end(self, key: str | None, time_ns: int) -> None:
        span = self._open.pop(key)
        span.ended_ns = max(time_ns, span.started_ns)
        self._processes.flush()
        self._processes.tool_calls.end(span.span_id)
        self._store(span)

    def _store(self, span: SpanRecord) -> None:
        self._writer.write_spans([self._privacy.cleaned(copy.copy(span), {})])
