"""Watches folders, for clients that take a stream and for those that poll."""

import asyncio
import contextlib
import os
import posixpath
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Final

import msgspec

from sandtrail.model.text import well_formed
from sandtrail_collector.e2b import connect, wire
from sandtrail_collector.e2b.calls import Call, absolute
from sandtrail_collector.e2b.connect import Emit, Message
from sandtrail_collector.e2b.wire import Refusal

MAX_WATCHERS: Final = 32  # that poll, in one sandbox
MAX_WAITING_EVENTS: Final = 10_000
_MAX_WAITING_CHARS: Final = 2**20
_KEPT_SECONDS: Final = 600  # after a watcher has ended, so that its client learns why


class _Watch(msgspec.Struct):
    path: str = ""
    recursive: bool = False


class _Chosen(msgspec.Struct, rename="camel"):
    watcher_id: str


@dataclass
class _Watcher:
    task: "asyncio.Task[None] | None" = None
    events: list[Message] = field(default_factory=list)
    chars: int = 0
    failure: Exception | None = None


class Watchers:
    """Those that poll have their events kept here, so they end with the daemon."""

    def __init__(self) -> None:
        self._watchers: dict[tuple[str, str], _Watcher] = {}

    def methods(self) -> dict[str, connect.Handler]:
        return {
            "WatchDir": connect.server_stream(_Watch, _stream, {"keepalive": {}}),
            "CreateWatcher": connect.unary(_Watch, self._create),
            "GetWatcherEvents": connect.unary(_Chosen, self._take),
            "RemoveWatcher": connect.unary(_Chosen, self._remove),
        }

    async def _create(self, call: Call, asked: _Watch) -> Message:
        key, watcher = (call.sandbox.entry.id, os.urandom(8).hex()), _Watcher()
        if sum(sandbox_id == key[0] for sandbox_id, _ in self._watchers) >= MAX_WATCHERS:
            raise Refusal(400, f"a sandbox has up to {MAX_WATCHERS} watchers; stop one")
        is_settled = asyncio.Event()

        async def collect() -> None:
            try:
                async with _watching(call, asked) as events:
                    is_settled.set()
                    async for event in events:
                        _keep(watcher, event)
            except wire.FAILURES as error:
                watcher.failure = error
                asyncio.get_running_loop().call_later(_KEPT_SECONDS, self._watchers.pop, key, None)
            finally:
                is_settled.set()

        self._watchers[key], watcher.task = watcher, asyncio.create_task(collect())
        await is_settled.wait()
        if watcher.failure:
            del self._watchers[key]
            raise watcher.failure
        return {"watcherId": key[1]}

    async def _take(self, call: Call, asked: _Chosen) -> Message:
        watcher = self._find(call, asked)
        if watcher.failure and not watcher.events:
            raise watcher.failure
        events, watcher.events, watcher.chars = watcher.events, [], 0
        return {"events": events}

    async def _remove(self, call: Call, asked: _Chosen) -> None:
        task = self._find(call, asked).task
        del self._watchers[call.sandbox.entry.id, asked.watcher_id]
        assert task
        task.cancel()
        await asyncio.wait([task])

    def _find(self, call: Call, asked: _Chosen) -> _Watcher:
        if not (watcher := self._watchers.get((call.sandbox.entry.id, asked.watcher_id))):
            raise Refusal(404, "that watcher has ended, or the daemon has restarted; watch again")
        return watcher


def _keep(watcher: _Watcher, event: Message) -> None:
    watcher.chars += len(event["name"])
    if len(watcher.events) >= MAX_WAITING_EVENTS or watcher.chars > _MAX_WAITING_CHARS:
        raise Refusal(400, "the watcher has ended, as too many events were waiting; poll sooner")
    watcher.events.append(event)


async def _stream(call: Call, asked: _Watch, emit: Emit) -> None:
    async with connect.deadline(call), _watching(call, asked) as events:
        await emit({"start": {}})
        async for event in events:
            await emit({"filesystem": event})


@contextlib.asynccontextmanager
async def _watching(call: Call, asked: _Watch) -> AsyncIterator[AsyncIterator[Message]]:
    folder = absolute(asked.path)
    watch = await call.box.files.watch(folder, recursive=asked.recursive, **call.as_asked)

    async def events() -> AsyncIterator[Message]:
        async for change in watch.changes():
            name = posixpath.relpath(posixpath.join(folder, change.path), folder)
            yield {"name": well_formed(name), "type": f"EVENT_TYPE_{change.kind.upper()}"}
        raise Refusal(502, "the watch has ended")

    try:
        yield events()
    finally:
        with contextlib.suppress(*wire.FAILURES):  # its sandbox may be gone
            await watch.close()
