"""Inspect AI: `Task(..., sandbox="sandtrail")`. Inspect finds this module by its entry point."""

import asyncio
import contextlib
import errno
import os
import tomllib
from collections.abc import AsyncGenerator, AsyncIterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Final, Literal, cast, overload

from inspect_ai.event import Event, ToolEvent
from inspect_ai.log import transcript
from inspect_ai.log._samples import sample_active
from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)
from inspect_ai.util._sandbox._framework_operation import in_framework_sandbox_operation
from pydantic import BaseModel, ConfigDict

from sandtrail import AsyncSandbox, SandtrailError, agent_run, tool_call
from sandtrail.adapters.sandboxes import OwnSandbox, is_alive
from sandtrail.sdk.tool_calls import Span

_CANNOT_EXECUTE: Final = 126
_PINNED_PATH: Final = "\nPATH=/usr/sbin:/usr/bin:/sbin:/bin\nexport PATH\n"
_tool_event: Final = ContextVar[str | None]("sandtrail_inspect_tool", default=None)


class SandtrailConfig(BaseModel):
    """The keywords of `Sandbox`, for each sample's sandbox."""

    model_config = ConfigDict(extra="allow", frozen=True)

    def __hash__(self) -> int:
        return hash(self.model_dump_json())


@sandboxenv(name="sandtrail")
class SandtrailEnvironment(SandboxEnvironment):
    """One sample's sandbox. The sample is one trace, with the tool calls of its transcript."""

    def __init__(self, options: dict[str, Any], prompt: str | None = None) -> None:
        super().__init__()
        self._own = OwnSandbox(options)
        self.box = self._own.box
        self._run = agent_run(self.box, prompt)
        self._calls: dict[str | None, Span] = {}  # those under way, by their event
        self._ended: set[str | None] = set()
        self._subscription = contextlib.ExitStack()

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return SandtrailConfig(**config)

    @classmethod
    def default_concurrency(cls) -> int:
        return 2 * (os.cpu_count() or 1)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        options, labels, prompt = _options_in(config), {"inspect.task": task_name}, None
        if active := sample_active():
            labels |= {"inspect.sample": str(active.sample.id), "inspect.epoch": str(active.epoch)}
            asked = active.sample.input
            prompt = asked if isinstance(asked, str) else "\n".join(part.text for part in asked)
        self = cls(options | {"labels": labels | options.get("labels", {})}, prompt)
        try:
            await asyncio.to_thread(self._run.begin)
        except BaseException:
            await asyncio.shield(self._own.stop())
            raise
        self._subscription.callback(transcript()._subscribe(self._on_event))  # noqa: SLF001
        return {"default": self}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await asyncio.shield(environment.as_type(cls).close())

    async def close(self) -> None:
        self._subscription.close()
        try:
            await asyncio.to_thread(self._run.end)
        finally:
            await self._own.stop()

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        limits, operation = SandboxEnvironmentLimits, _operation_of(cmd)
        async with self._sandbox(user, is_housekeeping=bool(operation)) as box:
            done = await box.run(
                cmd, stdin=input, cwd=cwd, env=env, user=user, timeout=timeout,
                max_output=limits.MAX_EXEC_OUTPUT_SIZE, operation=operation,
            )  # fmt: skip
        output = done.stdout + done.stderr
        if done.timed_out:
            message = f"Command timed out after {timeout} seconds"
            raise SandboxTimeoutError(message, output, reason="command")
        if done.truncated:
            raise OutputLimitExceededError(limits.MAX_EXEC_OUTPUT_SIZE_STR, output)
        if done.exit_code == _CANNOT_EXECUTE and _is_refusal_of(cmd[0], done.stderr):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), cmd[0])
        return ExecResult(not done.exit_code, done.exit_code, done.stdout, done.stderr)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        async with self._sandbox(user) as box:
            await box.files.write(file, contents, user=user)

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        limits, content = SandboxEnvironmentLimits, bytearray()
        async with self._sandbox(user) as box:
            chunks = cast(AsyncGenerator[bytes, None], box.files.read_stream(file, user=user))
            async with contextlib.aclosing(chunks):
                async for chunk in chunks:
                    content += chunk
                    if len(content) > limits.MAX_READ_FILE_SIZE:
                        raise OutputLimitExceededError(limits.MAX_READ_FILE_SIZE_STR, None)
        return content.decode() if text else bytes(content)

    @contextlib.asynccontextmanager
    async def _sandbox(
        self, user: str | None, *, is_housekeeping: bool = False
    ) -> AsyncIterator[AsyncSandbox]:
        """The tools' server outlives the call that needs it first, so it is not that call's."""
        call = None if is_housekeeping else self._calls.get(_tool_event.get())
        try:
            with (call or self._run).current():
                yield self.box
        except SandtrailError as error:
            if not await is_alive(self.box):
                raise SandboxUnavailableError(str(error)) from error
            if user is not None and "cannot run as" in str(error):
                raise SandboxUserUnsupportedError(str(error)) from error
            raise

    def _on_event(self, event: Event) -> None:
        """Inspect tells of a tool call just before it runs, in the task that will run it."""
        if not isinstance(event, ToolEvent):
            return
        if not (call := self._calls.get(event.uuid)):
            if event.uuid in self._ended:
                return
            call = tool_call(self.box, event.function, event.arguments, event.id, parent=self._run)
            call.begin()
            self._calls[event.uuid] = call
            _tool_event.set(event.uuid)
        if not event.pending:
            parts = event.result if isinstance(event.result, list) else [event.result]
            call.result = "\n".join(map(_text_of, parts))
            call.error = event.error.message if event.error else None
            self._ended.add(event.uuid)
            self._calls.pop(event.uuid).end()


def _options_in(config: SandboxEnvironmentConfigType | None) -> dict[str, Any]:
    """A string is a TOML file that has the keywords of `Sandbox`."""
    if isinstance(config, BaseModel):
        return config.model_dump()
    try:
        return tomllib.loads(Path(config).read_text()) if config else {}
    except (OSError, ValueError) as error:
        raise SandtrailError(
            f"cannot read {config} ({error}); give a TOML file with the keywords of Sandbox"
        ) from error


def _text_of(part: object) -> str:
    if isinstance(part, BaseModel):
        return getattr(part, "text", None) or f"[{getattr(part, 'type', 'content')}]"
    return str(part)


def _is_refusal_of(program: str, stderr: str) -> bool:
    return program in stderr and os.strerror(errno.EACCES) in stderr


def _operation_of(command: list[str]) -> list[str] | None:
    """Inspect's own housekeeping. Its mark is also on scorers, which may run the model's code."""
    if not in_framework_sandbox_operation():
        return None
    if command[1:] == ["start-server"]:
        return ["inspect_tools_server"]
    is_a_helper = command[:2] == ["/bin/sh", "-c"] and _PINNED_PATH in "".join(command[2:3])
    return ["inspect_helper"] if is_a_helper else None
