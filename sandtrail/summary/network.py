"""Folds network events into connections, requests, statements and refusals."""

from collections.abc import Iterable
from operator import attrgetter

from sandtrail.model.account import Connection, Effects, HttpRequest, Refusal, Statements
from sandtrail.model.events import Event
from sandtrail.summary import noise

_cause_of = attrgetter(*noise.REFUSAL_FIELDS)
_statement_key = attrgetter(
    "port", "dialect", "database", "operation", "target", "stake", "error", "reason"
)


def endpoint(address: str | None, port: int | None) -> str:
    if port is None:
        return address or "an unknown address"
    return f"[{address}]:{port}" if ":" in (address or "") else f"{address}:{port}"


def database_name(alike: Statements) -> str:
    return "/".join(filter(None, [endpoint(alike.host, alike.port), alike.database]))


class OpenConnections:
    """Holds back each connect that leads to the gateway, until the gateway says how it went."""

    def __init__(self) -> None:
        self._open: dict[tuple[str | None, int | None], Event] = {}
        # The gateway can be done before the connect has returned.
        self._closed_early: set[tuple[str | None, int | None]] = set()

    def note_end(self, event: Event) -> None:
        key = (event.sandbox_id, event.connection)
        if noise.ENDS_A_CONNECTION.holds(event) and not self._open.pop(key, None):
            self._closed_early.add(key)

    def withholds(self, event: Event) -> bool:
        self.note_end(event)
        key = (event.sandbox_id, event.connection)
        if noise.AWAITS_ITS_END.holds(event) and key not in self._closed_early:
            self._open[key] = event
        return noise.TO_THE_GATEWAY.holds(event)

    def left(self) -> Iterable[Event]:
        return self._open.values()


class NetworkUse:
    """Fills in the network's part of `Effects`, with one entry for what was repeated."""

    def __init__(self, effects: Effects) -> None:
        self._effects = effects
        self.open = OpenConnections()
        self._connections: dict[tuple[object, ...], Connection] = {}
        self._requests: dict[tuple[object, ...], HttpRequest] = {}
        self._statements: dict[tuple[object, ...], Statements] = {}
        self._refusals: dict[tuple[object, ...], Refusal] = {}
        self._refused_requests: set[tuple[object, ...]] = set()
        self._looked_up: dict[str, None] = {}

    def add(self, event: Event) -> None:
        action = event.kind.removeprefix("net.")
        if action == "sql":  # its error is the server's, and its connection has its own events
            self._statement(event)
            return
        if self.open.withholds(event) or noise.OWN_TRAFFIC.holds(event):
            return
        if noise.EPHEMERAL_BIND.holds(event):
            self._effects.ephemeral_binds += 1
        elif noise.MISSING_DAEMON.holds(event):
            self._effects.failed_lookups += 1
        elif noise.FAILED.holds(event):
            self._refuse(event, action)
        elif action == "dns":
            self._looked_up[event.domain or ""] = None
        elif action == "http":
            self._request(event)
        else:
            self._connect(event, "connect" if action == "close" else action)

    def finish(self) -> None:
        effects = self._effects
        for event in self.open.left():
            self._connect(event, "connect")
        effects.connections = list(self._connections.values())
        effects.requests = list(self._requests.values())
        effects.statements = list(self._statements.values())
        effects.refused += self._refusals.values()
        effects.refused += [_as_a_refusal(s) for s in effects.statements if s.verdict == "blocked"]
        named = {connection.domain for connection in effects.connections}
        named |= {refusal.subject.partition(":")[0] for refusal in self._refusals.values()}
        effects.looked_up = [name for name in self._looked_up if name not in named]

    def _connect(self, event: Event, action: str) -> None:
        # A peer's port is a random one, and would give each connection a line of its own.
        port = None if action == "accept" else event.port
        # A name that only the client stated must not hide the address.
        domain = None if event.via and event.via == event.domain else event.domain
        first = Connection(
            action=action, protocol=event.protocol, address=event.address, port=port, count=0,
            confirmed=False, domain=domain,
        )  # fmt: skip
        key = (action, event.protocol, domain or event.address, port)
        connection = self._connections.setdefault(key, first)
        connection.count += 1
        connection.confirmed |= not noise.UNCONFIRMED.holds(event)
        if event.bytes_sent is not None and event.bytes_received is not None:
            connection.bytes_sent = (connection.bytes_sent or 0) + event.bytes_sent
            connection.bytes_received = (connection.bytes_received or 0) + event.bytes_received

    def _request(self, event: Event) -> None:
        method, url = event.method or "", event.url or ""
        first = HttpRequest(method=method, url=url, status=event.status, count=0)
        request = self._requests.setdefault((method, url, event.status), first)
        request.count += 1
        request.secrets += [mark for mark in event.secrets if mark not in request.secrets]

    def _statement(self, event: Event) -> None:
        host = event.address if event.via == event.domain else event.domain or event.address
        verdict = event.verdict if event.verdict in ("blocked", "approved") else None
        key = (host, verdict, *_statement_key(event))
        if not (alike := self._statements.get(key)):
            alike = self._statements[key] = Statements(
                dialect=event.dialect or "", host=host, port=event.port, database=event.database,
                operation=event.operation or "", table=event.target, example=event.statement,
                count=0, stake=event.stake, verdict=verdict, error=event.error, reason=event.reason,
            )  # fmt: skip
        alike.count += 1

    def _refuse(self, event: Event, action: str) -> None:
        subject = endpoint(event.domain or event.address, event.port)
        if action == "close" and _cause_of(event) in self._refused_requests:
            return  # it ends with its request, and is no second refusal
        if action == "dns":
            action, subject = "look up", event.domain or "an unreadable name"
        elif noise.FAILED_REQUEST.holds(event):
            self._refused_requests.add(_cause_of(event))
            action, subject = event.method or "", event.url or ""
        elif action == "close":
            action = "connect" if event.protocol == "tcp" else f"{event.protocol} to"
            if event.via:
                subject = f"{endpoint(event.address, event.port)} as {event.via}"
        first = Refusal(
            action=action, subject=subject, error=event.error or "", count=0, reason=event.reason,
            allow=event.allow, by_rule=event.verdict == "blocked",
        )  # fmt: skip
        refusal = self._refusals.setdefault((action, subject, event.error, first.by_rule), first)
        refusal.count += not (refusal.count and noise.REPEATED_LOOKUP.holds(event))


def _as_a_refusal(alike: Statements) -> Refusal:
    action = "unread statements" if alike.operation == "unread" else alike.summary
    return Refusal(
        action=action, subject=f"on {database_name(alike)}", error=alike.error or "",
        count=alike.count, reason=alike.reason, by_rule=True,
    )  # fmt: skip
