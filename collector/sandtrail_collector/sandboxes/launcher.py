"""Gives a caller a sandbox, from a pool or new, within the limit on their number."""

import contextlib
import threading
from collections.abc import Iterator

from sandtrail import AsyncSandbox, Sandbox
from sandtrail.home.config import Config
from sandtrail.home.layout import Home, connect_to
from sandtrail.model.api import Identity
from sandtrail.model.errors import AccessError, BusyError
from sandtrail.protocol import control
from sandtrail_collector.sandboxes.pools import Pools
from sandtrail_collector.sandboxes.requests import CALLER_LABEL, labels_for, options_for
from sandtrail_collector.sandboxes.types import Create


class Launcher:
    def __init__(self, home: Home, config: Config, pools: Pools) -> None:
        self._home, self._config, self._pools = home, config, pools
        self._lock = threading.Lock()
        self._starting: set[object] = set()

    def launch(self, asked: Create, caller: Identity, *, detached: bool) -> Sandbox:
        """Unless detached, it ends with the daemon."""
        options = options_for(asked, caller, self._home, self._config)
        plain = Create(asked.template, labels=asked.labels, idle_timeout=asked.idle_timeout)
        claim = control.Claim(labels_for(asked, caller), detached, asked.idle_timeout)
        with self._room():
            sandbox = self._pools.claim(asked.template, claim) if asked == plain else None
            if not sandbox:
                start = control.Start(options, detached, asked.idle_timeout)
                (sandbox := Sandbox._of(self._home, start))._started()
        if detached:
            sandbox._let_go()
        return sandbox

    def reach(self, ref: str, caller: Identity) -> AsyncSandbox:
        """Another's sandbox may have mounts and keys that this caller could not ask for."""
        sandbox = AsyncSandbox.connect(ref, home=self._home.path)
        owner = sandbox._started().labels.get(CALLER_LABEL)
        if caller.role != "administrator" and owner != caller.name:
            raise AccessError(f"refused: {caller.name} did not create {sandbox.name}")
        return sandbox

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
