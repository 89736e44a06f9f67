"""Records a gVisor sandbox that something else launched, from the connection that it made.

A pod is one sandbox with one connection. Each of its containers gets a record of its own.
"""

import socket
from typing import Final

from sandtrail.model.errors import SandtrailError
from sandtrail.options.resolving import sandbox_options
from sandtrail.protocol import control
from sandtrail_probes.seccheck.foreign_decoder import ForeignDecoder
from sandtrail_probes.seccheck.pod_decoder import PodDecoder
from sandtrail_probes.seccheck.source import SeccheckSource
from sandtrail_runner.attach.container_recording import ContainerRecording, FurtherContainer
from sandtrail_runner.attach.pod_names import PodNames
from sandtrail_runner.recording.base import Host, Replies

_START_SECONDS: Final = 300  # a runtime may create a container well before it starts it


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
