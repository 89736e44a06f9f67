"""Two network namespaces: the sandbox's, and the gateway's, which has no other neighbour.

The listeners are made in the second, and this process then returns to the host's. So no packet is
ever forwarded, and the host's routes and firewall are not touched.
"""

import contextlib
import os
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

from pyroute2 import IPRoute
from pyroute2.nftables.expressions import genex
from pyroute2.nftables.main import NFTables

from sandtrail_runner.host.network_namespaces import entered, looks_like_the_root_namespace
from sandtrail_runner.network.gateway import messages

IP_PKTINFO: Final = 8
_SO_RCVBUFFORCE: Final = 33
_TCP_PORT: Final = 15001
_LOCAL_TABLE: Final = 255


@dataclass
class Wiring:
    namespace: int  # for the sandbox's runtime
    tcp: socket.socket
    dns: socket.socket
    refused: list[socket.socket]  # copies of the UDP and ICMP that arrives
    looks_like_the_root_namespace: bool


def wire(kind: str, tap_owner: int) -> Wiring:
    inner = None
    if kind == "veth":
        with _in_namespace() as inner:
            pass
    with _in_namespace() as outer, IPRoute() as routes:
        _set("ipv4/icmp_echo_ignore_all", 1)
        _set("ipv4/icmp_ratelimit", 0)
        if inner is None:
            routes.link("add", ifname=messages.TAP_NAME, kind="tuntap", mode="tap", uid=tap_owner)
        else:
            peer = {"ifname": "eth0", "net_ns_fd": inner}
            routes.link("add", ifname="sandbox", kind="veth", peer=peer)
        index = _bring_up(
            routes, "sandbox" if inner else messages.TAP_NAME, messages.GATEWAY_ADDRESS
        )
        # Every address but the sandbox's is the gateway's own.
        table = {"table": _LOCAL_TABLE}
        routes.route("add", dst=f"{messages.SANDBOX_ADDRESS}/32", oif=index, scope="link", **table)
        routes.route("add", dst="0.0.0.0/0", oif=1, type="local", scope="host", **table)
        _redirect_tcp()
        wiring = Wiring(inner or outer, *_listeners(), looks_like_the_root_namespace())
    if inner:
        with _in_namespace(inner), IPRoute() as routes:
            _bring_up(routes, "eth0", messages.SANDBOX_ADDRESS)
            routes.route("add", dst="0.0.0.0/0", gateway=messages.GATEWAY_ADDRESS)
    return wiring


@contextlib.contextmanager
def _in_namespace(existing: int | None = None) -> Iterator[int]:
    with entered(existing):
        with contextlib.suppress(FileNotFoundError):  # a kernel without IPv6
            _set("ipv6/conf/default/disable_ipv6", 1)
        yield existing or os.open("/proc/thread-self/ns/net", os.O_RDONLY)


def _set(switch: str, value: int) -> None:
    Path("/proc/sys/net", switch).write_text(str(value))


def _bring_up(routes: Any, name: str, address: str) -> int:
    (index,) = routes.link_lookup(ifname=name)
    routes.addr("add", index=index, address=address, prefixlen=messages.PREFIX_LENGTH)
    for device in (1, index):
        routes.link("set", index=device, state="up")
    return int(index)


def _redirect_tcp() -> None:
    def value(raw: bytes) -> dict[str, Any]:
        return {"attrs": [("NFTA_DATA_VALUE", raw)]}

    register, transport_protocol, equal = 1, 16, 0
    rule = [
        genex("meta", {"dreg": register, "key": transport_protocol}),
        genex("cmp", {"sreg": register, "op": equal, "data": value(bytes([socket.IPPROTO_TCP]))}),
        genex("immediate", {"dreg": register, "data": value(_TCP_PORT.to_bytes(2, "big"))}),
        genex("redir", {"reg_proto_min": register}),
    ]
    with NFTables(nfgen_family=socket.AF_INET) as tables:
        tables.table("add", name="gateway")
        tables.chain("add", table="gateway", name="tcp", hook="prerouting", type="nat")
        tables.rule("add", table="gateway", chain="tcp", expressions=(rule,))


def _listeners() -> tuple[socket.socket, socket.socket, list[socket.socket]]:
    tcp = socket.create_server((messages.GATEWAY_ADDRESS, _TCP_PORT), backlog=4096)
    dns = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    dns.setsockopt(socket.IPPROTO_IP, IP_PKTINFO, 1)
    dns.bind(("0.0.0.0", 53))
    protocols = (socket.IPPROTO_UDP, socket.IPPROTO_ICMP)
    copies = [socket.socket(socket.AF_INET, socket.SOCK_RAW, protocol) for protocol in protocols]
    for listener in (dns, *copies):
        listener.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 4 * 1024 * 1024)
    return tcp, dns, copies
