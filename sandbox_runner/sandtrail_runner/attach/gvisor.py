"""Records a gVisor sandbox that something else launched, from the connection that it made.

A pod is one sandbox with one connection. Each of its containers gets a record of its own.
"""

import contextlib
import socket
from collections.abc import Callable
from typing import Final

from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import EFFECT_KINDS
from sandtrail.model.rules import RuleSet
from sandtrail.options.resolving import sandbox_options
from sandtrail.protocol import control
from sandtrail.record.redaction import Redactor
from sandtrail_probes.seccheck.foreign_decoder import ForeignDecoder
from sandtrail_probes.seccheck.pod_decoder import PodDecoder
from sandtrail_probes.seccheck.source import SeccheckSource
from sandtrail_runner.attach.pod_names import Identity, PodNames
from sandtrail_runner.recording.base import Host, Recording, Replies

_START_SECONDS: Final = 300  # a runtime may create a container well before it starts it


class ContainerRecording(Recording):
    """The record of one container."""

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


class AdoptedGvisor(ContainerRecording):
    """The record of the sandbox's first container, which also drives those of the others."""

    def __init__(self, request: control.Adopt, host: Host) -> None:
        self._pod = PodDecoder(self._begin_container)
        super().__init__(host, lambda: self._pod.init_exited)
        self._host, self._labels = host, request.labels
        self._names = PodNames(request.bundles)
        # Before the handshake, so that a broken rule file keeps the sandbox from starting.
        self._rules = sandbox_options(self._home, workspace="/").rules
        self._has_begun = False
        self._others: list[FurtherContainer] = []
        self._cleanup.callback(self._abandon_others)
        self._source = SeccheckSource(self._pod)
        self._source.take(self._cleanup.enter_context(socket.socket(fileno=request.fd)))
        self._loop.watch(request.fd, self._read)
        self._loop.turn_until(lambda: self._has_begun or not self._goes_on(), _START_SECONDS)
        if not self._has_begun:
            raise SandtrailError("a sandbox connected and sent no events; is it set up as printed?")

    def _begin_container(self, container_id: str) -> ForeignDecoder:
        identity = self._names.identify(container_id)  # first: the bundle goes with the container
        recording: ContainerRecording = self
        if self._has_begun:
            self._update_others()  # a container that restarts takes over its name
            recording = FurtherContainer(self._host, self._sandbox_has_exited)
            self._others.append(recording)
        recording.open(identity, self._labels, self._rules)
        self._has_begun = True
        return recording.decoder

    def _read(self) -> None:
        self._source.read()
        self._update_others()

    def _update_others(self) -> None:
        for other in self._others:
            other.keep_up()
        self._others = [o for o in self._others if not (o.is_closed and o.decoder.is_over)]

    def _abandon_others(self) -> None:
        for other in self._others:
            other.abandon()

    def _goes_on(self) -> bool:
        return super()._goes_on() and not self._source.ended

    def _finish(self) -> Replies:
        self._source.catch_up()
        for other in self._others:
            other.close(self._stop_reason or "stopped")
        return super()._finish()
