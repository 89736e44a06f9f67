"""Turns one inspected exchange with a model into spans."""

import os
import time
import zlib
from typing import Final

import zstandard

from sandtrail.model.records import SpanRecord, ToolRequest
from sandtrail.model.text import well_formed
from sandtrail.record.redaction import CONTEXT_CHARS
from sandtrail.spans.privacy import MAX_CONTENT_CHARS
from sandtrail_runner.network.gateway import messages
from sandtrail_runner.network.gateway.model_traffic import MAX_BYTES, ModelCall
from sandtrail_runner.network.gateway.reporter import Flow

_TEXT_CHARS: Final = MAX_CONTENT_CHARS + CONTEXT_CHARS + 1  # enough for the recorder to cut
_ARGUMENT_CHARS: Final = 256 * 1024
_MODEL_ARGUMENT_CHARS: Final = 512 * 1024  # of all its tool calls together


def decoded(body: bytes, encoding: bytes) -> bytes:
    """Decompress as much of a body as can be read."""
    try:
        if encoding == b"zstd":
            return zstandard.ZstdDecompressor().stream_reader(body).read(MAX_BYTES)
        if encoding in (b"gzip", b"deflate"):
            return zlib.decompressobj(wbits=47).decompress(body, MAX_BYTES)
    except (zstandard.ZstdError, zlib.error):
        pass
    return body


class ModelWatch:
    """Reads a model's response as it streams, and reports its span and its tool calls."""

    def __init__(self, flow: Flow, api: str, request: bytes, started_ns: int) -> None:
        self._flow = flow
        self._call = call = ModelCall(api, request)
        self._span = self._new_span("model", f"chat {call.model or ''}", started_ns)
        self._announced = 0
        self._status: int | None = None
        self._is_stream = False
        self._encoding = b""
        self._compressed = bytearray()
        for result in call.results:
            span = self._new_span("tool", "", started_ns)
            span.tool_call_id, span.output = _cut(result.id), _cut(result.output)
            span.ended_ns, span.error = started_ns, "the tool failed" if result.failed else None
            self._say(span)

    def begin(self, status: int, headers: dict[bytes, bytes]) -> None:
        self._status = status
        self._is_stream = headers.get(b"content-type", b"").startswith(b"text/event-stream")
        self._encoding = headers.get(b"content-encoding", b"").replace(b"identity", b"")

    async def see(self, data: bytes, *, is_last: bool) -> None:
        """Returns once the recorder knows of each tool call that these bytes complete."""
        if self._encoding:  # although it was asked not to compress
            self._compressed += data[: MAX_BYTES - len(self._compressed)]
            data = decoded(bytes(self._compressed), self._encoding) if is_last else b""
        self._call.feed(data, is_stream=self._is_stream)
        if is_last:
            self._call.finish(is_stream=self._is_stream)
        if new := self._call.requests[self._announced :]:
            self._announced += len(new)
            for request in new:
                span = self._new_span("tool", f"execute_tool {request.tool}", time.time_ns())
                span.tool, span.tool_call_id = _cut(request.tool), _cut(request.id)
                span.input = _cut(request.arguments, _ARGUMENT_CHARS)
                self._say(span)
            await self._flow.reporter.until_heard()

    def finish(self, *, is_whole: bool) -> None:
        call, span = self._call, self._span
        if call.is_for_something_else:
            return
        share = min(_TEXT_CHARS, _MODEL_ARGUMENT_CHARS // (len(call.requests) or 1))
        span.requests = [
            ToolRequest(_cut(r.id, 300), _cut(r.tool, 300), _cut(r.arguments, share))
            for r in call.requests
        ]
        span.model, span.input, span.output = (
            text and _cut(text) for text in (call.model, call.prompt, call.text)
        )
        span.input_tokens, span.output_tokens = call.input_tokens, call.output_tokens
        span.ended_ns = time.time_ns()
        if call.error or (self._status or 0) >= 400:
            span.error = _cut(call.error or f"status {self._status}")
        elif not call.is_understood:
            span.error = "the request could not be read"
        elif not is_whole:
            span.error = "the answer broke off"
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
            name=_cut(name.strip()),
            started_ns=started_ns,
            ended_ns=None,
            source="gateway",
            role=role,
        )


def _cut(text: str, most: int = _TEXT_CHARS) -> str:
    return well_formed(text[:most])
