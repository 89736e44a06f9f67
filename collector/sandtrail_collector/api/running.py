"""Routes that start sandboxes, and run commands and code in them."""

import asyncio
import errno
from collections.abc import Awaitable
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse

from sandtrail import AsyncSandbox, Result, SandboxRecord
from sandtrail.model.errors import NotFoundError, SandtrailError, describe
from sandtrail.sdk.ambient import traceparent_for
from sandtrail.sdk.exchange import MAX_FILE_BYTES, CodeOptions
from sandtrail_collector.api.access import Caller
from sandtrail_collector.api.schemas import BYTES, described
from sandtrail_collector.api.streaming import Listener, pieces
from sandtrail_collector.api.wire import JSON_LINES, as_json, body_of, parsed
from sandtrail_collector.ingest.audit import Audit
from sandtrail_collector.sandboxes.launcher import Launcher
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


def running_routes(launcher: Launcher, audit: Audit) -> APIRouter:
    routes = APIRouter()

    async def reach(ref: str, caller: Caller) -> AsyncSandbox:
        return await asyncio.to_thread(launcher.reach, ref, caller)

    async def answer(sandbox_id: str, caller: Caller, result: Result) -> RunAnswer:
        audit.note(caller, "run", sandbox_id, result.call)
        return await asyncio.to_thread(answer_of, result, sandbox_id)

    @routes.post("/execute", **described(CodeAnswer, Execute))
    async def execute(
        request: Request, caller: Caller, traceparent: _Traceparent = None
    ) -> Response:
        """Runs Python in a fresh sandbox. A cell that fails or times out is still a 200."""
        asked, trace = await parsed(request, Execute), traceparent_for(traceparent)
        wanted = Create(asked.template, workspace=asked.workspace, labels=asked.labels)
        fresh = await asyncio.to_thread(launcher.launch, wanted, caller, detached=False)
        try:
            sandbox = await reach(fresh.id, caller)
            result = await _while_it_waits(request, _call(sandbox, asked, trace))
        finally:
            await asyncio.shield(asyncio.to_thread(fresh.stop))
        return as_json(await answer(fresh.id, caller, result))

    @routes.post("/api/v1/sandboxes", **described(SandboxRecord, Create))
    async def create(request: Request, caller: Caller) -> Response:
        asked = await parsed(request, Create)
        sandbox = await asyncio.to_thread(launcher.launch, asked, caller, detached=True)
        audit.note(caller, "create", sandbox.id, asked.template)
        return as_json(sandbox._started())

    async def call(
        request: Request, caller: Caller, ref: str, asked: Run | RunCode, traceparent: str | None
    ) -> Response:
        sandbox, trace = await reach(ref, caller), traceparent_for(traceparent)

        async def run(out: Listener | None = None, err: Listener | None = None) -> RunAnswer:
            return await answer(sandbox.id, caller, await _call(sandbox, asked, trace, out, err))

        if JSON_LINES in request.headers.get("accept", ""):
            return StreamingResponse(pieces(run, asked.max_output), media_type=JSON_LINES)
        return as_json(await _while_it_waits(request, run()))

    @routes.post("/api/v1/sandboxes/{ref}/run", **described(RunAnswer, Run))
    async def run(
        request: Request, caller: Caller, ref: str, traceparent: _Traceparent = None
    ) -> Response:
        """With `Accept: application/x-ndjson`, the output comes as it is written."""
        return await call(request, caller, ref, await parsed(request, Run), traceparent)

    @routes.post("/api/v1/sandboxes/{ref}/run_code", **described(CodeAnswer, RunCode))
    async def run_code(
        request: Request, caller: Caller, ref: str, traceparent: _Traceparent = None
    ) -> Response:
        """Variables last from one call to the next. It can be streamed, as `run` can."""
        return await call(request, caller, ref, await parsed(request, RunCode), traceparent)

    @routes.post("/api/v1/sandboxes/{ref}/sync", **described(None))
    async def sync(caller: Caller, ref: str) -> None:
        await (await reach(ref, caller)).sync()

    @routes.get("/api/v1/sandboxes/{ref}/files", **described(BYTES))
    async def read_file(
        caller: Caller, ref: str, path: _Path, traceparent: _Traceparent = None
    ) -> Response:
        files = (await reach(ref, caller)).files
        content = await _transfer(files.read_bytes(path, traceparent=traceparent))
        return Response(content, media_type=BYTES)

    @routes.put("/api/v1/sandboxes/{ref}/files", **described(None, BYTES))
    async def write_file(
        request: Request, caller: Caller, ref: str, path: _Path, traceparent: _Traceparent = None
    ) -> None:
        files = (await reach(ref, caller)).files
        content = await body_of(request, MAX_FILE_BYTES)
        await _transfer(files.write(path, content, traceparent=traceparent))

    return routes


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
