"""Keeps the record of a program that reports on itself, and notices what it leaves out."""

import posixpath
from typing import Final

from sandtrail.model.events import ALL_KINDS
from sandtrail.model.findings import Finding
from sandtrail.model.records import SELF_REPORTED
from sandtrail.model.reports import SILENT_SECONDS, ReportBatch
from sandtrail.protocol import control
from sandtrail.record.redaction import Redactor
from sandtrail_runner.host.loop import Channel, Timer
from sandtrail_runner.recording.base import Host, Recording, Replies
from sandtrail_runner.reported.decoder import Decoder

_CLOSED: Final = "its program closed it"


class SelfReported(Recording):
    """Takes batches until the last one. Any other end leaves a gap."""

    def __init__(self, request: control.Receive, host: Host) -> None:
        super().__init__(host)
        asked = request.report
        # The suffix keeps it from standing in for an observed sandbox of the same name.
        folder = self._claim(f"{(asked.name or asked.program)[:56]}-{self._id[:6]}")
        (folder / SELF_REPORTED).touch()  # the daemon counts these apart from sandboxes
        redactor = Redactor(self._home.fingerprint_key(), self._config.redact)
        record = self._describe_other(SELF_REPORTED, asked.program, asked.labels)
        record.host_path = redactor.name(posixpath.normpath(asked.cwd))
        self._open_record(record, redactor, request.rules)
        self._writer.sieve.on_finding = _mark
        self._decoder = Decoder(self._processes, self._writer, redactor, self._config.store_output)
        self._received = 0
        self._silence = self._await_the_next()

    def _await_the_next(self) -> Timer:
        return self._loop.after(SILENT_SECONDS, lambda: self._stop("its program fell silent"))

    def _serve(self, client: Channel, request: control.Request) -> None:
        if not isinstance(request, ReportBatch):
            super()._serve(client, request)
            return
        self._silence.cancel()
        self._silence = self._await_the_next()
        if (lost := request.first - self._received) > 0:
            self._decoder.gap("reports of the program's did not arrive", ALL_KINDS, lost)
        for act in request.acts[max(0, -lost) :]:
            self._decoder.take(act)
        self._received = max(self._received, request.first + len(request.acts))
        self._processes.flush()
        self._writer.flush()  # the answer says that it is in the journal
        if request.is_last:
            self._stoppers.append(client)
            self._stop(_CLOSED)
        else:
            client.send(control.reply_frame(self._writer.sandbox))

    def _finish(self) -> Replies:
        reason = self._stop_reason or "stopped"
        if reason != _CLOSED:
            self._decoder.gap(f"the program did not close its record ({reason})", ALL_KINDS)
        self._decoder.finish()
        return self._close_record(reason)


def _mark(finding: Finding) -> None:
    finding.message += f" ({SELF_REPORTED})"
