"""Gives a caller a sandbox, from a pool or new, within the limit on their number."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from sandtrail.home.config import Config
from sandtrail.home.layout import Home, connect_to
from sandtrail.model.api import Identity
from sandtrail.model.errors import AccessError, BusyError
from sandtrail.model.records import SandboxRecord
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
        self._starting: set[object] = set()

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
        with self._room():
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
        """Start the recorder of a program that reports on itself. It counts as a sandbox."""
        with self._room():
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
    def _room(self) -> Iterator[None]:
        most, ticket = self._config.max_sandboxes, object()
        with self._lock:
            if self._running() - self._pools.size + len(self._starting) >= most:
                raise BusyError(f"{most} sandboxes are running, which is max_sandboxes; try again")
            self._starting.add(ticket)
        try:
            yield
        finally:
            self._starting.discard(ticket)

    def _running(self) -> int:
        count = 0
        for switch in self._home.switches.iterdir():
            with contextlib.suppress(ConnectionError, FileNotFoundError):  # its recorder is gone
                with contextlib.suppress(BlockingIOError, TimeoutError):
                    connect_to(switch, 0.1).close()
                count += 1
        return count
