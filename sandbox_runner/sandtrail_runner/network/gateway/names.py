"""Answers the sandbox's DNS questions, and remembers which name led to which address."""

import asyncio
import contextlib
import re
import socket
from collections import OrderedDict
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path
from typing import Any, Final

from dnslib import QTYPE, RCODE, RR, A, DNSError, DNSLabelError, DNSRecord

from sandtrail.model.events import Event
from sandtrail.options.network_policy import HOST_ALIAS, Policy, Refusal, plain_name
from sandtrail_runner.network.gateway import messages
from sandtrail_runner.network.gateway.reporter import Flow, refuse
from sandtrail_runner.network.gateway.upstream import Upstream

_STAND_INS: Final = IPv4Network("198.18.0.0/16")
_MAX_ADDRESSES: Final = 50_000
_MAX_NAMES: Final = 64  # of one address
_MAX_ANSWERS: Final = 24  # which fit a datagram of 512 bytes
_MAX_QUESTION_BYTES: Final = 1232
_TTL_SECONDS: Final = 60
_ASK_SECONDS: Final = 5
_FORWARDED: Final = ("CNAME", "MX", "NS", "SOA", "SRV", "TXT")  # other kinds have no answers


@dataclass
class Place:
    """What an address that the sandbox was given means."""

    address: IPv4Address | None  # None if only the host's proxy can resolve it, or nobody may yet
    names: list[str] = field(default_factory=list)  # the latest first


class Names:
    """The sandbox's resolver: it judges each name, and maps addresses back to names."""

    def __init__(self, policy: Policy, upstream: Upstream, *, asks: bool = False) -> None:
        self.asks = asks  # whether a person is asked about a host that is not allowed
        self._policy = policy
        self._upstream = upstream
        self._places: OrderedDict[IPv4Address, Place] = OrderedDict()
        self._stand_ins: dict[tuple[str, IPv4Address | None], IPv4Address] = {}

    def place_of(self, address: IPv4Address) -> Place:
        return self._places.get(address) or Place(address)

    async def look_up(
        self, name: str, event: Event, flow: Flow, policy: Policy | None = None
    ) -> list[IPv4Address | None]:
        """Fills in the event. Only a name that is allowed reaches the host's resolver."""
        refusal = (policy or self._policy).judge_lookup(plain_name(name))
        if refusal and not (self.asks and refusal.allow):
            refuse(event, refusal)
            return []
        if refusal and plain_name(name) != HOST_ALIAS:
            event.verdict = "deferred"  # a resolver would not wait for a person; a connection does
            return [None] if event.operation == "A" else []
        event.verdict = "allowed"
        if await flow.check(event):
            return []
        if event.operation != "A":
            return []
        if self._upstream.proxy_for(plain_name(name)):
            return [None]
        try:
            found = (await self._upstream.resolve(plain_name(name)))[:_MAX_ANSWERS]
        except socket.gaierror as error:
            is_absent = error.errno in (socket.EAI_NONAME, socket.EAI_NODATA)
            event.error = "ENOENT" if is_absent else "EAGAIN"
            event.reason = "no such name" if is_absent else "the host's resolver failed"
            return []
        event.answers = tuple(map(str, found))
        return [*found]

    async def answer(self, packet: bytes, event: Event, flow: Flow) -> bytes | None:
        try:
            if len(packet) > _MAX_QUESTION_BYTES:
                raise DNSError
            query = DNSRecord.parse(packet)
            (question,), reply = query.questions, query.reply()
            reply.pack()
        except (DNSError, DNSLabelError, ValueError, RecursionError):
            refuse(event, Refusal("it is not one DNS question"))
            return None
        event.domain = name = str(question.qname).removesuffix(".")[:1024]
        event.operation = QTYPE.get(question.qtype, f"TYPE{question.qtype}")
        found = await self.look_up(name, event, flow)
        given = {self._remember(plain_name(name), real): real for real in found}
        for address in given:
            reply.add_answer(RR(question.qname, rdata=A(str(address)), ttl=_TTL_SECONDS))
        if given:
            meanings = {str(shown): str(real) if real else None for shown, real in given.items()}
            flow.reporter.say(messages.Answered(name, meanings))
            await flow.reporter.until_heard()
        elif event.error:
            reply.header.rcode = RCODE.SERVFAIL if event.error == "EAGAIN" else RCODE.NXDOMAIN
        elif event.operation in _FORWARDED and event.verdict != "deferred":
            await self._forward(plain_name(name), event, reply)
        return bytes(reply.pack())

    def _remember(self, name: str, real: IPv4Address | None) -> IPv4Address:
        """The sandbox's loopback is its own, so the host's gets a stand-in."""
        shown = real
        if shown is None or shown.is_loopback or shown.packed[0] == 0 or shown in _STAND_INS:
            if (name, real) not in self._stand_ins and len(self._stand_ins) >= _MAX_ADDRESSES:
                return _STAND_INS[0]  # which leads nowhere
            shown = self._stand_ins.setdefault((name, real), _STAND_INS[len(self._stand_ins) + 1])
        place = self._places.setdefault(shown, Place(real))
        place.names = [name, *(other for other in place.names if other != name)][:_MAX_NAMES]
        self._places.move_to_end(shown)
        if len(self._places) > _MAX_ADDRESSES:
            self._places.popitem(last=False)
        return shown

    async def _forward(self, name: str, event: Event, reply: Any) -> None:
        """A new question, so that nothing else in the sandbox's packet gets out."""
        with contextlib.suppress(OSError, DNSError, DNSLabelError, IndexError):
            server = re.findall(r"(?m)^nameserver\s+([\d.]+)", Path("/etc/resolv.conf").read_text())
            question = DNSRecord.question(name, event.operation)
            packet = await asyncio.to_thread(question.send, server[0], timeout=_ASK_SECONDS)
            answered = DNSRecord.parse(packet)
            reply.header.rcode = answered.header.rcode
            reply.add_answer(*answered.rr[:_MAX_ANSWERS])
            event.answers = tuple(str(record.rdata)[:1024] for record in reply.rr)
            return
        reply.header.rcode = RCODE.SERVFAIL
        event.error, event.reason = "EAGAIN", "the host's resolver failed"
