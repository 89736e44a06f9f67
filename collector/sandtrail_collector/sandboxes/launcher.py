"""Gives a caller a sandbox, from a pool or new, within the limit on their number."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from sandtrail.home.config import Config
from sandtrail.home.layout import Home, connect_to
from sandtrail.model.api import Identity
from sandtrail.model.errors import AccessError, BusyError
from sandtrail.model.records import SELF_REPORTED, SandboxRecord
from sandtrail.options.sandbox import SandboxOptions
from sandtrail.protocol import control
from sandtrail.protocol.client import ask, start_sandbox
from sandtrail.sdk.handle import Handle, LocalHandle
from sandtrail_collector.sandboxes.pools import Pools
from sandtrail_collector.sandboxes.requests import (
    CALLER_LABEL,
    labels_for,
    options_for,
    template_of,
)
from sandtrail_collector.sandboxes.types import Create


class Launcher:
    def __init__(self, home: Home, config: Config, pools: Pools) -> None:
        self._home, self._config, self._pools = home, config, pools
        self._lock = threading.Lock()
        self._starting: dict[bool, set[object]] = {False: set(), True: set()}  # True: reports

    def launch(
        self,
        asked: Create,
        caller: Identity,
        *,
        detached: bool,
        adjust: Callable[[SandboxOptions], None] | None = None,
    ) -> Handle:
        """Start a sandbox, or take a ready one. Unless detached, it ends with the daemon."""
        options = options_for(asked, caller, self._home, self._config)
        if adjust:
            adjust(options)
        plain = Create(
            template=asked.template, labels=asked.labels, idle_timeout=asked.idle_timeout
        )
        claim = control.Claim(labels_for(asked, caller), detached, asked.idle_timeout)
        with self._room(for_a_report=False):
            is_plain = asked == plain and not adjust
            handle = self._pools.claim(template_of(asked), claim) if is_plain else None
            if not handle:
                handle = LocalHandle(
                    self._home, control.Start(options, detached, asked.idle_timeout)
                )
                handle.start()
        if detached:
            handle.disconnect()
        return handle

    def receive(self, request: control.Receive) -> SandboxRecord:
        """Start the recorder of a program that reports on itself."""
        with self._room(for_a_report=True):
            record, link = start_sandbox(self._home, request)
        with link:
            return record

    def reach(self, ref: str, caller: Identity) -> Handle:
        """The caller's own sandbox. Another's may have mounts and keys that are not theirs."""
        sandbox = ask(self._home, ref, control.Describe())
        owner = sandbox.labels.get(CALLER_LABEL)
        if caller.role == "user":  # in system mode
            owner = None if owner else sandbox.user
        if caller.role != "administrator" and owner != caller.name:
            raise AccessError(f"refused: {caller.name} did not create {sandbox.name}")
        return LocalHandle(self._home, sandbox)

    @contextlib.contextmanager
    def _room(self, *, for_a_report: bool) -> Iterator[None]:
        """Reports are counted apart, as a token that may only send records can begin them."""
        most, ticket, starting = self._config.max_sandboxes, object(), self._starting[for_a_report]
        what = "self-reported records are open" if for_a_report else "sandboxes are running"
        with self._lock:
            warm = 0 if for_a_report else self._pools.size
            if self._running(of_reports=for_a_report) - warm + len(starting) >= most:
                raise BusyError(f"{most} {what}, which is max_sandboxes; try again")
            starting.add(ticket)
        try:
            yield
        finally:
            starting.discard(ticket)

    def _running(self, *, of_reports: bool) -> int:
        count, switches = 0, list(self._home.switches.iterdir())
        marks = self._home.live.glob(f"*/{SELF_REPORTED}")
        reports = {file.name for mark in marks for file in mark.parent.glob("*")}  # with their ids
        for switch in (each for each in switches if (each.name in reports) == of_reports):
            with contextlib.suppress(ConnectionError, FileNotFoundError):  # its recorder is gone
                with contextlib.suppress(BlockingIOError, TimeoutError):
                    connect_to(switch, 0.1).close()
                count += 1
        return count
