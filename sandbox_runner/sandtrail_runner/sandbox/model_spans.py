"""Puts the gateway's model and tool spans into their trace, and announces the tool calls."""

import copy
import time

from sandtrail.model.events import Event
from sandtrail.model.records import CUT_MARK, SpanRecord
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
        self._note = launch.note
        self._noted: set[str] = set()

    def add(self, span: SpanRecord, origin: Event) -> None:
        if span.role == "tool" and span.ended_ns:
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

    def note_unread(self, reason: str, *, hides_results: bool) -> None:
        if reason not in self._noted:
            self._noted.add(reason)
            self._note(f"a call to a model was not read in full: {reason}")
        if hides_results:
            for span in self._open.values():  # until a later request repeats the result
                span.output = f"{CUT_MARK}a request that could not be read …]"

    def finish(self) -> None:
        for key in list(self._open):
            self._give_up(key, time.time_ns(), "no result was sent to the model")

    def _begin(self, span: SpanRecord, origin: Event) -> None:
        if len(self._open) >= MAX_OPEN:
            reason = f"no result was seen before {MAX_OPEN} more calls were waiting"
            self._give_up(next(iter(self._open)), span.started_ns, reason)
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

    def _give_up(self, key: str | None, time_ns: int, reason: str) -> None:
        if self._open[key].output is None:
            self._open[key].error = reason
        self._end(key, time_ns)

    def _end(self, key: str | None, time_ns: int) -> None:
        span = self._open.pop(key)
        span.ended_ns = max(time_ns, span.started_ns)
        self._processes.flush()
        self._processes.tool_calls.end(span.span_id)
        self._store(span)

    def _store(self, span: SpanRecord) -> None:
        self._writer.write_spans([self._privacy.cleaned(copy.copy(span), {})])
