"""The names that a container has looked up, read from the DNS answers in its network namespace."""

import contextlib
import ctypes
import re
import socket
import struct
from collections import OrderedDict
from pathlib import Path
from typing import Final

from sandtrail.model.events import Event
from sandtrail.options.network_policy import is_name, plain_name
from sandtrail_runner.host.network_namespaces import entered

_MAX_ADDRESSES: Final = 50_000
_MAX_NAMES: Final = 8  # of one address
_BATCH: Final = 4096
_IPV4: Final = socket.htons(0x0800)
_SO_ATTACH_FILTER: Final = 26
_ADDRESS_TYPES: Final = (1, 28)
# In the kernel: keep only UDP from port 53.
_FILTER: Final = [
    (0x30, 0, 0, 9), (0x15, 0, 4, socket.IPPROTO_UDP), (0xB1, 0, 0, 0), (0x48, 0, 0, 0),
    (0x15, 0, 1, 53), (0x06, 0, 0, 0xFFFF), (0x06, 0, 0, 0),
]  # fmt: skip


class LookedUp:
    """An answer is queued here before the container has it, and so before its connect."""

    def __init__(self, pid: int, resolv_conf: str | None) -> None:
        text = Path(resolv_conf).read_text(errors="replace") if resolv_conf else ""
        self._servers = set(re.findall(r"(?m)^nameserver\s+(\S+)", text))
        self._names: OrderedDict[str, set[str]] = OrderedDict()
        self.socket = _packet_socket_of(pid)

    def name_the_hosts(self, events: list[Event]) -> None:
        connects = [event for event in events if event.kind in ("net.connect", "net.send")]
        if connects:
            self.read()
        for event in connects:
            if len(names := self._names.get(event.address or "", set())) == 1:
                (event.domain,) = names
            else:  # any of them could be meant
                event.answers = tuple(sorted(names))

    def read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            for _ in range(_BATCH):
                packet = self.socket.recv(0xFFFF)
                if socket.inet_ntoa(packet[12:16]) in self._servers:
                    self.learn(packet[(packet[0] & 15) * 4 + 8 :])

    def learn(self, answer: bytes) -> None:
        from dnslib import DNSError, DNSLabelError, DNSRecord  # start-up time counts

        with contextlib.suppress(DNSError, DNSLabelError, ValueError, RecursionError):
            parsed = DNSRecord.parse(answer)
            name = plain_name(str(parsed.q.qname))
            for record in parsed.rr if is_name(name) else ():
                if record.rtype in _ADDRESS_TYPES:
                    names = self._names.setdefault(address := str(record.rdata), set())
                    names.update([name] * (len(names) < _MAX_NAMES))
                    self._names.move_to_end(address)
        while len(self._names) > _MAX_ADDRESSES:
            self._names.popitem(last=False)


def _packet_socket_of(pid: int) -> socket.socket:
    """The container has not started yet, so nothing of its own arrives before the filter is on."""
    with open(f"/proc/{pid}/ns/net", "rb") as namespace, entered(namespace.fileno()):
        packets = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK, _IPV4)
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *op) for op in _FILTER))
    description = struct.pack("HP", len(_FILTER), ctypes.addressof(program))
    packets.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, description)
    return packets
