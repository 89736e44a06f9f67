"""Sorts the one stream of a sandbox that something else launched by the containers in it."""

from collections.abc import Callable, Iterable
from typing import Final

from sandtrail.model.events import GapCode
from sandtrail.model.text import decode
from sandtrail_probes import native
from sandtrail_probes.seccheck.foreign_decoder import ForeignDecoder
from sandtrail_probes.seccheck.messages import TYPE_NUMBERS, parse
from sandtrail_probes.seccheck.strace_log import StraceLog

MAX_CONTAINERS: Final = 64  # at one time
_TOO_MANY: Final = (
    f"the sandbox has over {MAX_CONTAINERS} containers; "
    "the events of the rest are in the record of its first"
)
_START, _THREAD_EXIT, _PROCESS_EXIT = (
    TYPE_NUMBERS[name] for name in ("Start", "ThreadExit", "ProcessExit")
)
_KNOWN_TYPES: Final = frozenset(TYPE_NUMBERS.values())


class PodDecoder:
    """Routes each packet to its container's decoder, which `begin` makes from the container's id.

    The first container stands for the sandbox, and lasts as long as the stream.
    """

    def __init__(self, begin: Callable[[str], ForeignDecoder]) -> None:
        self.log = StraceLog()  # stays empty: the log goes to whoever launched the sandbox
        self._begin = begin
        self._containers: dict[bytes, ForeignDecoder] = {}
        self._drops = 0
        self._undecodable = 0
        self._has_overflowed = False

    @property
    def init_exited(self) -> bool:
        """Whether the sandbox's pid 1 has exited, which ends every container."""
        return any(container.init_exited for container in self._containers.values())

    def decode(self, packets: Iterable[bytes]) -> None:
        for packet in packets:
            try:
                message_type, drops, tid, container_id = native.envelope_of(packet)
                if message_type not in _KNOWN_TYPES:
                    continue
                own_id = parse(packet).id if message_type == _START else b""
            except ValueError:
                self._undecodable += 1
                self._report_losses(self._drops)
                continue
            if message_type == _START:
                self._report_losses(drops)  # they are from before this container
            container = self._containers.get(container_id)
            if container is None:
                if message_type in (_THREAD_EXIT, _PROCESS_EXIT):
                    continue  # a zombie's exit is reported again when it gets a new parent
                container = self._add(container_id, own_id)
            if drops > self._drops or self._undecodable:
                self._report_losses(drops)
            if message_type != _PROCESS_EXIT:
                container.add_thread(tid, is_reported=message_type == _START)
            container.decode([packet])
            if message_type == _PROCESS_EXIT and container.is_over and container is not self._first:
                del self._containers[container_id]

    @property
    def _first(self) -> ForeignDecoder:
        return next(iter(self._containers.values()))

    def _add(self, container_id: bytes, own_id: bytes) -> ForeignDecoder:
        if len(self._containers) < MAX_CONTAINERS:
            self._containers[container_id] = self._begin(decode(container_id or own_id))
            return self._containers[container_id]
        if not self._has_overflowed:
            self._has_overflowed = True
            for container in self._containers.values():
                container.note_loss("blind_spot", _TOO_MANY)
        return self._first

    def _report_losses(self, drops: int) -> None:
        """Give every container a gap, as a lost message may be any one's. The first counts it."""
        if not self._containers:
            return
        losses: list[tuple[GapCode, str, int]] = [
            ("gvisor_drop", "gVisor dropped messages", drops - self._drops),
            ("gvisor_report", "gVisor sent a message that cannot be decoded", self._undecodable),
        ]
        for code, reason, lost in losses:
            if lost > 0:
                for container in self._containers.values():
                    container.note_loss(code, reason, lost if container is self._first else None)
        self._drops, self._undecodable = max(drops, self._drops), 0
