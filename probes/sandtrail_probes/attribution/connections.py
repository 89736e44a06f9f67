"""Tells which process made each connection that the gateway sees.

eBPF gives the source port, which settles it. gVisor does not, so there the nth connection to a
destination is the nth attempt's. Attempts that overlapped could have arrived either way round:
each of their connections gets only what all of them have in common.
"""

import time
from collections import OrderedDict, deque
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

from sandtrail.model.events import PROXY_PORT, VIA_GATEWAY, Event
from sandtrail.options.network_policy import as_address
from sandtrail_probes.state.processes import Process

_MAX_REMEMBERED: Final = 50_000
_STALE_SECONDS: Final = 1.0
_SAME_FLOW_SECONDS: Final = 5.0


class Destination(NamedTuple):
    protocol: str | None
    address: str | None
    port: int | None


class Origin(NamedTuple):
    event: Event  # only the fields of its process and cause are set
    connection: int | None = None


@dataclass(eq=False)
class _Attempts:
    candidates: list[Event] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)  # of those whose connection is still to come
    in_flight: int = 0
    last_seen: float = 0


class ConnectionAttribution:
    """Remembers the sandbox's connects and sends until the gateway claims each as a flow."""

    def __init__(self, *, by_proxy: bool, arrive_in_order: bool) -> None:
        self.sends_in_flight: set[int] = set()  # by thread; where they go is not known yet
        self._by_proxy = by_proxy
        self._arrive_in_order = arrive_in_order
        self.count = 0  # of the connections numbered so far
        self._names: OrderedDict[str, tuple[str, str | None]] = OrderedDict()
        self._by_port: OrderedDict[tuple[Destination, int], tuple[Origin, float]] = OrderedDict()
        self._queues: dict[Destination, deque[_Attempts]] = {}
        self._begun: dict[int, tuple[_Attempts, int]] = {}  # by thread
        self._senders: dict[Destination, dict[Process, _Attempts]] = {}
        self._in_progress: OrderedDict[object, bool] = OrderedDict()
        self._has_ports = False

    def learn(self, address: str, name: str, stands_for: str | None) -> None:
        self._names[address] = name, stands_for
        _keep_recent(self._names, address)

    def begin(self, thread: int, process: Process, destination: Destination) -> None:
        """Note a connect that its source reports before it is made."""
        if not self.leads_to_the_gateway(destination):
            return
        queue = self._queues.setdefault(destination, deque())
        is_ordered = self._arrive_in_order and destination.protocol == "tcp"
        if not queue or not (queue[-1].in_flight or (not is_ordered and queue[-1].numbers)):
            queue.append(_Attempts())
        attempts = queue[-1]
        self.count += 1
        attempts.candidates = _bounded([*attempts.candidates, process.event("", 0)])
        attempts.numbers.append(self.count)
        attempts.in_flight += 1
        self._begun[thread] = attempts, self.count

    def end(self, thread: int, event: Event | None) -> None:
        if thread not in self._begun:
            return
        attempts, number = self._begun.pop(thread)
        attempts.in_flight -= 1
        attempts.last_seen = time.monotonic()
        if event and not event.error:
            self._mark(event, number)
        elif attempts.numbers:
            attempts.numbers.remove(number if number in attempts.numbers else attempts.numbers[-1])

    def is_repeated(self, event: Event, source_port: int) -> bool:
        """Whether a finished connect only asks how the socket's first one went."""
        destination = Destination(event.protocol, event.address, event.port)
        key = (event.process, destination, source_port)
        if event.operation == "in progress" and self.leads_to_the_gateway(destination):
            self._in_progress[key] = True
            _keep_recent(self._in_progress, key)
            return False
        return self._in_progress.pop(key, False)

    def note(self, event: Event, process: Process, source_port: int | None) -> None:
        """Note a connect or send that its source reports only when it is done."""
        destination = Destination(event.protocol, event.address, event.port)
        if event.error or not self.leads_to_the_gateway(destination):
            return
        self.count += 1
        self._mark(event, self.count)
        if source_port is not None:
            self._has_ports, key = True, (destination, source_port)
            self._by_port[key] = Origin(process.event("", 0), self.count), time.monotonic()
            _keep_recent(self._by_port, key)

    def note_new_sender(self, destination: Destination, process: Process) -> None:
        """Note a socket's first datagram to a destination: a new flow for the gateway."""
        if self.leads_to_the_gateway(destination):
            attempts = self._senders.setdefault(destination, {}).setdefault(process, _Attempts())
            attempts.candidates, attempts.last_seen = [process.event("", 0)], time.monotonic()
            attempts.in_flight += 1

    def claim(self, destination: Destination, source_port: int) -> Origin | None:
        """Who opened a flow that the gateway sees. None until a fitting attempt is known."""
        key, is_tcp = (destination, source_port), destination.protocol == "tcp"
        known, since = (self._by_port.pop if is_tcp else self._by_port.get)(key, (None, 0.0))
        if self._has_ports or (known and time.monotonic() - since < _SAME_FLOW_SECONDS):
            return known
        if self.sends_in_flight and not is_tcp:
            return None
        senders = [sent for sent in self._senders.get(destination, {}).values() if sent.in_flight]
        candidates = [sent.candidates[0] for sent in senders] + ([known.event] if known else [])
        queue, number = self._queues.get(destination, deque()), None
        while queue and not (queue[0].numbers or queue[0].in_flight):
            queue.popleft()
        if attempts := next((attempts for attempts in queue if attempts.numbers), None):
            number = attempts.numbers.pop(0)
            candidates += attempts.candidates
        if not candidates:
            return None
        if len(candidates) == len(senders) == 1:
            senders[0].in_flight -= 1
        origin = Origin(_in_common(candidates), number)
        if not is_tcp:  # one socket may send many datagrams
            self._by_port[key] = origin, time.monotonic()
            _keep_recent(self._by_port, key)
        return origin

    def forget_before(self, moment: float) -> None:
        """Drop stale attempts. The gateway has reported every flow up to `moment`."""
        for destination, queue in list(self._queues.items()):
            while queue and not queue[0].in_flight and queue[0].last_seen < moment - _STALE_SECONDS:
                queue.popleft()
            if not queue:
                del self._queues[destination]
        for destination, senders in list(self._senders.items()):
            for process, sent in list(senders.items()):
                if sent.last_seen < moment - _STALE_SECONDS:
                    del senders[process]
            if not senders:
                del self._senders[destination]

    def leads_to_the_gateway(self, destination: Destination) -> bool:
        if self._by_proxy:
            return destination == ("tcp", "127.0.0.1", PROXY_PORT)
        address = as_address(destination.address or "")
        return address is not None and not (address.is_loopback or address.is_unspecified)

    def _mark(self, event: Event, number: int) -> None:
        event.operation, event.connection = VIA_GATEWAY, number
        if named := self._names.get(event.address or ""):
            event.domain, event.address = named[0], named[1] or event.address


def _keep_recent(table: OrderedDict[Any, Any], key: object) -> None:
    table.move_to_end(key)
    if len(table) > _MAX_REMEMBERED:
        table.popitem(last=False)


def _bounded(candidates: list[Event]) -> list[Event]:
    """Fold many candidates into what they share, so that a flood takes no memory."""
    return candidates if len(candidates) < 8 else [_in_common(candidates)]


def _in_common(candidates: list[Event]) -> Event:
    first, common = candidates[0], Event("", 0)
    for names in (
        ("process", "pid", "ppid", "uid", "exe"),
        ("call",),
        ("trace_id",),
        ("trace_id", "span_id", "attribution"),
    ):
        if all(getattr(s, name) == getattr(first, name) for s in candidates for name in names):
            for name in names:
                setattr(common, name, getattr(first, name))
    return common
