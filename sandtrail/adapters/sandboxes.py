"""Gives an adapter the kind of sandbox that its framework needs."""

import asyncio
import shutil
import tempfile
import weakref
from collections.abc import Mapping
from typing import Any, TypeVar

from sandtrail.model.errors import SandtrailError
from sandtrail.sdk.async_sandbox import AsyncSandbox
from sandtrail.sdk.base import BaseSandbox

Kind = TypeVar("Kind", bound=BaseSandbox)


def twin_of(box: BaseSandbox, kind: type[Kind]) -> Kind:
    """The same sandbox, as a `Sandbox` or as an `AsyncSandbox`."""
    if not isinstance(box, BaseSandbox):
        raise TypeError(f"give a sandtrail.Sandbox or AsyncSandbox, not {type(box).__name__}")
    return kind.from_handle(box._handle)  # noqa: SLF001


def has_started(box: BaseSandbox) -> bool:
    return box._handle.has_started  # noqa: SLF001


async def is_alive(box: AsyncSandbox) -> bool:
    try:
        return (await box.describe()).ended_ns is None
    except SandtrailError:
        return False


class OwnSandbox:
    """One that an adapter makes. Unless it is given a workspace, it gets an empty one."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        given, self._remove = dict(options), None
        if not (given.get("workspace") or given.get("url")):
            given["workspace"] = folder = tempfile.mkdtemp(prefix="sandtrail-workspace-")
            self._remove = weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self.box = AsyncSandbox(**given)

    async def stop(self) -> None:
        await self.box.stop()
        if self._remove:
            await asyncio.to_thread(self._remove)
