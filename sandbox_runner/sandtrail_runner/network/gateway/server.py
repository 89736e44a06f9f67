"""Takes what arrives from the sandbox: connections, DNS questions, and packets to refuse."""

import asyncio
import contextlib
import socket
import struct
import time
import traceback
from collections.abc import Coroutine
from ipaddress import IPv4Address
from typing import Any, Final

from sandtrail.model.events import Event, gap
from sandtrail.options.network_policy import Refusal
from sandtrail_runner.network.gateway import messages
from sandtrail_runner.network.gateway.connection import Connection, Rules
from sandtrail_runner.network.gateway.pipes import SocketPipe, has_event, readable
from sandtrail_runner.network.gateway.reporter import Flow, Reporter, refuse
from sandtrail_runner.network.gateway.wiring import IP_PKTINFO, Wiring

MAX_CONNECTIONS: Final = 2048
_MAX_QUESTIONS: Final = 256
_MAX_REFUSED_FLOWS: Final = 10_000  # remembered, so that each is recorded once
_SO_ORIGINAL_DST: Final = 80
_DNS_PORT: Final = 53
_DNS_SECONDS: Final = 30
_ECHO_REQUEST: Final = 8
_CLOSING_SECONDS: Final = 0.5
_DELIVERY_SECONDS: Final = 20  # for what the sandbox sent just before it ended
_SO_MEMINFO: Final = 55


