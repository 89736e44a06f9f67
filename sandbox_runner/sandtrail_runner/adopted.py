"""Records a gVisor sandbox that something else launched, from the connection that it made."""

import contextlib
import re
import socket
import time
from typing import Final

from sandtrail import control
from sandtrail.errors import SandtrailError
from sandtrail.events import EFFECT_KINDS
from sandtrail.options import NAME
from sandtrail.policy_options import sandbox_options
from sandtrail.redaction import Redactor
from sandtrail.text import storable
from sandtrail_probes.seccheck.foreign_decoder import ForeignDecoder
from sandtrail_probes.seccheck.source import SeccheckSource
from sandtrail_runner.recording import Host, Recording, Replies

_START_SECONDS: Final = 300  # a runtime may create a container well before it starts it


class AdoptedGvisor(Recording):
    def __init__(self, request: control.Adopt, host: Host) -> None:
        super().__init__(host)
        self._decoder = ForeignDecoder(self._processes)
        self._source = SeccheckSource(self._decoder)
        self._source.take(self._cleanup.enter_context(socket.socket(fileno=request.fd)))
        self._loop.watch(request.fd, self._source.read)
        timer = self._loop.after(_START_SECONDS, lambda: self._stop("no start"))
        # Its first event names it, unless it was restored or traced only later.
        while self._goes_on() and len(self._processes.events) <= self._decoder.OPENING_GAPS:
            self._loop.turn()
        timer.cancel()
        if len(self._processes.events) <= self._decoder.OPENING_GAPS:
            raise SandtrailError("a sandbox connected and sent no events; is it set up as printed?")
        container = self._decoder.container_id or ""
        self._claim_a_name(
            container[:12] if re.fullmatch(r"[0-9a-f]{64}", container) else container
        )
        what = f"container {storable(container[:128]) or 'with no id'}"
        redactor = Redactor(self._home.fingerprint_key(), self._config.redact)
        self._open_record(
            self._describe_other("gvisor", what, request.labels),
            redactor,
            sandbox_options(self._home, workspace="/").rules,
        )

    def _claim_a_name(self, wanted: str) -> None:
        with contextlib.suppress(SandtrailError):
            if NAME.fullmatch(wanted):
                self._claim(wanted)
                return
        self._claim(f"gvisor-{self._id[:6]}")

    def _goes_on(self) -> bool:
        return super()._goes_on() and not self._source.ended

    def _finish(self) -> Replies:
        self._source.catch_up()
        self._decoder.finish()
        if not self._decoder.init_exited:
            reason = "the record ends before its first process did"
            self._processes.gap(None, time.time_ns(), reason, EFFECT_KINDS)
        return self._close_record(self._stop_reason or "stopped")
