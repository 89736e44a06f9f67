"""Runs the eBPF probes, and users' own, for one cgroup within a recorder's loop."""

import functools
from pathlib import Path
from typing import Final

from sandtrail_probes.ebpf.decoder import Decoder
from sandtrail_probes.ebpf.source import EbpfSource
from sandtrail_probes.ebpf.user_probes import UserProbe
from sandtrail_runner.host.loop import Loop

# The kernel wakes a reader only when it has caught up, so reading late saves wake-ups.
_GATHER_SECONDS: Final = 0.02


class Probing:
    def __init__(
        self, loop: Loop, decoder: Decoder, cgroup: Path, pid_depth: int, user_probes: list[str]
    ) -> None:
        self._loop = loop
        self.source = EbpfSource(decoder, cgroup, pid_depth)
        self._user_probes: list[UserProbe] = []
        for file in user_probes:
            probe = UserProbe(file, self.source.shared_maps(), len(decoder.probe_outputs))
            self._user_probes.append(probe)
            decoder.probe_outputs += probe.outputs
            loop.watch(probe.exit_notice, functools.partial(self._probe_died, probe))
        self._wait()

    def end(self) -> None:
        self._loop.forget(self.source.fd)
        while self._user_probes:
            probe = self._user_probes.pop()
            self._loop.forget(probe.exit_notice)
            probe.close()
        self.source.end()

    def _wait(self) -> None:
        self._loop.watch(self.source.fd, self._woken)

    def _woken(self) -> None:
        self._loop.forget(self.source.fd)
        self._loop.after(_GATHER_SECONDS, self._read)

    def _read(self) -> None:
        if self.source.read():
            self._loop.after(0, self._read)
        else:
            self._wait()

    def _probe_died(self, probe: UserProbe) -> None:
        self._loop.forget(probe.exit_notice)
        reason = f"the process that held the probe {probe.name} died"
        self.source.decoder.processes.gap("user_probe", reason, ("probe",))
