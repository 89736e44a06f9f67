"""Takes hosts' deliveries, passes orders on to them, and notices their silence."""

import contextlib
import hashlib
import logging
import os
import queue
import sqlite3
import threading
import time
from collections import defaultdict
from typing import Any, Final

import msgspec

from sandtrail import Finding, SandboxRecord
from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail.model.api import HostRecord
from sandtrail.model.errors import AccessError, SandtrailError, UnreachableError, describe
from sandtrail.model.events import plain_time
from sandtrail.record.journal import Kind
from sandtrail.record.seals import Seal, Signer
from sandtrail.rules.engine import finding_id
from sandtrail_collector.hub import messages
from sandtrail_collector.hub.approvals import HostApprovals
from sandtrail_collector.hub.messages import Delivery, Order, Outcome, Receipt
from sandtrail_collector.hub.registry import HostState, Registry
from sandtrail_collector.hub.storage import JournalStorage, RefusedError
from sandtrail_collector.ingest.span_inbox import SpanInbox
from sandtrail_collector.store.tokens import Tokens

_PICK_UP_SECONDS: Final = 10
_EXECUTE_SECONDS: Final = 120
_MAX_FINDINGS_A_HOST: Final = 100  # of refusals, until the hub restarts

log = logging.getLogger(__name__)


