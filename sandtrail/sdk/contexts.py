"""The methods of `Sandbox` and `AsyncSandbox` for contexts: kernels with variables of their own."""

from sandtrail.model.errors import NotFoundError
from sandtrail.options.checks import StrPath, checked_command
from sandtrail.protocol.client import Link
from sandtrail.protocol.contexts import (
    CodeContext,
    ContextRequest,
    Contexts,
    CreateContext,
    Language,
    ListContexts,
    RemoveContext,
    RestartContext,
)
from sandtrail.sdk.base import BaseSandbox
from sandtrail.sdk.handle import Handle


class WithContexts(BaseSandbox):
    def create_context(
        self, name: str | None = None, language: Language = "python", cwd: StrPath | None = None
    ) -> CodeContext:
        """Start another kernel, for `run_code(..., context=name)`."""
        return _ask(self._handle, _creating(name, language, cwd))[0]

    def contexts(self) -> list[CodeContext]:
        return _ask(self._handle, ListContexts())

    def restart_context(self, name: str) -> None:
        """Replace its kernel. The variables are lost, and a cell that runs there ends."""
        _ask(self._handle, RestartContext(name))

    def remove_context(self, name: str) -> None:
        _ask(self._handle, RemoveContext(name))


class AsyncWithContexts(BaseSandbox):
    async def create_context(
        self, name: str | None = None, language: Language = "python", cwd: StrPath | None = None
    ) -> CodeContext:
        return (await _ask_aside(self._handle, _creating(name, language, cwd)))[0]

    async def contexts(self) -> list[CodeContext]:
        return await _ask_aside(self._handle, ListContexts())

    async def restart_context(self, name: str) -> None:
        await _ask_aside(self._handle, RestartContext(name))

    async def remove_context(self, name: str) -> None:
        await _ask_aside(self._handle, RemoveContext(name))


async def _ask_aside(handle: Handle, request: ContextRequest) -> list[CodeContext]:
    import asyncio  # slow to load, and `Sandbox` does not need it

    return await asyncio.to_thread(_ask, handle, request)


def _creating(name: str | None, language: str, cwd: StrPath | None) -> CreateContext:
    return CreateContext(name, language, checked_command([cwd or "."])[0])


def _ask(handle: Handle, request: ContextRequest) -> list[CodeContext]:
    with Link(handle.connection(), request) as link:
        found = link.reply(Contexts).contexts
    if not found and isinstance(request, RestartContext | RemoveContext):
        raise NotFoundError(f"there is no context {request.name!r}; `contexts()` lists them")
    return found