class Server:
    """Owns the gateway's listeners, and runs a task for each connection and DNS question."""

    def __init__(self, rules: Rules, reporter: Reporter) -> None:
        self._rules = rules
        self._reporter = reporter
        self._listeners: list[socket.socket] = []
        self._services: set[asyncio.Task[None]] = set()
        self._work: set[asyncio.Task[None]] = set()
        self._connections: set[Connection] = set()
        self._questions = asyncio.Semaphore(_MAX_QUESTIONS)
        self._refused: set[tuple[str, str, int, int]] = set()
        self._drops: dict[socket.socket, int] = {}
        self.has_failed = asyncio.Event()
        self.spawn(rules.own_addresses.keep_up(), self._services)

    def serve_transparently(self, wiring: Wiring) -> None:
        self._listeners = [wiring.tcp, wiring.dns, *wiring.refused]
        self.spawn(self._accept(wiring.tcp), self._services)
        self.spawn(self._hear_questions(wiring.dns), self._services)
        for copies in wiring.refused:
            self.spawn(self._note_refusals(copies), self._services)

    def serve_as_a_proxy(self, listener: socket.socket) -> None:
        self._listeners = [listener]
        self.spawn(self._accept(listener), self._services)

    def spawn(self, work: Coroutine[Any, Any, None], among: set[asyncio.Task[None]]) -> None:
        """A fault here could lose events, so it ends the gateway, which leaves a gap."""

        def done(task: asyncio.Task[None]) -> None:
            among.discard(task)
            if not task.cancelled() and (error := task.exception()):
                traceback.print_exception(error)
                self.has_failed.set()

        among.add(task := asyncio.create_task(work))
        task.add_done_callback(done)

    async def settle(self) -> None:
        """Wait a moment for the end of each connection that the sandbox has closed."""
        deadline = time.monotonic() + _CLOSING_SECONDS
        await asyncio.sleep(0.001)
        while time.monotonic() < deadline and (
            any(map(has_event, self._listeners))
            or any(connection.sandbox.peer_has_hung_up for connection in self._connections)
        ):
            await asyncio.sleep(0.002)

    async def report_idleness(self) -> None:
        while True:
            moment = time.monotonic()
            await asyncio.sleep(1)
            if not any(map(has_event, self._listeners)):
                self._reporter.say(messages.Idle(moment))
            await self._reporter.keep_pace()

    async def stop(self) -> None:
        deadline, calm = time.monotonic() + _DELIVERY_SECONDS, 0
        while self._connections and calm < 3 and time.monotonic() < deadline:
            calm = 0 if any(c.is_delivering for c in self._connections) else calm + 1
            await asyncio.sleep(0.01)
        await self.settle()
        for tasks in (self._services, self._work):
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _next(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        await self._reporter.keep_pace()
        await readable(listener)

    async def _accept(self, listener: socket.socket) -> None:
        while True:
            await self._next(listener)
            with contextlib.suppress(BlockingIOError):
                for _ in range(64):
                    self._take(*listener.accept())

    def _take(self, accepted: socket.socket, peer: Any) -> None:
        destination, pipe = None, SocketPipe(accepted)
        if accepted.family == socket.AF_UNIX:  # the relay's name is the flow's number
            flow = Flow(self._reporter, -int(peer.rpartition(b"/")[2]))
        else:
            try:
                original = accepted.getsockopt(socket.SOL_IP, _SO_ORIGINAL_DST, 16)
            except OSError:
                original = bytes(8)  # reset and forgotten already, which the policy refuses
            destination = IPv4Address(original[4:8]), int.from_bytes(original[2:4], "big")
            flow = self._reporter.open("tcp", str(destination[0]), destination[1], peer[1])
        has_room = len(self._work) < MAX_CONNECTIONS
        if destination and destination[1] == _DNS_PORT and has_room:
            self.spawn(self._answer_over_tcp(pipe, flow, str(destination[0])), self._work)
            return
        self._connections.add(connection := Connection(self._rules, flow, pipe))
        self.spawn(self._carry(connection, destination, has_room), self._work)

    async def _carry(
        self, connection: Connection, destination: tuple[IPv4Address, int] | None, has_room: bool
    ) -> None:
        try:
            await connection.run(destination, has_room)
        finally:
            self._connections.remove(connection)

    async def _hear_questions(self, listener: socket.socket) -> None:
        while True:
            await self._questions.acquire()
            await self._next(listener)
            try:
                packet, ((_, _, arrival),), _, peer = listener.recvmsg(4096, 64)
            except BlockingIOError:
                self._questions.release()
                continue
            self._count_drops(listener)
            flow = self._reporter.open("udp", socket.inet_ntoa(arrival[8:12]), _DNS_PORT, peer[1])
            self.spawn(self._answer(listener, packet, arrival[8:12], peer, flow), self._work)

    async def _answer(
        self, listener: socket.socket, packet: bytes, asked: bytes, peer: Any, flow: Flow
    ) -> None:
        """Answer a question, as if from whichever server the sandbox asked."""
        event = Event("net.dns", 0, protocol="udp", address=socket.inet_ntoa(asked), port=_DNS_PORT)
        try:
            reply = await self._rules.names.answer(packet, event, flow)
        finally:
            flow.record(event, is_last=True)
            self._questions.release()
        if reply:
            source = (socket.IPPROTO_IP, IP_PKTINFO, struct.pack("i4s4x", 0, asked))
            with contextlib.suppress(OSError):
                listener.sendmsg([reply], [source], 0, peer)

    async def _answer_over_tcp(self, pipe: SocketPipe, flow: Flow, asked: str) -> None:
        reply: bytes | None = b""
        try:
            while reply is not None and not pipe.has_ended:
                end = 2 + int.from_bytes(pipe.waiting[:2], "big")
                if len(pipe.waiting) < end:
                    await asyncio.wait_for(pipe.fill(), _DNS_SECONDS)
                    continue
                packet, pipe.waiting = pipe.waiting[2:end], pipe.waiting[end:]
                event = Event("net.dns", 0, protocol="tcp", address=asked, port=_DNS_PORT)
                try:
                    reply = await self._rules.names.answer(packet, event, flow)
                finally:
                    flow.record(event)
                await self._reporter.keep_pace()
                await pipe.write(len(reply).to_bytes(2, "big") + reply if reply else b"")
        except OSError:
            pass
        finally:
            flow.reporter.say(messages.Happened(flow.number, None, is_last=True))
            pipe.close(abruptly=False)

    async def _note_refusals(self, copies: socket.socket) -> None:
        """Record UDP and ICMP packets. The kernel has already refused them, as nothing listens."""
        while True:
            await self._next(copies)
            with contextlib.suppress(BlockingIOError):
                for _ in range(256):
                    self._note_refusal(copies.recv(128), copies.proto)
            self._count_drops(copies)

    def _count_drops(self, listener: socket.socket) -> None:
        figures = listener.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, 36)
        if lost := (total := struct.unpack("9I", figures)[8]) - self._drops.get(listener, 0):
            self._drops[listener] = total
            reason = "datagrams came faster than the gateway could record them; none got out"
            Flow(self._reporter, 0).record(gap("gateway", reason, ("net.close", "net.dns"), lost))

    def _note_refusal(self, packet: bytes, protocol_number: int) -> None:
        header = packet[(packet[0] & 15) * 4 :].ljust(4, b"\0")
        source_port, port = struct.unpack_from(">HH", header)
        protocol, address = "udp", socket.inet_ntoa(packet[16:20])
        if protocol_number == socket.IPPROTO_ICMP:
            protocol, source_port, port = "icmp", 0, 0
        key = (protocol, address, port, source_port)
        is_news = header[0] == _ECHO_REQUEST if protocol == "icmp" else port != _DNS_PORT
        if not is_news or key in self._refused:
            return
        if len(self._refused) >= _MAX_REFUSED_FLOWS:
            self._refused.clear()
        self._refused.add(key)
        event = Event("net.close", 0, protocol=protocol, address=address, port=port or None)
        event.domain = next(iter(self._rules.names.place_of(IPv4Address(address)).names), None)
        refuse(event, Refusal("only TCP and DNS are carried"))
        self._reporter.open(*key).record(event, is_last=True)
