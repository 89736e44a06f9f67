"""Keeps each template's sandboxes ready and paused. Each is handed out once."""

import contextlib
import logging
import threading
from collections import defaultdict, deque
from typing import Final, NamedTuple

from sandtrail import Sandbox
from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail.options.sandbox import SandboxOptions
from sandtrail.options.templates import load_template, template_files
from sandtrail.protocol import control
from sandtrail.sdk.handle import Handle, LocalHandle
from sandtrail_collector.sandboxes.requests import POOL_LABEL, template_options

_CHECK_SECONDS: Final = 1.0
_RETRY_SECONDS: Final = 30.0
_QUIET_SECONDS: Final = 0.3  # after a claim, so that the refill does not slow its first command

log = logging.getLogger(__name__)


class _Ready(NamedTuple):
    sandbox: Handle
    options: SandboxOptions  # so that one from before a change of template or policy is not used


class Pools:
    """A thread that fills the pools, and the way to take a sandbox out of one."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._ready: dict[str, deque[_Ready]] = defaultdict(deque)
        self._lock = threading.Lock()
        self._closing, self._wanted = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._keep_full, name="pools")
        self._warming = 0

    def start(self) -> None:
        self._thread.start()

    @property
    def size(self) -> int:
        return self._warming + sum(map(len, list(self._ready.values())))

    def claim(self, template: str, claim: control.Claim) -> Handle | None:
        wanted = template_options(template, self._home)
        while ready := self._take(template.lower()):
            self._wanted.set()
            with contextlib.suppress(SandtrailError):  # someone stopped it
                if ready.options == wanted:
                    ready.sandbox.request(claim)
                    return ready.sandbox
            ready.sandbox.stop()
        return None

    def close(self) -> None:
        self._closing.set()
        self._wanted.set()
        if self._thread.is_alive():
            self._thread.join()
        for name in list(self._ready):
            while ready := self._take(name):
                ready.sandbox.stop()

    def _take(self, name: str) -> _Ready | None:
        with self._lock:
            return self._ready[name].popleft() if self._ready.get(name) else None

    def _keep_full(self) -> None:
        while not self._closing.is_set():
            pause = _CHECK_SECONDS
            for name in {*template_files(self._home), *list(self._ready)}:
                try:
                    pause = 0 if self._tend(name) else pause
                except (SandtrailError, OSError) as error:
                    log.warning("the pool of the template %s cannot be filled: %s", name, error)
                    pause = pause and _RETRY_SECONDS
            if self._wanted.wait(pause):
                self._wanted.clear()
                self._closing.wait(_QUIET_SECONDS)

    def _tend(self, name: str) -> bool:
        """Returns whether it added one."""
        is_known = name in template_files(self._home)
        template = load_template(name if is_known else "default", self._home)
        size = template.warm * is_known
        while len(self._ready[name]) > size and (spare := self._take(name)):
            spare.sandbox.stop()
        if len(self._ready[name]) >= size or self._closing.is_set():
            return False
        options, labelled = (template_options(name, self._home) for _ in range(2))
        labelled.labels = {POOL_LABEL: name}
        sandbox, self._warming = LocalHandle(self._home, control.Start(labelled)), 1
        try:
            if template.warm_kernel:
                Sandbox.from_handle(sandbox).run_code("")
            sandbox.request(control.Pause())
            with self._lock:
                self._ready[name].append(_Ready(sandbox, options))
        except BaseException:
            sandbox.stop()
            raise
        finally:
            self._warming = 0
        return True
