"""Pydantic AI: `Agent(model, capabilities=[SandtrailWorkspace(Sandbox())])`."""

import asyncio
import contextlib
import errno
import posixpath
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final

from pydantic_ai import AgentRunResult, RunContext, ToolDefinition
from pydantic_ai.capabilities import AbstractCapability, WrapRunHandler, WrapToolExecuteHandler
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.workspaces import (
    CommandResult,
    FileEntry,
    Workspace,
    WorkspaceCommand,
    WorkspaceOutputLimitError,
    WorkspaceRef,
    WorkspaceTimeoutError,
    WorkspaceUnavailableError,
)
from pydantic_ai.workspaces.protocol import validate_timeout

from sandtrail import AsyncSandbox, SandtrailError, agent_run, tool_call
from sandtrail.adapters.sandboxes import has_started, is_alive, twin_of
from sandtrail.model.events import WORKSPACE, is_within
from sandtrail.sdk.base import BaseSandbox
from sandtrail.sdk.exchange import DEFAULT_MAX_OUTPUT

PROVIDER: Final = "sandtrail"


@dataclass
class SandtrailWorkspace(AbstractCapability[Any]):
    """Gives an agent's runs the sandbox as their workspace, and records their tool calls."""

    sandbox: BaseSandbox

    def __post_init__(self) -> None:
        self._backend = SandtrailBackend(self.sandbox)

    @classmethod
    def get_serialization_name(cls) -> None:
        """A sandbox cannot be written in an agent's spec."""

    def get_workspace(
        self, ctx: RunContext[Any], *, ref: WorkspaceRef | None
    ) -> "SandtrailBackend | None":
        """A message history names its sandbox, but must not lead the agent into another one."""
        return self._backend if ref in (None, self._backend.ref) else None

    async def wrap_run(
        self, ctx: RunContext[Any], *, handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        parts = [ctx.prompt] if isinstance(ctx.prompt, str) else ctx.prompt or []
        prompt = "\n".join(part for part in parts if isinstance(part, str))
        async with agent_run(self.sandbox, prompt or None):
            return await handler()

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Any,
        handler: WrapToolExecuteHandler,
    ) -> Any:
        async with tool_call(self.sandbox, call.tool_name, call.args, call.tool_call_id) as span:
            span.result = await handler(args)
            return span.result


