"""Turns a program's reports into calls and events, each marked as its own word."""

import contextlib
import ipaddress
import os
import posixpath
import time
import urllib.parse
from typing import Final

import msgspec

from sandtrail.model import reports
from sandtrail.model.events import ALL_KINDS, Event, recorded_path
from sandtrail.model.records import CUT_MARK, SELF_REPORTED, CallRecord
from sandtrail.model.text import encode
from sandtrail.model.tracecontext import TraceContext
from sandtrail.record.redaction import CONTEXT_CHARS, Redactor
from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.state.processes import Call, Cause, Process
from sandtrail_runner.recording.writer import RecordWriter
from sandtrail_runner.sandbox.leaks import note_leaks, note_secrets, redact_destination

_MAX_SCRIPTS: Final = 250  # at once
_MAX_PROCESSES: Final = 10_000
_PORTS: Final = {"http": 80, "https": 443}


class Decoder:
    """A script is a call and its first process. A command is a child of what started it."""

    def __init__(
        self, processes: ProcessTable, writer: RecordWriter, redactor: Redactor, keeps_output: bool
    ) -> None:
        self._processes, self._writer, self._redactor = processes, writer, redactor
        self._keeps_output = keeps_output
        self._calls: dict[int, CallRecord] = {}
        self._now = writer.sandbox.started_ns
        self._connections = 0
        processes.sink = self._write

    def take(self, act: reports.Act) -> None:
        # The program's clock may be another machine's, so only its intervals count.
        self._now = max(self._now, time.time_ns() - act.age_ms * 10**6)
        living = self._processes.by_pid
        if isinstance(act, reports.ScriptBegan | reports.CommandBegan):
            is_full = len(living) >= _MAX_PROCESSES
            is_full |= isinstance(act, reports.ScriptBegan) and len(self._calls) >= _MAX_SCRIPTS
            if is_full or not act.process or act.process in living:
                self.gap("too many commands ran at once, or two had one number", ("process.exec",))
            elif isinstance(act, reports.ScriptBegan):
                self._begin_a_call(act)
            else:
                parent = living.get(act.parent) or Process("", 0)
                self._exec(self._processes.fork(parent, act.process, self._now), act.argv, act.cwd)
        elif isinstance(act, reports.FileUsed):
            self._file(act)
        elif isinstance(act, reports.Fetched):
            self._fetch(act)
        elif isinstance(act, reports.ScriptEnded) or act.process not in self._calls:
            self._processes.exit(act.process, self._now, act.exit_code << 8)
            if isinstance(act, reports.ScriptEnded) and act.process in self._calls:
                self._end_a_call(self._calls.pop(act.process), act)

    def gap(self, reason: str, kinds: tuple[str, ...], lost: int | None = None) -> None:
        self._processes.gap("self_report", reason, kinds, lost=lost)

    def finish(self) -> None:
        for number, call in self._calls.items():
            process = self._processes.by_pid[number]
            reason = "the program never said how this script ended"
            self._processes.gap("self_report", reason, ALL_KINDS, process)
            self._end_a_call(call, None)

    def _write(self, events: list[Event]) -> None:
        for event in events:
            event.flag(SELF_REPORTED)
        self._writer.add(events)

    def _begin_a_call(self, act: reports.ScriptBegan) -> None:
        self._processes.flush()
        self._redactor.learn(act.env)
        given, argv = TraceContext.parse(act.traceparent or ""), ["bash", "-c", act.script]
        call = Call(os.urandom(8).hex(), given or TraceContext.new(), given is not None)
        self._calls[act.process] = record = CallRecord(
            id=call.id,
            sandbox_id=self._writer.sandbox.id,
            argv=self._writer.stored_argv([encode(word) for word in argv]),
            trace_id=call.trace.trace_id,
            span_id=call.trace.span_id,
            trace_given=call.trace_given,
            started_ns=self._now,
            after_seq=self._writer.sandbox.events,
            output_kept=self._keeps_output,
        )
        self._writer.write_call(record)
        process = self._processes.adopt(act.process)
        process.update(call=call, cause=Cause(record.trace_id, record.span_id, "reported"))
        self._exec(process, argv, act.cwd)

    def _end_a_call(self, call: CallRecord, end: reports.ScriptEnded | None) -> None:
        self._processes.flush()
        call.ended_ns, call.last_seq = self._now, self._writer.sandbox.events
        call.exit_code = end.exit_code & 0xFF if end else None
        if end and self._keeps_output:
            call.stdout = self._output(end.stdout, end.stdout_bytes)
            call.stderr = self._output(end.stderr, end.stderr_bytes)
        self._writer.write_call(call)

    def _output(self, text: str, whole_bytes: int) -> str:
        text = self._redactor.text(text)
        # A secret that the cut went through is not recognised, so stay away from the cut.
        return (
            f"{text[:-CONTEXT_CHARS]}\n{CUT_MARK}{whole_bytes:,} bytes …]" if whole_bytes else text
        )

    def _exec(self, process: Process, argv: list[str], cwd: str) -> None:
        process.update(exe=posixpath.join("/usr/bin", argv[0]))
        event = self._processes.record(process, "process.exec", self._now)
        event.argv, event.parent = argv, process.parent_id or None
        event.path, event.cwd = process.exe, self._path(cwd)

    def _event(self, kind: str, number: int) -> Event:
        process = self._processes.by_pid.get(number)
        event = process.event(kind, self._now) if process else Event(kind, self._now)
        self._processes.events.append(event)
        return event

    def _path(self, path: str) -> str:
        workspace = self._writer.sandbox.host_path
        path = "/" + posixpath.normpath(f"/{path}").lstrip("/")
        return recorded_path(path, None if workspace == "/" else workspace)

    def _file(self, act: reports.FileUsed) -> None:
        event = self._event(f"file.{act.kind}", act.process)
        event.path, event.via = self._path(act.path), act.via and self._path(act.via)
        event.target = (
            act.target if act.kind == "symlink" else act.target and self._path(act.target)
        )
        event.access = (act.access or "read") if act.kind == "open" else None
        event.created, event.directory = act.created, act.directory
        event.mode, event.error = act.mode, act.error

    def _fetch(self, act: reports.Fetched) -> None:
        """As the gateway has it: the request, and then the end of its connection."""
        self._connections += 1
        request = self._event("net.http", act.process)
        request.protocol, request.connection = "tcp", self._connections
        request.error, request.verdict = act.error, "allowed"
        if act.is_refused:
            request.error, request.verdict = "EACCES", "refused"
            request.reason = "the program's own settings do not allow it"
        try:
            url = urllib.parse.urlsplit(act.url)
            request.domain, request.port = url.hostname, url.port or _PORTS.get(url.scheme)
        except ValueError:
            request.flag("unresolved")
        with contextlib.suppress(ValueError):
            address = ipaddress.ip_address(request.domain or "")
            request.address = str(getattr(address, "ipv4_mapped", None) or address)
            request.domain = None
        request.bytes_sent, request.bytes_received = act.bytes_sent, act.bytes_received
        close = msgspec.structs.replace(request, kind="net.close")
        self._processes.events.append(close)
        request.method, request.url, request.status = act.method, act.url, act.status
        headers = [(encode(name), encode(value)) for name, value in act.headers.items()]
        note_leaks(self._redactor, request, headers, b"")
        if act.body:
            note_leaks(self._redactor, request, [], encode(act.body))
        for event in (request, close):
            redact_destination(self._redactor, event)
        head = "\n".join(f"{name}: {value}" for name, value in act.headers.items())
        note_secrets(self._redactor, request, head, act.body)
