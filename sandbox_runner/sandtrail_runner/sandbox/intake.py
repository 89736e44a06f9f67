"""Serves HTTP to a sandbox, over the init's connection: for spans, hooks and children.

Answers hold nothing but whether the request was understood, and what its own children print.
"""

import contextlib
import json
import re
import time
import urllib.parse
from dataclasses import dataclass, field
from typing import Final

import h11

from sandtrail.model.errors import SandtrailError
from sandtrail.model.records import CUT_MARK, SpanRecord
from sandtrail.protocol.frames import Frame
from sandtrail.spans import hooks, otlp
from sandtrail.spans.privacy import MAX_ASKED_CHARS, Privacy
from sandtrail_probes.attribution.tool_calls import MAX_OPEN, ToolCall, absolute
from sandtrail_probes.init_protocol import InitFrame
from sandtrail_probes.state.processes import Call, Process
from sandtrail_runner.host.loop import Timer
from sandtrail_runner.sandbox.calls import EXIT_FAILURE
from sandtrail_runner.sandbox.children import Asker, Children
from sandtrail_runner.sandbox.parts import Parts

MAX_BODY_BYTES: Final = 8 * 1024 * 1024
MAX_SPANS: Final = 1_000_000  # in a sandbox's life
_MAX_WAITING_BYTES: Final = 32 * 1024 * 1024
_MAX_CONNECTIONS: Final = 64
_REQUEST_SECONDS: Final = 30
_COMPARED_CHARS: Final = 4096  # of the arguments, to find the call of a hook that was cut


@dataclass
class _Request:
    timer: Timer
    http: h11.Connection = field(default_factory=lambda: h11.Connection(h11.SERVER))
    head: h11.Request | None = None
    body: bytearray = field(default_factory=bytearray)
    answered: bool = False

    @property
    def is_hook(self) -> bool:
        head = self.head
        return bool(head and (head.method, head.target.partition(b"?")[0]) == (b"POST", b"/hook"))

    @property
    def pid(self) -> str:
        query = self.head.target.decode("latin-1").partition("?")[2] if self.head else ""
        return dict(urllib.parse.parse_qsl(query)).get("pid", "")

    def header(self, name: bytes) -> str:
        return dict(self.head.headers if self.head else []).get(name, b"").decode("latin-1")


