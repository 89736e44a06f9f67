"""One TCP connection from the sandbox: judged, carried and recorded."""

import asyncio
import contextlib
import errno
import functools
import ssl
import time
from dataclasses import dataclass, field
from ipaddress import IPv4Address
from typing import TYPE_CHECKING, Final, NoReturn

import h11
import msgspec

from sandtrail.model.events import VIA_GATEWAY, Event, gap
from sandtrail.options.network_policy import Policy, Refusal, Rule, as_address, is_name, plain_name
from sandtrail_probes.state.processes import errno_name
from sandtrail_runner.network.gateway import greeting, http_relay, pipes
from sandtrail_runner.network.gateway.databases import carrying
from sandtrail_runner.network.gateway.databases.link import Link, Memory
from sandtrail_runner.network.gateway.greeting import Greeting
from sandtrail_runner.network.gateway.http_relay import HttpRelay, Site
from sandtrail_runner.network.gateway.messages import CUT
from sandtrail_runner.network.gateway.names import Names, Place
from sandtrail_runner.network.gateway.outflow import RefusedError
from sandtrail_runner.network.gateway.pipes import SocketPipe, TlsPipe
from sandtrail_runner.network.gateway.raw_bytes import RawBytes
from sandtrail_runner.network.gateway.reporter import Flow, refuse
from sandtrail_runner.network.gateway.secrets import Secrets
from sandtrail_runner.network.gateway.upstream import OwnAddresses, Upstream

if TYPE_CHECKING:
    from sandtrail_runner.network.gateway.authority import Authority

_GREETING_SECONDS: Final = 30
_SHORT_GREETING_BYTES: Final = 8  # so little may be all that another protocol says
_SHORT_GREETING_SECONDS: Final = 1


@dataclass
class Rules:
    """All that the connections of one sandbox share."""

    policy: Policy
    inspected: list[Rule]
    secrets: Secrets
    authority: "Authority | None"
    upstream: Upstream
    names: Names
    own_addresses: OwnAddresses
    declines_model_sockets: bool
    checks_connections: bool = False  # against the rules for findings, before each is made
    keeps_literals: bool = False
    holds_statements: bool = False  # a policy judges them first, so unread ones matter
    databases: dict[tuple[str, int], Memory] = field(default_factory=dict)  # by host and port


