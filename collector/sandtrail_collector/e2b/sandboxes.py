"""Finds, pauses and ends the sandboxes of E2B's API."""

import asyncio
import contextlib
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Final

from sandtrail import AsyncSandbox, SandboxRecord
from sandtrail.model.api import Identity
from sandtrail.model.errors import AccessError, NotFoundError, SandtrailError
from sandtrail.protocol import control
from sandtrail.sdk.handle import Handle
from sandtrail_collector.api.parts import Daemon
from sandtrail_collector.e2b.registry import Entry, Registry
from sandtrail_collector.e2b.wire import Refusal

DEFAULT_SECONDS: Final = 300
_TIMEOUT: Final = Identity("timeout", "administrator")
_TICK_SECONDS: Final = 0.5
_SOONEST_SECONDS: Final = 0.001


@dataclass
class Reached:
    """A sandbox that has just answered, and the caller who may use it."""

    entry: Entry
    caller: Identity
    handle: Handle

    @property
    def box(self) -> AsyncSandbox:
        return AsyncSandbox.from_handle(self.handle)

    @property
    def record(self) -> SandboxRecord:
        return self.handle.start()

    @property
    def is_paused(self) -> bool:
        return self.record.state == "paused"


def not_found(sandbox_id: str, status: int) -> Refusal:
    # The SDKs look for the words "was not found".
    return Refusal(status, f"The sandbox {sandbox_id[:64]} was not found; it may have timed out")


class Sandboxes:
    """The recorder keeps a sandbox's deadline. Only a pause at that time needs the daemon."""

    def __init__(self, daemon: Daemon, registry: Registry) -> None:
        self._daemon, self.registry = daemon, registry
        self._changing = defaultdict[str, asyncio.Lock](asyncio.Lock)

    async def reach(self, sandbox_id: str, caller: Identity, *, if_gone: int = 404) -> Reached:
        if entry := self.registry.entries.get(sandbox_id):
            try:
                handle = await asyncio.to_thread(self._daemon.launcher.reach, sandbox_id, caller)
                if handle.start().id == sandbox_id:  # and not only named so
                    return Reached(entry, caller, handle)
                self._forget(sandbox_id)
            except NotFoundError:
                self._forget(sandbox_id)
            except AccessError:
                raise
            except SandtrailError:
                pass  # it is stopping
        raise not_found(sandbox_id, if_gone)

    async def reach_running(self, entry: Entry, caller: Identity) -> Reached:
        """For a request to the sandbox itself, which fails with 502 unless that runs."""
        sandbox = await self.reach(entry.id, caller, if_gone=502)
        if sandbox.is_paused and entry.is_paused and entry.resumes_on_use:
            await self.resume(sandbox, DEFAULT_SECONDS)
        if sandbox.is_paused:
            raise Refusal(502, f"The sandbox {entry.id} was not found running: it is paused")
        return sandbox

    async def listed(self, caller: Identity) -> list[Reached]:
        found = []
        for entry in list(self.registry.entries.values()):
            if caller.role == "administrator" or entry.owner == caller.name:
                with contextlib.suppress(SandtrailError):  # it has ended, or is ending
                    found.append(await self.reach(entry.id, caller))
        return found

    async def set_timeout(self, sandbox: Reached, seconds: float) -> None:
        async with self._changing[sandbox.entry.id]:
            if sandbox.is_paused:
                raise Refusal(409, "the sandbox is paused; give the timeout to connect()")
            await self._end_after(sandbox, seconds, is_paused=False)

    async def pause(self, sandbox: Reached) -> None:
        async with self._changing[sandbox.entry.id]:
            await self._pause(sandbox)

    async def resume(self, sandbox: Reached, seconds: float) -> None:
        """One that runs already keeps its timeout, if that is later."""
        entry = sandbox.entry
        async with self._changing[entry.id]:
            await asyncio.to_thread(sandbox.handle.request, control.Describe())
            if sandbox.is_paused and entry.is_paused:
                # In this form, it does not release a sandbox that a finding has paused.
                request = control.Resume(is_with_its_parent=True)
                await asyncio.to_thread(sandbox.handle.request, request)
                self._daemon.audit(sandbox.caller, "resume", entry.id)
            if sandbox.is_paused:
                cure = f"`sandtrail resume {entry.id}` releases it"
                raise Refusal(409, f"a rule or a person has paused the sandbox; {cure}")
            if entry.is_paused or time.time() + seconds > entry.ends_ns / 1e9:
                await self._end_after(sandbox, seconds, is_paused=False)

    async def keep_paused_for(self, sandbox: Reached, seconds: int) -> None:
        entry = sandbox.entry
        async with self._changing[entry.id]:
            entry.paused_seconds = seconds
            left = seconds if entry.is_paused else entry.ends_ns / 1e9 - time.time()
            await self._end_after(sandbox, left, is_paused=entry.is_paused)

    async def kill(self, sandbox: Reached) -> None:
        await sandbox.box.stop()
        self._forget(sandbox.entry.id)
        self._daemon.audit(sandbox.caller, "stop", sandbox.entry.id)

    async def keep_time(self) -> None:
        """Pause those that ask for it at their timeout, and forget those that have ended."""
        while True:
            for entry in list(self.registry.entries.values()):
                if entry.ends_ns < time.time_ns():
                    with contextlib.suppress(SandtrailError, OSError):
                        await self._time_out(entry)
            await asyncio.sleep(_TICK_SECONDS)

    async def _time_out(self, entry: Entry) -> None:
        async with self._changing[entry.id]:
            sandbox = await self.reach(entry.id, _TIMEOUT)
            if entry.pauses_at_timeout and entry.ends_ns < time.time_ns() and not entry.is_paused:
                await self._pause(sandbox)

    async def _pause(self, sandbox: Reached) -> None:
        if sandbox.is_paused:
            raise Refusal(409, "the sandbox is paused already")
        await sandbox.box.pause()
        await self._end_after(sandbox, sandbox.entry.paused_seconds, is_paused=True)
        self._daemon.audit(sandbox.caller, "pause", sandbox.entry.id)

    async def _end_after(self, sandbox: Reached, seconds: float, *, is_paused: bool) -> None:
        entry = sandbox.entry
        then_paused = entry.paused_seconds if entry.pauses_at_timeout and not is_paused else 0
        await sandbox.box.set_lifetime(max(seconds + then_paused, _SOONEST_SECONDS))
        entry.ends_ns, entry.is_paused = time.time_ns() + int(seconds * 1e9), is_paused
        self.registry.save(entry)

    def _forget(self, sandbox_id: str) -> None:
        self.registry.forget(sandbox_id)
        self._changing.pop(sandbox_id, None)
