"""The record of one container in a gVisor sandbox that something else launched."""

import contextlib
from collections.abc import Callable

from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import EFFECT_KINDS
from sandtrail.model.rules import RuleSet
from sandtrail.options.checks import NAME
from sandtrail.protocol import control
from sandtrail.record.redaction import Redactor
from sandtrail_probes.seccheck.foreign_decoder import ForeignDecoder
from sandtrail_runner.attach.pod_names import Identity
from sandtrail_runner.recording.base import Host, Recording, Replies


class ContainerRecording(Recording):
    def __init__(self, host: Host, sandbox_has_exited: Callable[[], bool]) -> None:
        super().__init__(host)
        self.decoder = ForeignDecoder(self._processes)
        self._sandbox_has_exited = sandbox_has_exited

    def open(self, identity: Identity, labels: dict[str, str], rules: RuleSet) -> None:
        self._claim_a_name(identity.name)
        what = f"container {identity.labels.get('container.id', 'with no id')[:128]}"
        record = self._describe_other("gvisor", what, labels | identity.labels)
        record.notes += filter(None, [identity.note])
        redactor = Redactor(self._home.fingerprint_key(), self._config.redact)
        self._open_record(record, redactor, rules)

    def _claim_a_name(self, wanted: str) -> None:
        for name in (wanted, f"{wanted[:56]}-{self._id[:6]}"):
            with contextlib.suppress(SandtrailError):
                if NAME.fullmatch(name):
                    self._claim(name)
                    return
        self._claim(f"gvisor-{self._id[:6]}")

    def _finish(self) -> Replies:
        self.decoder.finish()
        if not (self.decoder.has_ended or self._sandbox_has_exited()):
            reason = "the record ends before its processes did"
            self._processes.gap("sandbox_death", reason, EFFECT_KINDS)
        return self._close_record(self._stop_reason or "stopped")


class FurtherContainer(ContainerRecording):
    """A pod's container after the first. It shares the first's process, and may end before it."""

    def __init__(self, host: Host, sandbox_has_exited: Callable[[], bool]) -> None:
        own_cleanup = contextlib.ExitStack()
        super().__init__(host._replace(cleanup=own_cleanup), sandbox_has_exited)
        self.is_closed = False

    def keep_up(self) -> None:
        if self.is_closed:
            self._processes.take_events()  # it was told to stop, and the container runs on
        elif self.decoder.is_over:
            self.close("stopped")
        else:
            self._write_events()

    def close(self, reason: str) -> None:
        if self.is_closed:
            return
        self.is_closed, self._stop_reason = True, reason
        with self._cleanup:
            replies = self._finish()
        for reply in replies:
            reply()

    def abandon(self) -> None:
        """Give up the name. An unfinished journal is read as a crash, which ends in a gap."""
        self._cleanup.close()

    def _stop(self, reason: str) -> None:
        if self.is_closed:  # while the request was on its way
            self._stoppers.pop().send(control.reply_frame(self._writer.sandbox))
        self.close(reason)

    def _seal(self) -> None:
        if not self.is_closed:
            super()._seal()

    def _watch_signals(self) -> None:
        """The first container's recording does that for all."""
