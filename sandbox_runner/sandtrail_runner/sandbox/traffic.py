"""Joins what the gateway reports to the processes that caused it, and puts it on record."""

import itertools
import time
from collections import deque
from collections.abc import Callable
from typing import Final

import msgspec

from sandtrail.model.events import GATEWAY_KINDS, PROXY_PORT, UNREAD, Event
from sandtrail.protocol.frames import Frame
from sandtrail_probes.attribution.connections import ConnectionAttribution, Destination, Origin
from sandtrail_runner.host.loop import Channel
from sandtrail_runner.network.access import Access
from sandtrail_runner.network.gateway import messages
from sandtrail_runner.network.proxy_streams import ProxyStreams
from sandtrail_runner.recording.gate import Gate, Verdict
from sandtrail_runner.sandbox.leaks import note_leaks, note_secrets, redact_destination, stored_name
from sandtrail_runner.sandbox.model_spans import ModelSpans
from sandtrail_runner.sandbox.parts import Parts

_RETRY_SECONDS: Final = 0.002
_STOP_SECONDS: Final = 30
_WHO: Final = (
    "process", "pid", "ppid", "uid", "exe", "call", "trace_id", "span_id", "attribution",
)  # fmt: skip


class Traffic:
    """Takes the gateway's messages in order, then attributes and redacts their events."""

    def __init__(self, parts: Parts, access: Access, gate: Gate) -> None:
        self._gate, gate.approvals.on_answer = gate, self._judge_again
        self._held: dict[int, messages.Asked] = {}  # for a person, by their numbers
        self._read_flows: set[int] = set()  # whose requests or statements are on record
        launch, self._backend, init, _, self._redactor = parts
        self._launch, self._responds = launch, launch.options.rules.responds
        self._connects = launch.processes.connections = ConnectionAttribution(
            by_proxy=not access.namespace, arrive_in_order=self._backend.connects_in_order
        )
        self._spans = ModelSpans(parts)
        socket_path = launch.folder / messages.PROXY_SOCKET
        self.proxy_streams = ProxyStreams(launch.loop, init, socket_path, self._proxy_opened)
        self._origins: dict[int, Origin] = {}
        self._inbox: deque[tuple[messages.Message, float]] = deque()
        self._is_waiting = self._has_stopped = False
        self._pings: dict[int, Callable[[], None]] = {}
        self._ping_numbers = itertools.count()
        self._settled_at = 0
        self._pieces: list[bytes] = []  # of a message that takes several frames
        self._gateway = Channel(launch.loop, access.connection)
        self._gateway.on_frame = self._from_gateway
        self._gateway.on_close = self._gateway_ended

    def settle(self, done: Callable[[], None]) -> None:
        """Call `done` when the connections that have closed are on record."""
        is_quiet = self._settled_at == self._connects.count and not (self._origins or self._inbox)
        if is_quiet or self._gateway.closed:
            done()
            return
        number, count = next(self._ping_numbers), self._connects.count

        def answered() -> None:
            self._settled_at = count
            done()

        self._pings[number] = answered
        self._gateway.send(messages.frame_of(messages.Ping(number)))

    def finish(self) -> None:
        self.proxy_streams.close()
        self._gateway.send(messages.frame_of(messages.Stop()))
        timer = self._launch.loop.after(_STOP_SECONDS, self._gateway.close)
        while self._inbox or not self._gateway.closed:
            self._launch.loop.turn()
        timer.cancel()
        self._spans.finish()

    def _proxy_opened(self, flow: int, source_port: int) -> None:
        self._queue(messages.Opened(flow, "tcp", "127.0.0.1", PROXY_PORT, source_port))

    def _from_gateway(self, frame: Frame) -> None:
        self._pieces.append(frame.payload)
        if frame.type == messages.CONTINUED:
            return
        message = messages.message_in(frame._replace(payload=b"".join(self._pieces)))
        self._pieces.clear()
        if isinstance(message, messages.Stop):
            self._has_stopped = True
            self._gateway.close()
        else:
            self._queue(message)

    def _gateway_ended(self) -> None:
        if not self._has_stopped:
            reason = "the gateway died, and with it the sandbox's network"
            self._launch.processes.gap("gateway", reason, GATEWAY_KINDS)
        for number in list(self._pings):
            self._queue(messages.Ping(number, is_reply=True))

    def _queue(self, message: messages.Message) -> None:
        self._inbox.append((message, time.monotonic()))
        if not self._is_waiting:
            self._work()

    def _work(self) -> None:
        """Take messages in order. A flow that is reported before its syscall waits for that."""
        self._is_waiting = True
        while self._inbox:
            message, arrived = self._inbox[0]
            if isinstance(message, messages.Opened) and not self._identify(message, arrived):
                self._launch.loop.after(_RETRY_SECONDS, self._work)
                return
            self._inbox.popleft()
            self._take(message)
        self._is_waiting = False

    def _identify(self, opened: messages.Opened, arrived: float) -> bool:
        self._backend.catch_up()
        destination = Destination(opened.protocol, opened.address, opened.port)
        origin = self._connects.claim(destination, opened.source_port)
        is_overdue = time.monotonic() - arrived > self._backend.report_seconds
        if origin or is_overdue or not self._launch.options.recorded:
            self._origins[opened.flow] = origin or Origin(Event("", 0))
        return opened.flow in self._origins

    def _take(self, message: messages.Message) -> None:
        if isinstance(message, messages.Happened):
            origin = self._origins.get(message.flow) or Origin(Event("", 0))
            if message.event and self._launch.options.recorded:
                self._record(message.event, origin, message)
            if message.is_last:
                del self._origins[message.flow]
                self._read_flows.discard(message.flow)
                self._held = {n: a for n, a in self._held.items() if a.flow != message.flow}
        elif isinstance(message, messages.Asked):
            self._catch_up()
            note_leaks(self._redactor, message.event, message.headers, message.data)
            message.data = b""
            self._judge(message)
        elif isinstance(message, messages.Answered):
            for shown, real in message.addresses.items():
                self._connects.learn(shown, stored_name(self._redactor, message.name), real)
        elif isinstance(message, messages.Spanned) and self._launch.options.recorded:
            self._catch_up()
            self._spans.add(message.span, self._origins[message.flow].event)
        elif isinstance(message, messages.Unread) and self._launch.options.recorded:
            self._spans.note_unread(message.reason, hides_results=message.hides_results)
        elif isinstance(message, messages.Idle):
            self._connects.forget_before(message.moment)
        elif isinstance(message, messages.Ping) and not message.is_reply:
            self._gateway.send(messages.frame_of(messages.Ping(message.number, is_reply=True)))
        elif isinstance(message, messages.Ping) and message.number in self._pings:
            self._pings.pop(message.number)()

    def _catch_up(self) -> None:
        """Then the secrets that the sandbox has read so far are known."""
        self._backend.catch_up()
        self._launch.processes.flush()

    def _judge(self, asked: messages.Asked) -> None:
        event, verdict = msgspec.structs.replace(asked.event), Verdict()
        # Bytes of no known protocol are an act of their own only if they hold a secret.
        is_an_act = event.leaks or (self._responds and event.kind != "net.send")
        if is_an_act and self._launch.options.recorded:
            origin = self._origins.get(asked.flow) or Origin(Event("", 0))
            self._describe(event, origin)
            event.operation = UNREAD if event.kind == "net.close" else event.operation
            if not (answer := self._gate.judge(event, asked.number, asked.approved)):
                self._held[asked.number] = asked
                return
            verdict = answer
        was_held = self._held.pop(asked.number, None) is not None
        found = asked.event.secrets, asked.event.leaks
        judged = messages.Judged(asked.number, verdict.refusal, *found, verdict.approved, was_held)
        self._gateway.send(messages.frame_of(judged))

    def _judge_again(self) -> None:
        for asked in list(self._held.values()):
            self._judge(asked)

    def _record(self, event: Event, origin: Origin, message: messages.Happened) -> None:
        redactor = self._redactor
        if event.verdict in ("refused", "deferred"):  # the rules have not seen it
            self._catch_up()
            lines = (line.encode("latin-1").partition(b": ") for line in message.head.split("\n"))
            note_leaks(redactor, event, [(name, value) for name, _, value in lines], b"")
        if event.kind in ("net.http", "net.sql") and event.operation != UNREAD:
            self._read_flows.add(message.flow)
        is_carried = event.verdict == "blocked" or (event.bytes_sent and not event.error)
        if event.kind == "net.close" and is_carried and message.flow not in self._read_flows:
            event.operation = UNREAD
            note_leaks(redactor, event, [], b"")  # a name that TLS states has left too
        self._describe(event, origin)
        if event.reason == messages.CUT:
            self._launch.note(f"a connection to {event.domain or event.address} was {event.reason}")
        if event.url:
            note_secrets(redactor, event, message.head, message.body)
        self._launch.processes.events.append(event)

    def _describe(self, event: Event, origin: Origin) -> None:
        """Say whose it is, and redact what the writer would not know how to."""
        who = origin.event
        process = self._launch.processes.by_pid.get(who.pid or 0)
        if event.kind in ("net.http", "net.sql") and process and process.id == who.process:
            # A kernel keeps its connections from one cell to the next.
            who = process.event("", 0) if process.cause.attribution == "window" else who
        for name in _WHO:
            setattr(event, name, getattr(who, name))
        event.connection = origin.connection
        redact_destination(self._redactor, event)