class Intake:
    """Parses the bounded HTTP requests that arrive as the init's streams, and answers them."""

    def __init__(self, parts: Parts, children: Children | None) -> None:
        self._launch, self._backend, self._init, self._writer, redactor = parts
        self._privacy = Privacy(redactor, parts.launch.config.store_prompts, keep_attributes=True)
        self._children = children
        self._askers: dict[int, Asker] = {}
        self._requests: dict[int, _Request] = {}
        self._unfinished: dict[str, SpanRecord] = {}  # tools whose second hook is still to come
        self._spans = 0
        self._noted: set[str] = set()

    def from_init(self, frame: Frame) -> None:
        stream, request = frame.subject, self._requests.get(frame.subject)
        if asker := self._askers.get(stream):
            asker.from_init(frame)
            if asker.has_left:
                del self._askers[stream]
            return
        # The answer is written, or the client has gone. To h11, no bytes mean the same.
        if frame.type != InitFrame.DATA or not frame.payload:
            self._close(stream)
            return
        if request is None:
            if len(self._requests) >= _MAX_CONNECTIONS:
                self._close(stream)
                return
            timer = self._launch.loop.after(_REQUEST_SECONDS, lambda: self._close(stream))
            request = self._requests[stream] = _Request(timer)
        if request.answered:
            return
        if (answer := self._advance(stream, request, frame.payload)) is None:
            self._init.send(Frame(InitFrame.ACK, stream))
            return
        request.answered, request.body = True, bytearray()
        head = (
            f"HTTP/1.1 {answer.status} \r\nContent-Type: {answer.content_type}\r\n"
            f"Content-Length: {len(answer.body)}\r\nConnection: close\r\n\r\n"
        )
        self._init.send(Frame(InitFrame.DATA, stream, head.encode() + answer.body))

    def finish(self) -> None:
        for span in self._unfinished.values():
            span.ended_ns, span.error = time.time_ns(), "no result was reported"
        self._writer.write_spans(list(self._unfinished.values()))

    def _close(self, stream: int) -> None:
        if request := self._requests.pop(stream, None):
            request.timer.cancel()
            if request.is_hook and request.body:  # its sender gives up after a short time
                with contextlib.suppress(otlp.OtlpError):
                    self._take_hook(request, is_cut=True)
        self._init.send(Frame(InitFrame.CLOSE, stream))

    def _advance(self, stream: int, request: _Request, data: bytes) -> otlp.Answer | None:
        request.http.receive_data(data)
        try:
            while (event := request.http.next_event()) is not h11.NEED_DATA:
                if isinstance(event, h11.Request):
                    request.head = event
                elif isinstance(event, h11.Data):
                    self._hold(request, event.data)
                elif request.head and request.head.target.startswith(b"/child?pid="):
                    self._ask_for_a_child(stream, request.head.target.partition(b"=")[2].decode())
                    return None
                else:
                    return self._serve(request)
        except h11.ProtocolError:
            return otlp.refused(otlp.OtlpError(400, "speak HTTP/1.1 here, not gRPC"), otlp.JSON)
        except otlp.OtlpError as error:
            return otlp.refused(error, request.header(b"content-type"))
        return None

    def _hold(self, request: _Request, data: bytes) -> None:
        request.body += data
        if request.is_hook:
            del request.body[hooks.MAX_HOOK_BYTES :]
        elif len(request.body) > MAX_BODY_BYTES:
            self._note_once(f"a batch of spans was refused: it is over {MAX_BODY_BYTES >> 20} MiB")
            raise otlp.too_large(MAX_BODY_BYTES)
        if sum(len(other.body) for other in self._requests.values()) > _MAX_WAITING_BYTES:
            raise otlp.OtlpError(429, "too much is being sent at once; try again")

    def _serve(self, request: _Request) -> otlp.Answer:
        assert request.head
        path = request.head.target.decode("latin-1").partition("?")[0]
        if request.head.method != b"POST" or path not in ("/v1/traces", "/hook"):
            raise otlp.OtlpError(404, "POST spans to /v1/traces, or a hook's JSON to /hook")
        if request.is_hook:
            self._take_hook(request, is_cut=len(request.body) >= hooks.MAX_HOOK_BYTES)
            return otlp.Answer(200, otlp.JSON, b"")
        body = bytes(request.body)
        kind, encoding = request.header(b"content-type"), request.header(b"content-encoding")
        received = otlp.read_request(body, kind, encoding, MAX_BODY_BYTES, self._privacy)
        self._store(received.spans)
        return otlp.accepted(received.rejected, kind)

    def _ask_for_a_child(self, stream: int, pid: str) -> None:
        """From here on, the connection carries frames."""
        if len(self._askers) >= _MAX_CONNECTIONS:
            raise otlp.OtlpError(429, "too many commands are waiting for children")
        _, trace_id, span_id = self._origin(self._sender(pid))
        request = self._requests.pop(stream)
        request.timer.cancel()
        asker = self._askers[stream] = Asker(self._init, stream)
        if self._children:
            self._children.serve(asker, bytes(request.body), f"00-{trace_id}-{span_id}-01")
        else:
            asker.end(EXIT_FAILURE, "refused: this sandbox's policy permits no children")

    def _sender(self, pid: str) -> Process | None:
        """The process that sent a request. The events from before it are attributed first."""
        processes = self._launch.processes
        self._backend.catch_up()
        processes.flush()
        return processes.by_pid.get(int(pid[:10])) if pid.isdecimal() else None

    def _store(self, spans: list[SpanRecord]) -> None:
        if self._spans + len(spans) > MAX_SPANS:
            raise otlp.OtlpError(413, f"a sandbox may send up to {MAX_SPANS:,} spans")
        self._spans += len(spans)
        for span in spans:
            span.sandbox_id = self._launch.sandbox_id
        self._writer.write_spans(spans)

    def _note_once(self, text: str) -> None:
        if text not in self._noted:
            self._noted.add(text)
            self._launch.note(text)

    def _take_hook(self, request: _Request, *, is_cut: bool) -> None:
        body = bytes(request.body)
        try:
            hook = hooks.Hook.parse(_closed(body) if is_cut else body)
        except SandtrailError as error:
            if is_cut:
                self._note_once("a hook was cut short, and its start could not be read")
            raise otlp.OtlpError(400, str(error)) from error
        processes = self._launch.processes
        call, trace_id, parent_id = self._origin(self._sender(request.pid))
        if not (span := hook.span(trace_id, parent_id, time.time_ns())):
            return
        if span.error and len(span.error) > MAX_ASKED_CHARS:  # a failed command's whole output
            span.output = span.output or span.error
        span = self._privacy.cleaned(span, {})
        if is_cut and span.role == "tool" and hook.event != hooks.BEFORE:
            self._mend_cut_result(span, len(body))
        begun = self._unfinished.pop(span.span_id, None)
        span.started_ns = begun.started_ns if begun else span.started_ns
        self._store([span])
        if hook.event != hooks.BEFORE:
            processes.tool_calls.end(span.span_id)
            return
        if len(self._unfinished) < MAX_OPEN:
            self._unfinished[span.span_id] = span
        files = [absolute(path, hook.folder, self._launch.layout.host_path) for path in hook.files]
        processes.tool_calls.begin(
            ToolCall(trace_id, span.span_id, call.id, hook.command, files, span.tool_call_id)
        )

    def _mend_cut_result(self, span: SpanRecord, size: int) -> None:
        """Mark the cut, and find the call: its id comes after its result, so it is lost."""
        if self._privacy.store_prompts:
            kept = re.sub(rf"\n{re.escape(CUT_MARK)}[\d,]+ characters …]\Z", "", span.output or "")
            span.output = f"{kept}\n{CUT_MARK}at least {size:,} bytes …]"
        alike = [
            begun
            for begun in self._unfinished.values()
            if (begun.trace_id, begun.tool) == (span.trace_id, span.tool)
            and (begun.input or "")[:_COMPARED_CHARS] == (span.input or "")[:_COMPARED_CHARS]
        ]
        if span.span_id not in self._unfinished and len(alike) == 1:
            span.span_id, span.tool_call_id = alike[0].span_id, alike[0].tool_call_id

    def _origin(self, sender: Process | None) -> tuple[Call, str, str | None]:
        """The call, trace and span that a hook belongs under."""
        if sender and sender.call and sender.cause.trace_id:
            return sender.call, sender.cause.trace_id, sender.cause.span_id
        calls = {p.call for p in self._launch.processes.by_pid.values() if p.call}
        if len(calls) == 1 and (call := calls.pop()):
            return call, call.trace.trace_id, call.trace.span_id
        raise otlp.OtlpError(400, "cannot tell which call this is from; use `sandtrail hook`")


def _closed(start: bytes) -> bytes:
    """The start of a JSON document, as a whole one."""
    import pydantic_core  # start-up time counts

    try:
        text = start.decode(errors="ignore")  # the cut may be inside a character
        return json.dumps(pydantic_core.from_json(text, allow_partial="trailing-strings")).encode()
    except ValueError:
        return start
