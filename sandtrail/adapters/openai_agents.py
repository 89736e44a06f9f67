"""OpenAI Agents: `RunConfig(sandbox=SandboxRunConfig(client=SandtrailClient()))`."""

import asyncio
import contextlib
import io
import shlex
import tempfile
import urllib.parse
import uuid
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Final, Literal, cast

from agents.sandbox import Manifest, errors
from agents.sandbox.session import (
    BaseSandboxClient,
    BaseSandboxSession,
    SandboxSession,
    SandboxSessionState,
    pty_types,
)
from agents.sandbox.session.tar_workspace import shell_tar_exclude_args
from agents.sandbox.snapshot import NoopSnapshot, SnapshotBase, SnapshotSpec, resolve_snapshot
from agents.sandbox.types import ExecResult, ExposedPortEndpoint, User

from sandtrail import AsyncSandbox, SandtrailError
from sandtrail.adapters.openai_terminals import RunningCommand
from sandtrail.adapters.openai_tool_calls import ToolCalls
from sandtrail.adapters.sandboxes import OwnSandbox, has_started, is_alive

_IN_MEMORY_BYTES: Final = 16 * 1024 * 1024  # of a file that is read; the rest goes to disk
_WINDOW: Final = (24, 80)
_Account = str | User | None


class SandtrailSessionState(SandboxSessionState):
    type: Literal["sandtrail"] = "sandtrail"


@dataclass(frozen=True)
class _Endpoint(ExposedPortEndpoint):
    path: str = ""  # has the token

    def url_for(self, scheme: str) -> str:
        return f"{super().url_for(scheme)}{self.path}/"


class SandtrailClient(BaseSandboxClient[None]):
    """Gives each session a sandbox. The keywords are those of `Sandbox`."""

    backend_id = "sandtrail"
    supports_default_options = True

    def __init__(
        self,
        workspace: str | Path | None = None,
        *,
        exposed_ports: Sequence[int] = (),
        **options: Any,
    ) -> None:
        """Without a workspace, each session gets an empty one, which its manifest fills."""
        self._options: dict[str, Any] = options | {"workspace": workspace}
        self._ports = tuple(exposed_ports)

    async def create(
        self,
        *,
        snapshot: SnapshotSpec | SnapshotBase | None = None,
        manifest: Manifest | None = None,
        options: None = None,
    ) -> SandboxSession:
        if options is not None:
            raise TypeError("give the options to SandtrailClient(...) itself")
        session_id = uuid.uuid4()
        state = SandtrailSessionState(
            session_id=session_id,
            manifest=self._validate_manifest_for_create(manifest or Manifest()),
            snapshot=resolve_snapshot(snapshot, str(session_id)),
            exposed_ports=self._ports,
        )
        return await self._session(state, is_resumed=False)

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        """A sandbox ends with its session, so this starts another."""
        if not isinstance(state, SandtrailSessionState):
            raise TypeError(f"that is the state of a {state.type} session, not of Sandtrail's")
        state.assert_path_grants_rebound()
        return await self._session(state, is_resumed=True)

    async def delete(self, session: SandboxSession) -> SandboxSession:
        await session.shutdown()
        return session

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, SandtrailSessionState)

    async def _session(self, state: SandtrailSessionState, *, is_resumed: bool) -> SandboxSession:
        if any(grant.host_path for grant in state.manifest.extra_path_grants):
            raise SandtrailError("give a path of the host to SandtrailClient, in mounts=")
        is_the_users = bool(self._options["workspace"])
        if is_the_users:  # restoring a snapshot would first empty the user's folder
            state.snapshot = NoopSnapshot(id=state.snapshot.id)
        env = {**(self._options.get("env") or {}), **await state.manifest.environment.resolve()}
        own = await asyncio.to_thread(OwnSandbox, self._options | {"env": env})
        return self._wrap_session(SandtrailSession(state, own, is_resumed and is_the_users))