class Connection:
    """Checks a connection against the policy, relays it as HTTP, TLS or bytes, and records it."""

    def __init__(self, rules: Rules, flow: Flow, sandbox: SocketPipe) -> None:
        self.sandbox = sandbox
        self._rules = rules
        self._policy = rules.policy  # a person may widen it for this connection
        self._flow = flow
        flow.is_abandoned = lambda: sandbox.peer_has_hung_up
        self._event = Event("net.close", 0, protocol="tcp", verdict="allowed")
        self._started_ns = time.monotonic_ns()
        self._place, self._port = Place(None), 0
        self._server: SocketPipe | None = None
        self._is_connected = self._has_carried = self._awaits_an_answer = False
        self._first_line = b""

    @property
    def is_delivering(self) -> bool:
        return bool(self._server and self._server.undelivered)

    async def run(self, destination: tuple[IPv4Address, int] | None, has_room: bool) -> None:
        """Without a destination, the client names one as to an HTTP proxy."""
        event, is_orderly = self._event, False
        try:
            if destination:
                self._aim(self._rules.names.place_of(destination[0]), destination[1])
            if not has_room:
                raise RefusedError(Refusal("too many connections are open"))
            await (self._carry() if destination else self._carry_for_a_proxy_client())
            is_orderly = True
        except RefusedError as error:
            is_orderly = await self._tell(403, *error.refusal) or self._has_carried
            if not self._has_carried:  # otherwise the refused request has its own event
                refuse(event, error.refusal)
        except (OSError, h11.ProtocolError) as error:
            event.reason = _in_words(error)
            is_the_clients_reset = self._is_connected and isinstance(error, ConnectionError)
            if not (self._has_carried or is_the_clients_reset):
                number = None if isinstance(error, ssl.SSLError) else getattr(error, "errno", None)
                is_late = isinstance(error, TimeoutError)
                event.error = errno_name(number or (errno.ETIMEDOUT if is_late else errno.EPROTO))
            is_orderly = await self._tell(502, event.reason)
        except asyncio.CancelledError:
            event.reason = CUT if self.is_delivering else "still open when the sandbox ended"
            event.error = None if self._is_connected else "ECANCELED"
        finally:
            event.bytes_sent, event.bytes_received = self.sandbox.bytes_in, self.sandbox.bytes_out
            if self._server:
                held = self._server.undelivered + len(self.sandbox.waiting)
                event.bytes_sent = max(0, self.sandbox.bytes_in - held * (not is_orderly))
            if event.error:  # what it sent got no further
                event.bytes_sent = event.bytes_received = 0
            event.duration_ns = time.monotonic_ns() - self._started_ns
            self._flow.record(event, is_last=True)
            for pipe in filter(None, (self.sandbox, self._server)):
                pipe.close(abruptly=not is_orderly)

    async def _tell(self, status: int, words: str, allow: str | None = None) -> bool:
        if self._awaits_an_answer:
            with contextlib.suppress(OSError):
                await self.sandbox.write(http_relay.refusal_page(status, words, allow))
        return self._awaits_an_answer

    def _aim(self, place: Place, port: int) -> None:
        self._place, self._port = Place(place.address, list(place.names)), port
        self._event.address, self._event.port = str(place.address) if place.address else None, port
        self._event.domain = next(iter(place.names), None)

    async def _carry_for_a_proxy_client(self) -> None:
        sandbox, self._awaits_an_answer = self.sandbox, True
        async with asyncio.timeout(_GREETING_SECONDS):
            head = await sandbox.read_until(b"\r\n\r\n", greeting.MAX_BYTES)
        method, target, *_ = [*head.split(b" ", 2), b""]
        is_tunnel = method == b"CONNECT"
        if not (authority := target if is_tunnel else http_relay.split_target(target)[0]):
            raise RefusedError(Refusal("it is no request to an HTTP proxy"))
        if target[:6].lower() == b"https:":
            raise RefusedError(
                Refusal("an https:// URL needs CONNECT, or it would go in the clear")
            )
        host, port = http_relay.host_and_port(authority)
        port = (port or 80) & 0xFFFF
        self._aim(Place(address := as_address(host), [] if address else [host]), port)
        if not address:
            await self._resolve(host)
        if is_tunnel:
            sandbox.waiting = sandbox.waiting[len(head) :]
            sandbox.bytes_in -= len(head)
        await self._carry(opening=b"HTTP/1.1 200 OK\r\n\r\n" if is_tunnel else b"")

    async def _resolve(self, name: str) -> None:
        lookup = Event("net.dns", 0, domain=name, operation="A")
        found = await self._rules.names.look_up(name, lookup, self._flow, self._policy)
        if lookup.verdict == "deferred":
            return
        if lookup.verdict == "refused":
            allow = f"{name}:{self._port}" if lookup.allow == name else lookup.allow
            raise RefusedError(Refusal(lookup.reason or "", allow))
        self._flow.record(lookup)
        if lookup.verdict == "blocked":
            raise RefusedError(Refusal(lookup.reason or ""))
        if not found:
            raise OSError(errno.EHOSTUNREACH, lookup.reason)
        usable = (address for address in found if not self._judge(address, name))
        self._aim(Place(next(usable, found[0]), [name]), self._port)

    def _judge(self, address: IPv4Address | None, name: str | None) -> Refusal | None:
        is_own = address in self._rules.own_addresses
        return self._policy.judge(address, self._port, name, is_own=is_own)

    async def _admitted_name(self) -> str | None:
        """The name by which the policy and the rules let it through. Raises RefusedError."""
        address, upstream = self._place.address, self._rules.upstream
        names: list[str | None] = [*self._place.names] or [None]
        name = next((name for name in names if not self._judge(address, name)), names[0])
        self._event.domain = name
        await self._ask_unless_allowed(name)
        if name and not address and not upstream.proxy_for(name):  # its lookup was deferred
            await self._resolve(name)
            await self._ask_unless_allowed(name)
        if self._rules.checks_connections and (refusal := await self._flow.check(self._event)):
            await self._give_the_reason(refusal)
        return name

    async def _ask_unless_allowed(self, name: str | None) -> None:
        if not (refusal := self._judge(self._place.address, name)):
            return
        if not (self._rules.names.asks and refusal.allow):
            raise RefusedError(refusal)
        if not self._place.address:
            refusal = refusal._replace(reason="the host is not allowed")
        refuse(question := msgspec.structs.replace(self._event), refusal)
        if denial := await self._flow.check(question):
            await self._give_the_reason(refusal._replace(reason=denial.reason))
        self._policy, self._event.verdict = self._policy.widened(refusal.allow or ""), "approved"

    async def _give_the_reason(self, refusal: Refusal) -> NoReturn:
        """A client that turns out to speak HTTP can be told why."""
        if not self._awaits_an_answer:
            with contextlib.suppress(OSError):
                async with asyncio.timeout(_SHORT_GREETING_SECONDS):
                    await pipes.until_one_speaks(self.sandbox)
            self._awaits_an_answer = greeting.is_http(self.sandbox.waiting)
        raise RefusedError(refusal)

    async def _carry(self, opening: bytes | None = None) -> None:
        name = await self._admitted_name()
        rules, place, port, sandbox = self._rules, self._place, self._port, self.sandbox
        proxy = rules.upstream.proxy_for(name or str(place.address), port)
        if not place.address:
            proxy = proxy or rules.upstream.proxy_for(name or "")
        hop = (proxy.host, proxy.port) if proxy else (str(place.address), port)
        self._server = server = await rules.upstream.connect(*hop)
        if proxy and port != 80:
            await rules.upstream.tunnel(server, proxy, str(place.address or name), port)
        self._is_connected = True
        if opening is not None:
            self._awaits_an_answer = False
            await sandbox.write(opening)
            sandbox.bytes_out = 0
            connect = Event("net.connect", 0, protocol="tcp", port=port, domain=name)
            connect.address, connect.operation = self._event.address, VIA_GATEWAY
            self._flow.record(connect)
        said = await self._greeting(server)
        relay = HttpRelay(self._flow, self._event, self._admit, False, opening == b"")
        relay.through, relay.destination = proxy if port == 80 else None, str(place.address or name)
        if said.kind == "broken" or (relay.through and said.kind != "http"):
            raise RefusedError(Refusal("its first bytes are neither sound TLS nor sound HTTP"))
        if said.kind == "http":
            await relay.run(sandbox, server)
            return
        host = self._check_claim(plain_name(said.name)) if said.name else name or str(place.address)
        dialect = carrying.dialect_in_tls(said.protocols, port) if said.kind == "tls" else None
        if said.kind == "tls" and self._is_inspected(host) and dialect != "postgresql":
            if not said.protocols or b"http/1.1" in said.protocols:
                await self._inspect(host, server, relay)
                return
            reason = f"a client of {host} speaks no HTTP/1.1, so it was carried but not inspected"
            self._flow.record(gap("gateway", reason, ("net.http",)))
        elif said.kind == "http2":
            reason = f"a client of {host} speaks HTTP/2 in the clear, whose requests are not read"
            self._flow.record(gap("gateway", reason, ("net.http",)))
        if not said.name and len(place.names) > 1:  # any of them could be meant
            self._event.domain, self._event.answers = None, tuple(place.names)
        self._has_carried = True
        link = self._link(host, sandbox, server)
        if dialect:
            await carrying.relay(
                link, dialect, link.why_tls_is_unread if dialect == "redis" else None
            )
        elif said.kind == "tls":
            may_be_redis = rules.holds_statements and not said.protocols
            if may_be_redis and (refusal := await carrying.judge_unnamed_tls(link)):
                sandbox.bytes_in = 0  # its greeting got no further
                raise RefusedError(refusal)
            await pipes.join(sandbox, server)
        else:
            await self._carry_bytes(link, may_be_http=said.kind == "other")

    def _link(self, host: str, client: pipes.Pipe, server: pipes.Pipe) -> Link:
        rules, address = self._rules, self._place.address
        # A name that the client only claims must not lend it another server's scratch tables.
        known_as = host if host in self._place.names else str(address)
        remember = functools.partial(rules.databases.setdefault, (known_as, self._port), Memory())
        link = Link(self._flow, self._event, client, server, host, remember, rules.keeps_literals)
        if rules.authority and (self._is_inspected(host) or self._is_inspected(str(address))):
            link.inner_tls = functools.partial(rules.authority.context_for, host)
            is_local = bool(address and address.is_loopback)  # so nobody is in between
            link.outer_tls = functools.partial(rules.upstream.tls_for, is_verified=not is_local)
        return link

    async def _carry_bytes(self, link: Link, *, may_be_http: bool) -> None:
        raw = RawBytes(self._flow, self._event)

        async def check(data: bytes) -> None:
            if may_be_http:
                self._refuse_late_http(data)
            await raw.check(data)

        try:
            await carrying.carry(link, check)
        finally:
            raw.finish()

    def _refuse_late_http(self, data: bytes) -> None:
        """A first line that came in pieces must not pass unchecked."""
        begun = self._first_line
        if b"\n" not in begun.lstrip(b"\r\n") and len(begun) < greeting.MAX_BYTES:
            self._first_line += data
            if greeting.is_http(self._first_line):
                self._has_carried = False
                raise RefusedError(Refusal("its HTTP began too slowly to be checked"))

    async def _greeting(self, server: SocketPipe) -> Greeting:
        sandbox = self.sandbox
        await pipes.until_one_speaks(sandbox, server)
        while sandbox.waiting and not (said := greeting.read_greeting(sandbox.waiting)):
            is_short = len(sandbox.waiting) < _SHORT_GREETING_BYTES and sandbox.waiting[0] != 0x16
            if sandbox.has_ended:
                return Greeting("other")
            seconds = _SHORT_GREETING_SECONDS if is_short else _GREETING_SECONDS
            try:
                async with asyncio.timeout(seconds):
                    await sandbox.fill()
            except TimeoutError:
                return Greeting("other" if is_short else "broken")
        return (said if sandbox.waiting else None) or Greeting("other")

    def _check_claim(self, claim: str) -> str:
        """Whatever the client names, the connection stays with the address that was judged."""
        event, place = self._event, self._place
        refusal = self._policy.judge_claim(claim, place.address, self._port)
        if refusal and self._has_carried:
            raise RefusedError(refusal)  # only that request is refused
        if claim in place.names:
            event.domain = claim
        elif claim != event.address:
            event.domain, event.via = event.domain or claim, claim
        if refusal:
            raise RefusedError(refusal)
        return claim

    def _is_inspected(self, host: str) -> bool:
        is_host = is_name(host) or as_address(host) is not None
        return is_host and any(rule.has_host(host, self._port) for rule in self._rules.inspected)

    def _admit(self, claim: str) -> Site:
        self._check_claim(claim)
        self._has_carried = True
        swaps = []
        if claim in (*self._place.names, self._event.address):
            swaps = self._rules.secrets.for_host(claim, self._port, is_encrypted=False)
        return Site(swaps, self._is_inspected(claim))

    async def _inspect(self, host: str, server: SocketPipe, relay: HttpRelay) -> None:
        def admit(claim: str) -> Site:
            if claim != host:
                raise RefusedError(Refusal("TLS named another host"))
            self._has_carried = True
            swaps = self._rules.secrets.for_host(host, self._port, is_encrypted=True)
            return Site(swaps, True, self._rules.declines_model_sockets)

        assert self._rules.authority
        async with asyncio.timeout(_GREETING_SECONDS):
            outer = await TlsPipe(server, self._rules.upstream.tls, host).handshake()
            context = self._rules.authority.context_for(host)
            inner = await TlsPipe(self.sandbox, context, None).handshake()
        await pipes.until_one_speaks(inner, outer)
        if inner.waiting.startswith(b"*"):
            self._has_carried = True
            await carrying.relay(self._link(host, inner, outer), "redis")
            return
        relay.admit, relay.is_encrypted = admit, True
        await relay.run(inner, outer)


def _in_words(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"untrusted certificate: {error.verify_message.partition(',')[0]}"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed: {error.reason}"
    if isinstance(error, h11.ProtocolError):
        return "its HTTP is malformed or cut short"
    if isinstance(error, ConnectionError) and not (error.strerror or "").startswith("the host's"):
        return "the connection was refused" if error.errno == errno.ECONNREFUSED else "it was reset"
    return getattr(error, "strerror", None) or "it timed out"
