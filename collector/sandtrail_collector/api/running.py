"""Routes that start sandboxes, and run commands and code in them."""

import asyncio
import errno
from collections.abc import Awaitable
from typing import Annotated, Any, TypeVar, cast

from fastapi import Header, Query, Request, Response
from fastapi.responses import StreamingResponse

from sandtrail import AsyncSandbox, Result, SandboxRecord
from sandtrail.model.api import Expose, Exposure
from sandtrail.model.errors import NotFoundError, SandtrailError, describe
from sandtrail.sdk.ambient import traceparent_for
from sandtrail.sdk.exchange import MAX_FILE_BYTES, CodeOptions
from sandtrail_collector.api.access import OPERATORS, USERS, Caller
from sandtrail_collector.api.parts import Daemon
from sandtrail_collector.api.routing import BYTES, JSON_LINES, Routes, body_of
from sandtrail_collector.api.streaming import Listener, pieces
from sandtrail_collector.sandboxes.requests import template_of
from sandtrail_collector.sandboxes.types import (
    CodeAnswer,
    Create,
    Execute,
    Run,
    RunAnswer,
    RunCode,
    answer_of,
)

T = TypeVar("T")
_Traceparent = Annotated[str | None, Header()]
_Path = Annotated[str, Query(min_length=1, max_length=4096)]


def add_running_routes(routes: Routes, daemon: Daemon) -> None:
    launcher = daemon.launcher

    async def reach(ref: str, caller: Caller) -> AsyncSandbox:
        return AsyncSandbox.from_handle(await asyncio.to_thread(launcher.reach, ref, caller))

    async def answer(sandbox_id: str, caller: Caller, result: Result) -> RunAnswer:
        daemon.audit(caller, "run", sandbox_id, result.call)
        return await asyncio.to_thread(answer_of, result, sandbox_id)

    @routes.post("/execute", OPERATORS)
    async def execute(
        request: Request, caller: Caller, asked: Execute, traceparent: _Traceparent = None
    ) -> CodeAnswer:
        """Runs Python in a fresh sandbox. A cell that fails or times out is still a 200."""
        trace = traceparent_for(traceparent)
        wanted = Create(template=asked.template, workspace=asked.workspace, labels=asked.labels)
        fresh = await asyncio.to_thread(launcher.launch, wanted, caller, detached=False)
        try:
            sandbox = AsyncSandbox.from_handle(fresh)
            result = await _while_it_waits(request, _call(sandbox, asked, trace))
        finally:
            await asyncio.shield(asyncio.to_thread(fresh.stop))
        return cast(CodeAnswer, await answer(sandbox.id, caller, result))

    @routes.post("/api/v1/sandboxes", OPERATORS)
    async def create(caller: Caller, asked: Create) -> SandboxRecord:
        sandbox = (await asyncio.to_thread(launcher.launch, asked, caller, detached=True)).start()
        daemon.audit(caller, "create", sandbox.id, template_of(asked))
        return sandbox

    @routes.get("/api/v1/sandboxes/{ref}", OPERATORS)
    def describe_sandbox(caller: Caller, ref: str) -> SandboxRecord:
        """One of the caller's own, while it runs."""
        return launcher.reach(ref, caller).start()

    @routes.post("/api/v1/sandboxes/{ref}/expose", USERS + OPERATORS)
    def expose(caller: Caller, ref: str, asked: Expose) -> Exposure:
        """A URL for a server in the sandbox. Whoever has it can reach that server."""
        exposure = daemon.exposures.expose(handle := launcher.reach(ref, caller), asked.port)
        daemon.audit(caller, "expose", handle.start().id, str(asked.port))
        return exposure

    async def call(
        request: Request, caller: Caller, ref: str, asked: Run | RunCode, traceparent: str | None
    ) -> Any:
        sandbox, trace = await reach(ref, caller), traceparent_for(traceparent)

        async def run(out: Listener | None = None, err: Listener | None = None) -> RunAnswer:
            return await answer(sandbox.id, caller, await _call(sandbox, asked, trace, out, err))

        if JSON_LINES in request.headers.get("accept", ""):
            return StreamingResponse(pieces(run, asked.max_output), media_type=JSON_LINES)
        return await _while_it_waits(request, run())

    @routes.post("/api/v1/sandboxes/{ref}/run", OPERATORS)
    async def run(
        request: Request, caller: Caller, ref: str, asked: Run, traceparent: _Traceparent = None
    ) -> RunAnswer:
        """With `Accept: application/x-ndjson`, the output comes as it is written."""
        return cast(RunAnswer, await call(request, caller, ref, asked, traceparent))

    @routes.post("/api/v1/sandboxes/{ref}/run_code", OPERATORS)
    async def run_code(
        request: Request, caller: Caller, ref: str, asked: RunCode, traceparent: _Traceparent = None
    ) -> CodeAnswer:
        """Variables last from one call to the next. It can be streamed, as `run` can."""
        return cast(CodeAnswer, await call(request, caller, ref, asked, traceparent))

    @routes.post("/api/v1/sandboxes/{ref}/sync", OPERATORS)
    async def sync(caller: Caller, ref: str) -> None:
        await (await reach(ref, caller)).sync()

    @routes.get("/api/v1/sandboxes/{ref}/files", OPERATORS)
    async def read_file(
        caller: Caller, ref: str, path: _Path, traceparent: _Traceparent = None
    ) -> Annotated[Response, BYTES]:
        files = (await reach(ref, caller)).files
        content = await _transfer(files.read_bytes(path, traceparent=traceparent))
        return Response(content, media_type=BYTES)

    @routes.put("/api/v1/sandboxes/{ref}/files", OPERATORS, BYTES)
    async def write_file(
        request: Request, caller: Caller, ref: str, path: _Path, traceparent: _Traceparent = None
    ) -> None:
        files = (await reach(ref, caller)).files
        content = await body_of(request, MAX_FILE_BYTES)
        await _transfer(files.write(path, content, traceparent=traceparent))


async def _call(
    sandbox: AsyncSandbox,
    asked: Run | RunCode,
    traceparent: str | None,
    on_stdout: Listener | None = None,
    on_stderr: Listener | None = None,
) -> Result:
    options = CodeOptions(
        timeout=asked.timeout, max_output=asked.max_output, traceparent=traceparent,
        on_stdout=on_stdout, on_stderr=on_stderr,
    )  # fmt: skip
    if isinstance(asked, RunCode):
        return await sandbox.run_code(asked.code, **options)
    return await sandbox.run(
        asked.command, stdin=asked.stdin, env=asked.env, cwd=asked.cwd, **options
    )


async def _while_it_waits(request: Request, running: Awaitable[T]) -> T:
    """A caller that hangs up ends its command."""
    work = asyncio.ensure_future(running)
    hang_up: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([work, hang_up], return_when=asyncio.FIRST_COMPLETED)
        if not work.done():
            raise SandtrailError("the caller hung up")
        return work.result()
    finally:
        work.cancel()
        hang_up.cancel()


async def _transfer(running: Awaitable[T]) -> T:
    try:
        return await running
    except OSError as error:
        kind = NotFoundError if error.errno == errno.ENOENT else SandtrailError
        raise kind(describe(error)) from error