class Hub:
    """Checks who delivers, stores their journals, and queues orders. Every daemon has one."""

    def __init__(self, home: Home, config: Config, inbox: SpanInbox, tokens: Tokens) -> None:
        self.refusals = 0
        self.approvals = HostApprovals(self.host_of)
        self._home, self._inbox, self._tokens = home, inbox, tokens
        self._registry = Registry(home.fleet)
        self._storage = JournalStorage(home, self._registry, inbox)
        self._silence_ns = int(config.silence_seconds * 1e9)
        self._key, self._started_ns = Signer(home).public_key, time.time_ns()
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._orders: dict[str, list[Order]] = defaultdict(list)
        self._outcomes: dict[tuple[str, str], queue.SimpleQueue[Outcome]] = {}
        self._raised: dict[str, set[str]] = defaultdict(set)
        self._closing = threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="silence")
        self._watcher.start()

    def close(self) -> None:
        self._closing.set()
        self._watcher.join()

    def hosts(self) -> list[HostRecord]:
        if not self._home.fleet.exists():
            return []
        tokens = {token.name.lower() for token in self._tokens.listed()}
        hosts = [known.host for known in self._registry.hosts()]
        for host in hosts:
            host.sandboxes = self._registry.sandboxes_of(host.name)
            if host.name.lower() not in tokens:
                host.state = "revoked"
            elif time.time_ns() - host.last_seen_ns > self._silence_ns:
                host.state = "silent"
        return hosts

    def receive(self, name: str, body: bytes, seal: str) -> Receipt:
        """`name` is the token's, which is the only host that it may speak for."""
        delivery, key = _verified(body, seal)
        try:
            with self._locks[name.lower()]:
                return self._accept(name, delivery, key)
        except (OSError, sqlite3.Error) as error:
            raise UnreachableError(f"the hub cannot store that ({describe(error)})") from error

    def _accept(self, name: str, delivery: Delivery, key: str) -> Receipt:
        created_ns = next((t.created_ns for t in self._tokens.listed() if t.name == name), 0)
        before = self._registry.host(name)
        reason = None
        if delivery.host.lower() != name.lower():
            reason = f"the token of {name} was used by the host {delivery.host!r}; "
            reason += "name a token as its host, or set host_name there"
        elif before and before.token_created_ns == created_ns and before.host.key != key:
            reason = f"the token of {name} was used with another key than that host's; "
            reason += "if the host was set up anew, give it a new token"
        if reason:
            self._refuse(name, reason)
            raise AccessError(f"refused: {reason}")
        host = HostRecord(
            name=name, version=delivery.version, key=key, last_seen_ns=time.time_ns(),
            lag_seconds=delivery.lag_seconds, waiting_bytes=delivery.waiting_bytes,
            refusal=before.host.refusal if before and delivery.waiting_bytes else None,
        )  # fmt: skip
        receipt = Receipt(self._key)
        for part in delivery.parts:
            try:
                progress = self._storage.append(part, name, key)
                receipt.offsets[part.id] = progress.offset
                receipt.closed += [part.id] * progress.is_closed
            except RefusedError as error:
                host.refusal = f"the journal {part.id} of {name}: {error}"
                receipt.refusals[part.id] = host.refusal
                self._refuse(name, host.refusal)
        self._registry.set_host(HostState(host, created_ns))
        receipt.closed_in_all = self._registry.closed_by(key)
        self.approvals.take(name, delivery.held)
        for outcome in delivery.outcomes:
            if waiting := self._outcomes.get((name.lower(), outcome.order)):
                waiting.put(outcome)
        with contextlib.suppress(IndexError):
            while True:
                receipt.orders.append(self._orders[name.lower()].pop(0))
        return receipt

    def host_of(self, sandbox_id: str) -> str | None:
        progress = self._registry.progress(sandbox_id) if self._home.fleet.exists() else None
        return progress.host if progress else None

    def order(self, host: str, sandbox_id: str, verb: Any) -> SandboxRecord:
        outcome = self.pass_on(host, Order(os.urandom(8).hex(), sandbox_id, verb))
        if not outcome.sandbox or outcome.sandbox.id != sandbox_id:
            raise SandtrailError(f"{host} says: {outcome.failure}")
        return outcome.sandbox

    def pass_on(self, host: str, order: Order) -> Outcome:
        self._outcomes[host.lower(), order.id] = answers = queue.SimpleQueue[Outcome]()
        self._orders[host.lower()].append(order)
        try:
            return self._await(host, order, answers)
        finally:
            del self._outcomes[host.lower(), order.id]

    def _await(self, host: str, order: Order, answers: "queue.SimpleQueue[Outcome]") -> Outcome:
        with contextlib.suppress(queue.Empty):
            return answers.get(timeout=_PICK_UP_SECONDS)
        with contextlib.suppress(ValueError):  # it has been picked up
            self._orders[host.lower()].remove(order)
            raise SandtrailError(
                f"{host} is not reporting, so nothing was done; see `sandtrail hosts`"
            )
        with contextlib.suppress(queue.Empty):
            return answers.get(timeout=_EXECUTE_SECONDS)
        raise SandtrailError(
            f"{host} took the order and has not said how it went; look at its state"
        )

    def _refuse(self, host: str, reason: str) -> None:
        self.refusals += 1
        raised = self._raised[host.lower()]
        if reason not in raised and len(raised) < _MAX_FINDINGS_A_HOST:
            raised.add(reason)
            self._raise_finding("delivery-refused", host, f"refused: {reason}")

    def _raise_finding(self, rule: str, host: str, message: str) -> None:
        finding = Finding(
            id=finding_id(host, rule, message), rule=rule, severity="high", message=message,
            time_ns=time.time_ns(), sandbox=host, sandbox_id="", host=host,
        )  # fmt: skip
        self._inbox.keep(Kind.FINDINGS, [finding])

    def _watch(self) -> None:
        while not self._closing.wait(1):
            try:
                # After a restart, give the hosts time to report.
                if time.time_ns() - self._started_ns > self._silence_ns:
                    for host in self.hosts():
                        if host.state == "silent":
                            self._report_silence(host)
            except (SandtrailError, OSError, sqlite3.Error) as error:
                log.warning("cannot look for silent hosts: %s", error)

    def _report_silence(self, host: HostRecord) -> None:
        with self._locks[host.name.lower()]:
            known = self._registry.host(host.name)
            is_still_silent = known and known.host.last_seen_ns == host.last_seen_ns
            if known and is_still_silent and not known.silence_is_noted:
                since = plain_time(host.last_seen_ns)
                message = f"the host {host.name} has been silent since {since} UTC"
                self._raise_finding("host-silent", host.name, message)
                known.silence_is_noted = True
                self._registry.set_host(known)


def _verified(body: bytes, seal_text: str) -> tuple[Delivery, str]:
    try:
        seal = msgspec.json.decode(seal_text, type=Seal)
        if not seal.is_genuine(messages.PURPOSE, hashlib.sha256(body).digest()):
            raise SandtrailError("the delivery's signature is wrong")
        delivery = msgspec.msgpack.decode(body, type=Delivery)
    except (ValueError, RecursionError) as error:
        raise SandtrailError(f"the delivery is malformed ({error}); upgrade the hub") from error
    if delivery.format != messages.VERSION:
        raise SandtrailError(f"the delivery has format {delivery.format}; upgrade the hub")
    return delivery, seal.key
