"""Turns one inspected exchange with a model into spans. The recorder redacts and cuts them."""

import os
import time
import zlib

import zstandard

from sandtrail.model.records import SpanRecord, ToolRequest
from sandtrail.model.text import well_formed
from sandtrail_runner.network.gateway import messages
from sandtrail_runner.network.gateway.model_request import ToolResult
from sandtrail_runner.network.gateway.model_traffic import (
    MAX_ANSWER_BYTES,
    MAX_BYTES,
    Endpoint,
    ModelCall,
)
from sandtrail_runner.network.gateway.reporter import Flow


def decoded(body: bytes, encoding: bytes, most: int = MAX_BYTES) -> bytes:
    """Decompress as much of a body as can be read."""
    try:
        if encoding.lower() == b"zstd":
            return zstandard.ZstdDecompressor().stream_reader(body).read(most)
        if encoding.lower() in (b"gzip", b"deflate"):
            return zlib.decompressobj(wbits=47).decompress(body, most)
    except (zstandard.ZstdError, zlib.error):
        pass
    return body


class ModelWatch:
    """Reads a model's response as it streams, and reports its span and its tool calls."""

    def __init__(self, flow: Flow, endpoint: Endpoint, request: bytes, started_ns: int) -> None:
        self._flow, self._pending = flow, flow.reporter.pending_calls
        self._call = call = ModelCall(endpoint, request)
        self._span = self._new_span("model", f"chat {call.model or ''}", started_ns)
        self._results_said = 0
        self._status: int | None = None
        self._encoding = b""
        self._compressed = bytearray()
        self._say_results(call.request.results, started_ns)

    def begin(self, status: int, headers: dict[bytes, bytes]) -> None:
        self._status = status
        self._encoding = headers.get(b"content-encoding", b"").replace(b"identity", b"")

    async def see(self, data: bytes, *, is_last: bool) -> None:
        """Returns once the recorder knows of each tool call that these bytes complete."""
        if self._encoding:  # although it was asked not to compress
            most = MAX_ANSWER_BYTES + 1  # so that the excess is noticed
            self._compressed += data[: most - len(self._compressed)]
            data = decoded(bytes(self._compressed), self._encoding, most) if is_last else b""
        self._call.feed(data)
        if is_last:
            self._call.finish()
        answer = self._call.answer
        new = answer.requests[len(self._span.requests) :]
        for request in new:
            self._announce(request)
        if results := answer.results[self._results_said :]:
            self._results_said += len(results)
            self._say_results(results, time.time_ns())
        if new:
            await self._flow.reporter.until_heard()

    def finish(self, *, is_whole: bool) -> None:
        call, span, answer = self._call, self._span, self._call.answer
        if call.is_for_something_else:
            return
        span.model, span.input, span.output = (
            text and well_formed(text) for text in (call.model, call.request.prompt, answer.text)
        )
        span.input_tokens, span.output_tokens = answer.input_tokens, answer.output_tokens
        span.ended_ns = time.time_ns()
        if (self._status or 0) >= 300:
            span.error = well_formed(answer.error or f"status {self._status}")
        elif call.unread and (is_whole or answer.unread or not call.request.is_understood):
            span.error = f"not read in full: {call.unread}"
            unread = messages.Unread(call.unread, hides_results=not call.request.is_understood)
            self._flow.reporter.say(unread)
        elif answer.error or not is_whole:
            span.error = well_formed(answer.error or "the answer broke off")
        self._say(span)

    def _announce(self, request: ToolRequest) -> None:
        texts = (self._pending.add(request), request.tool, request.arguments)
        self._span.requests.append(call := ToolRequest(*map(well_formed, texts)))
        span = self._new_span("tool", f"execute_tool {call.tool}", time.time_ns())
        span.tool, span.tool_call_id, span.input = call.tool, call.id, call.arguments
        self._say(span)

    def _say_results(self, results: list[ToolResult], time_ns: int) -> None:
        for call_id, result in self._pending.answered_by(results):
            span = self._new_span("tool", "", time_ns)
            span.tool_call_id, span.output = well_formed(call_id), well_formed(result.output)
            span.ended_ns, span.error = time_ns, "the tool failed" if result.failed else None
            self._say(span)

    def _say(self, span: SpanRecord) -> None:
        self._flow.reporter.say(messages.Spanned(self._flow.number, span))

    @staticmethod
    def _new_span(role: str, name: str, started_ns: int) -> SpanRecord:
        """The recorder fills in the trace."""
        return SpanRecord(
            trace_id="",
            span_id=os.urandom(8).hex(),
            parent_id=None,
            name=well_formed(name.strip()),
            started_ns=started_ns,
            ended_ns=None,
            source="gateway",
            role=role,
        )