class SandtrailSession(BaseSandboxSession):
    """One sandbox, as the framework's tools use it."""

    def __init__(self, state: SandtrailSessionState, own: OwnSandbox, has_its_files: bool) -> None:
        self.state, self._own = state, own
        self._calls = ToolCalls(own.box)
        self._commands: dict[int, RunningCommand] = {}
        self._set_start_state_preserved(has_its_files, system=False)

    async def running(self) -> bool:
        return has_started(self._own.box) and await is_alive(self._own.box)

    async def _prepare_backend_workspace(self) -> None:
        if (root := self.state.manifest.root) != "/workspace":
            async with self._sandbox() as box:
                await box.files.mkdir(root)

    async def _after_start_failed(self) -> None:
        await self._shutdown_backend()

    async def _shutdown_backend(self) -> None:
        try:
            await self._calls.finish()
        finally:
            await self._own.stop()

    def _should_compute_snapshot_fingerprint_on_persist(self) -> bool:
        """It serves only to reuse a sandbox that is still running."""
        return False

    async def exec(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: _Account = None,
    ) -> ExecResult:
        """Sandtrail changes the user itself, where the framework would need sudo."""
        argv = self._prepare_exec_command(*command, shell=shell, user=None)
        return await self._exec_internal(*argv, timeout=timeout, user=user)

    async def _exec_internal(
        self, *command: str | Path, timeout: float | None = None, user: _Account = None
    ) -> ExecResult:
        try:
            async with self._sandbox() as box:
                done = await box.run(
                    command, cwd=self.state.manifest.root, timeout=timeout, user=_name_of(user)
                )
        except SandtrailError as error:
            raise errors.ExecTransportError(command=command, message=str(error)) from error
        if done.timed_out:
            raise errors.ExecTimeoutError(command=command, timeout_s=timeout)
        return ExecResult(
            stdout=done.stdout_bytes, stderr=done.stderr_bytes, exit_code=done.exit_code
        )

    def supports_pty(self) -> bool:
        return True

    async def pty_exec_start(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: _Account = None,
        tty: bool = False,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> pty_types.PtyExecUpdate:
        argv = self._prepare_exec_command(*command, shell=shell, user=None)
        if len(self._commands) >= pty_types.PTY_PROCESSES_MAX:
            spare = min(self._commands, key=lambda id: not self._commands[id].has_ended)
            await self._commands.pop(spare).end()
        try:
            async with self._sandbox() as box:
                process = await box.start(
                    argv, stdin=tty, pty=_WINDOW if tty else None, timeout=timeout,
                    cwd=self.state.manifest.root, user=_name_of(user),
                )  # fmt: skip
        except SandtrailError as error:
            raise errors.ExecTransportError(command=command, message=str(error)) from error
        number = pty_types.allocate_pty_process_id(set(self._commands))
        self._commands[number] = RunningCommand(process, takes_input=tty)
        wait_ms = pty_types.clamp_pty_yield_time_ms(_milliseconds(yield_time_s, 10_000))
        return await self._update(number, wait_ms, max_output_tokens)

    async def pty_write_stdin(
        self,
        *,
        session_id: int,
        chars: str,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> pty_types.PtyExecUpdate:
        found = self._resolve_pty_session_entry(pty_processes=self._commands, session_id=session_id)
        if chars and not found.takes_input:  # the framework's tool looks for these words
            raise RuntimeError("stdin is not available for this process")
        async with self._sandbox():
            with contextlib.suppress(BrokenPipeError):  # its exit code tells the model
                if chars:
                    await found.process.write(chars)
        wait_ms = pty_types.resolve_pty_write_yield_time_ms(
            yield_time_ms=_milliseconds(yield_time_s, 250), input_empty=not chars
        )
        return await self._update(session_id, wait_ms, max_output_tokens)

    async def pty_terminate_all(self) -> None:
        commands, self._commands = self._commands, {}
        await asyncio.gather(*(command.end() for command in commands.values()))

    async def _update(
        self, number: int, wait_ms: int, max_tokens: int | None
    ) -> pty_types.PtyExecUpdate:
        async with self._calls.current() as call:
            text, tokens, code = await self._commands[number].gather(wait_ms / 1000, max_tokens)
            if call:
                call.result = text
        if code is not None:
            self._commands.pop(number, None)
        return pty_types.PtyExecUpdate(
            number if code is None else None, text.encode(), code, tokens
        )

    async def read(self, path: Path, *, user: _Account = None) -> io.IOBase:
        checked = await self._validate_path_access(path)
        content = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115 (the caller's)
        try:
            async with self._sandbox() as box:
                async for chunk in box.files.read_stream(checked, user=_name_of(user)):
                    content.write(chunk)
        except (OSError, SandtrailError) as error:
            content.close()
            if isinstance(error, FileNotFoundError):
                raise errors.WorkspaceReadNotFoundError(path=path, cause=error) from error
            raise errors.WorkspaceArchiveReadError(path=path, cause=error) from error
        content.seek(0)
        return cast(io.IOBase, content)

    async def write(self, path: Path, data: io.IOBase, *, user: _Account = None) -> None:
        checked = await self._validate_path_access(path, for_write=True)
        try:
            async with self._sandbox() as box:
                await box.files.write_stream(checked, _chunks_of(data), user=_name_of(user))
        except (OSError, SandtrailError) as error:
            raise errors.WorkspaceArchiveWriteError(path=path, cause=error) from error

    async def persist_workspace(self) -> io.IOBase:
        root, archive = self._workspace_root_path(), tempfile.TemporaryFile()  # noqa: SIM115
        skipped = " ".join(shell_tar_exclude_args(self._persist_workspace_skip_relpaths()))
        async with self._sandbox() as box:
            scratch = f"/tmp/workspace-{uuid.uuid4().hex}.tar"
            command = ["tar", *shlex.split(skipped), "-C", str(root), "-cf", scratch, "."]
            done = await box.run(command, operation=["persist_workspace"])
            if done.exit_code > 1:  # 1: a file changed meanwhile
                raise errors.WorkspaceArchiveReadError(path=root, context={"stderr": done.stderr})
            async for chunk in box.files.read_stream(scratch):
                archive.write(chunk)
            await box.files.remove(scratch)
        archive.seek(0)
        return archive

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        root, scratch = self._workspace_root_path(), f"/tmp/workspace-{uuid.uuid4().hex}.tar"
        async with self._sandbox() as box:
            await box.files.write_stream(scratch, _chunks_of(data))
            command = f"tar -C {shlex.quote(str(root))} -xof {scratch} && rm {scratch}"
            done = await box.run(command, operation=["hydrate_workspace"])
        if done.exit_code:
            raise errors.WorkspaceArchiveWriteError(path=root, context={"stderr": done.stderr})

    async def _resolve_exposed_port(self, port: int) -> ExposedPortEndpoint:
        url = urllib.parse.urlsplit(await self._own.box.expose(port))
        is_tls = url.scheme == "https"
        own_port = url.port or (443 if is_tls else 80)
        return _Endpoint(url.hostname or "", own_port, is_tls, path=url.path.strip("/"))

    @contextlib.asynccontextmanager
    async def _sandbox(self) -> AsyncIterator[AsyncSandbox]:
        async with self._calls.current():
            yield self._own.box


def _name_of(user: _Account) -> str | None:
    return user.name if isinstance(user, User) else user


def _milliseconds(seconds: float | None, default: int) -> int:
    return default if seconds is None else int(seconds * 1000)


async def _chunks_of(data: io.IOBase) -> AsyncIterator[bytes]:
    while chunk := await asyncio.to_thread(cast(IO[Any], data).read, 1024 * 1024):
        yield chunk.encode() if isinstance(chunk, str) else bytes(chunk)
