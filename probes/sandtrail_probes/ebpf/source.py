"""Loads the probes for one cgroup, and reads their ring."""

import mmap
import os
import struct
import time
from pathlib import Path
from typing import Final

from sandtrail_probes.ebpf import layout
from sandtrail_probes.ebpf.decoder import Decoder
from sandtrail_probes.ebpf.libbpf import BpfObject, cpu_slots

RING_BYTES: Final = 32 * 1024 * 1024
ALARM_BYTES: Final = RING_BYTES * 5 // 8  # the keeper freezes the sandbox from here…
RELEASE_BYTES: Final = RING_BYTES // 4  # …down to here
_BATCH_BYTES: Final = 512 * 1024
_LENGTH: Final = struct.Struct("I")
_BUSY, _DISCARDED, _RING_HEADER_BYTES = 1 << 31, 1 << 30, 8


class EbpfSource:
    def __init__(self, decoder: Decoder, cgroup: Path, pid_depth: int) -> None:
        self.decoder = decoder
        sizes = {"records": RING_BYTES, "alarms": mmap.PAGESIZE, "scratches": 2 * cpu_slots()}
        self._probes = probes = BpfObject(sizes)
        own_namespace = os.stat("/proc/self/ns/pid").st_ino
        probes.put("settings", 0, layout.SETTINGS.pack(own_namespace, pid_depth, ALARM_BYTES, 0))
        for number, call in layout.BY_NUMBER.items():
            probes.put("rules", number, layout.rule_for(call))
        folder = os.open(cgroup, os.O_RDONLY | os.O_DIRECTORY)
        probes.put("watched", 0, struct.pack("i", folder))
        os.close(folder)

        # The kernel's layout: a page for our position, a page for its own, then the data twice
        # over, so that no record wraps around.
        self.fd, page = probes.map_fd("records"), mmap.PAGESIZE
        self._consumed = memoryview(mmap.mmap(self.fd, page)).cast("Q")
        self._produced = memoryview(
            mmap.mmap(self.fd, page, prot=mmap.PROT_READ, offset=page)
        ).cast("Q")
        self._data = mmap.mmap(self.fd, 2 * RING_BYTES, prot=mmap.PROT_READ, offset=2 * page)
        self._lost = self._skipped = 0
        probes.attach()

    def brake_fds(self) -> list[int]:
        return [self.fd, self._probes.map_fd("alarms")]

    def shared_maps(self) -> dict[str, int]:
        """What a user's probe needs in order to be filtered, ordered and counted like ours."""
        return {name: self._probes.map_fd(name) for name in ("records", "settings", "watched")}

    def read(self) -> bool:
        """Decode one batch. Returns whether more is waiting."""
        position, data = self._consumed[0], self._data
        end = min(self._produced[0], position + _BATCH_BYTES)
        records = []
        while position < end:
            start = position & (RING_BYTES - 1)
            (length,) = _LENGTH.unpack_from(data, start)
            if length & _BUSY:
                break
            start += _RING_HEADER_BYTES
            if not length & _DISCARDED:
                records.append(data[start : start + length])
            position += ((length & ~_DISCARDED) + _RING_HEADER_BYTES + 7) & ~7
        self._consumed[0] = position
        boot_ns = time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        self._count_losses()
        self.decoder.decode(records, boot_ns)
        return position < self._produced[0]

    def catch_up(self) -> None:
        target = self._produced[0]
        while self.read() and self._consumed[0] < target:
            pass

    def end(self) -> None:
        self._probes.detach()
        self.catch_up()

    def _count_losses(self) -> None:
        *_, lost = layout.SETTINGS.unpack(self._probes.get("settings", 0, layout.SETTINGS.size))
        if lost > self._lost:
            self.decoder.note_loss("the ring was full", lost - self._lost)
        if (skipped := self._probes.skipped_runs()) > self._skipped:
            self.decoder.note_loss(
                "the kernel skipped a probe, here or elsewhere on the host", None
            )
        self._lost, self._skipped = lost, skipped
