"""Socket addresses and protocols, as events give them."""

import ipaddress
import socket
import sys
from typing import Final, NamedTuple

from sandtrail.model.events import Event
from sandtrail.model.text import decode

_SOCKET_TYPE_MASK: Final = 0xF
_IP_PROTOCOLS: Final[dict[int, str]] = {socket.SOCK_STREAM: "tcp", socket.SOCK_DGRAM: "udp"}


class Address(NamedTuple):
    host: str  # for a Unix socket its path as spelled, or @ and its abstract name
    port: int | None = None

    @property
    def is_path(self) -> bool:
        return self.port is None and self.host[:1] not in ("", "@")


def protocol_name(family: int, socket_type: int, protocol: int) -> str | None:
    """None for sockets that reach only the kernel, such as netlink."""
    if family == socket.AF_UNIX:
        return "unix"
    if family not in (socket.AF_INET, socket.AF_INET6):
        return None
    if protocol in (socket.IPPROTO_ICMP, socket.IPPROTO_ICMPV6):
        return "icmp"
    return _IP_PROTOCOLS.get(socket_type & _SOCKET_TYPE_MASK, "raw")


def note_connect_in_progress(event: Event) -> None:
    """Clear the error of a connect that goes on after its syscall has returned."""
    if event.kind == "net.connect" and event.error in ("EINPROGRESS", "EINTR"):
        event.error, event.operation = None, "in progress"


def parse_sockaddr(raw: bytes) -> Address | None:
    family = int.from_bytes(raw[:2], sys.byteorder)
    port = int.from_bytes(raw[2:4], "big")
    if family == socket.AF_INET and len(raw) >= 8:
        return ip_address(raw[4:8], port)
    if family == socket.AF_INET6 and len(raw) >= 24:
        return ip_address(raw[8:24], port)
    if family == socket.AF_UNIX and len(raw) >= 2:
        return unix_address(decode(raw[2:110]))
    return None


def ip_address(address: bytes | str, port: int) -> Address:
    parsed = ipaddress.ip_address(address)
    return Address(str(getattr(parsed, "ipv4_mapped", None) or parsed), port)


def unix_address(name: str) -> Address:
    if name.startswith("\0"):
        return Address(name.rstrip("\0").replace("\0", "@") or "@")
    path = name.partition("\0")[0]
    return Address(f"./{path}" if path.startswith("@") else path)
