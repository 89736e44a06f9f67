"""Loads the probes for one cgroup, and reads their ring."""

import mmap
import os
import struct
import time
from pathlib import Path
from typing import Final

from sandtrail_probes import native
from sandtrail_probes.ebpf import layout
from sandtrail_probes.ebpf.decoder import Decoder
from sandtrail_probes.ebpf.libbpf import BpfObject, cpu_slots

RING_BYTES: Final = 32 * 1024 * 1024
ALARM_BYTES: Final = RING_BYTES * 5 // 8  # the supervisor freezes the sandbox from here…
RELEASE_BYTES: Final = RING_BYTES // 4  # …down to here
_BATCH_BYTES: Final = 512 * 1024  # twice the largest record


class Losses:
    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self.lost = self.skipped = 0

    def update(self, lost: int, skipped: int) -> None:
        if lost > self.lost:
            self._decoder.note_loss("ebpf_ring", "the ring was full", lost - self.lost)
        if skipped > self.skipped:
            reason = "the kernel skipped a probe, here or elsewhere"
            self._decoder.note_loss("ebpf_skip", reason, None)
        self.lost, self.skipped = lost, skipped


class EbpfSource:
    """Attaches the probes to a cgroup, and feeds the decoder from their ring in batches."""

    def __init__(self, decoder: Decoder, cgroup: Path, pid_depth: int) -> None:
        self.decoder = decoder
        sizes = {"records": RING_BYTES, "alarms": mmap.PAGESIZE, "scratches": 2 * cpu_slots()}
        self._probes = probes = BpfObject(sizes)
        own_namespace = os.stat("/proc/self/ns/pid").st_ino
        probes.put("settings", 0, layout.SETTINGS.pack(own_namespace, pid_depth, ALARM_BYTES, 0))
        for number, spec in layout.BY_NUMBER.items():
            probes.put("rules", number, layout.rule_for(spec))
        folder = os.open(cgroup, os.O_RDONLY | os.O_DIRECTORY)
        probes.put("watched", 0, struct.pack("i", folder))
        os.close(folder)

        # The kernel's layout: a page for our position, a page for its own, then the data twice
        # over, so that no record wraps around.
        self.fd, page = probes.map_fd("records"), mmap.PAGESIZE
        self._consumed = memoryview(mmap.mmap(self.fd, page)).cast("Q")
        kernels_page = mmap.mmap(self.fd, page, prot=mmap.PROT_READ, offset=page)
        self._produced = memoryview(kernels_page).cast("Q")
        data = mmap.mmap(self.fd, 2 * RING_BYTES, prot=mmap.PROT_READ, offset=2 * page)
        self._data = memoryview(data)
        self._losses = Losses(decoder)
        probes.attach()

    def backpressure_fds(self) -> list[int]:
        return [self.fd, self._probes.map_fd("alarms")]

    def shared_maps(self) -> dict[str, int]:
        """What a user's probe needs in order to be filtered, ordered and counted like ours."""
        return {name: self._probes.map_fd(name) for name in ("records", "settings", "watched")}

    def read(self) -> bool:
        """Decode one batch. Returns whether more is waiting."""
        position = self._consumed[0]
        start, length = position % RING_BYTES, min(self._produced[0] - position, _BATCH_BYTES)
        records, size = native.split_ring(self._data[start : start + length])
        self._consumed[0] = position = position + size
        boot_ns = time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        *_, lost = layout.SETTINGS.unpack(self._probes.get("settings", 0, layout.SETTINGS.size))
        self._losses.update(lost, self._probes.skipped_runs())
        self.decoder.decode(records, boot_ns)
        self.decoder.processes.times_behind += length == _BATCH_BYTES
        return position < self._produced[0]

    def catch_up(self) -> None:
        target = self._produced[0]
        while self.read() and self._consumed[0] < target:
            self.decoder.processes.flush()  # as events, a full ring takes five times its size

    def end(self) -> None:
        self._probes.detach()
        self.catch_up()