class SandtrailBackend:
    """A workspace backend on a sandbox, or on the running one that a ref names."""

    def __init__(self, sandbox: BaseSandbox | WorkspaceRef) -> None:
        if isinstance(sandbox, WorkspaceRef) and sandbox.provider != PROVIDER:
            raise ValueError(f"that ref is of {sandbox.provider!r}, not of a Sandtrail sandbox")
        self._box = sandbox if isinstance(sandbox, WorkspaceRef) else twin_of(sandbox, AsyncSandbox)
        self._working_dir = ""

    @property
    def ref(self) -> WorkspaceRef | None:
        if isinstance(self._box, WorkspaceRef):
            return self._box
        return WorkspaceRef(provider=PROVIDER, id=self._box.id) if has_started(self._box) else None

    async def working_dir(self) -> str:
        async with self._sandbox() as box:
            if not self._working_dir:
                self._working_dir = (await box.describe()).host_path or WORKSPACE
        return self._working_dir

    async def run(
        self,
        command: WorkspaceCommand,
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        return await self.run_in_directory(command, cwd=".", shell=shell, env=env, timeout=timeout)

    async def run_in_directory(
        self,
        command: WorkspaceCommand,
        *,
        cwd: str,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        operation: Sequence[str] | None = None,
    ) -> CommandResult:
        if isinstance(command, str) != shell:
            raise TypeError("give a string with shell=True, or a list without it")
        validate_timeout(timeout)
        async with self._sandbox() as box:
            done = await box.run(command, cwd=cwd, env=env, timeout=timeout, operation=operation)
            if done.exit_code >= 125 and not await is_alive(box):
                raise WorkspaceUnavailableError("the sandbox ended during the command")
        streams = {"stdout": done.stdout, "stderr": done.stderr}
        if done.timed_out:
            raise WorkspaceTimeoutError(f"the command ran for over {timeout} s", **streams)
        if done.truncated:
            message = f"the command wrote over {DEFAULT_MAX_OUTPUT >> 20} MiB; send it to a file"
            raise WorkspaceOutputLimitError(message, limit=DEFAULT_MAX_OUTPUT, **streams)
        return CommandResult(exit_code=done.exit_code, **streams)

    async def read_bytes(self, path: str) -> bytes:
        async with self._sandbox() as box:
            return await box.files.read_bytes(path)

    async def write_bytes(self, path: str, data: bytes) -> None:
        async with self._sandbox() as box:
            await box.files.write(path, data)

    async def stat(self, path: str) -> FileEntry:
        async with self._sandbox() as box:
            found = await box.files.stat(path)
        return _entry(path, found.kind, found.size)

    async def list_dir(self, path: str) -> list[FileEntry]:
        async with self._sandbox() as box:
            listed = await box.files.list(path)
        entries = []
        for found in listed:
            entries.append(_entry(posixpath.join(path, found.name), found.kind, found.size))
            if found.kind == "symlink":
                with contextlib.suppress(OSError):  # it leads nowhere
                    entries[-1] = await self.stat(entries[-1].path)
        return entries

    async def make_dir(self, path: str) -> None:
        async with self._sandbox() as box:
            await box.files.mkdir(path)

    async def exists(self, path: str) -> bool:
        async with self._sandbox() as box:
            return await box.files.exists(path)

    async def remove(self, path: str) -> None:
        folder, name = posixpath.split(path.rstrip("/") or "/")
        where = ["sh", "-c", 'cd -P "$0" && pwd -P', folder]
        found = await self.run_in_directory(where, cwd=".", operation=["realpath", folder])
        real = posixpath.normpath(posixpath.join(found.stdout.removesuffix("\n") or folder, name))
        if any(is_within(root, real) for root in (await self.working_dir(), WORKSPACE)):
            raise ValueError(f"{path} is the working directory, or holds it")
        async with self._sandbox() as box:
            await box.files.remove(real, recursive=True)

    async def move(self, src: str, dst: str) -> None:
        await self.make_dir(posixpath.dirname(dst))
        async with self._sandbox() as box:
            try:
                await box.files.move(src, dst)
            except OSError as error:  # /tmp is another file system than the workspace
                if error.errno != errno.EXDEV or (await box.run(["mv", "-fT", src, dst])).exit_code:
                    raise

    async def realpath(self, path: str) -> str:
        """By Pydantic AI's own script, which needs no more than a POSIX shell."""
        return await Workspace(_Operation(self, ["realpath", path])).realpath(path)

    @contextlib.asynccontextmanager
    async def _sandbox(self) -> AsyncIterator[AsyncSandbox]:
        try:
            if isinstance(self._box, WorkspaceRef):
                self._box = await asyncio.to_thread(AsyncSandbox.connect, self._box.id)
            yield self._box
        except SandtrailError as error:
            box = self._box
            if isinstance(box, AsyncSandbox) and has_started(box) and await is_alive(box):
                raise
            raise WorkspaceUnavailableError(str(error)) from error


class _Operation:
    """A backend with commands alone, which are all listed as one operation."""

    def __init__(self, backend: SandtrailBackend, operation: list[str]) -> None:
        self._backend, self._operation = backend, operation

    @property
    def ref(self) -> WorkspaceRef | None:
        return self._backend.ref

    async def working_dir(self) -> str:
        return await self._backend.working_dir()

    async def run(self, command: WorkspaceCommand, **options: Any) -> CommandResult:
        run = self._backend.run_in_directory
        return await run(command, cwd=".", operation=self._operation, **options)


def _entry(path: str, kind: str, size: int) -> FileEntry:
    name, known_size = posixpath.basename(path), size if kind == "file" else None
    return FileEntry(name=name, path=path, is_dir=kind == "directory", size=known_size)
