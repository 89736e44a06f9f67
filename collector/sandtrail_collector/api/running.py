"""Routes that start sandboxes, and run commands and code in them."""

import asyncio
import errno
from collections.abc import Awaitable
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Header, Query, Request, Response

from sandtrail import AsyncSandbox, Result, SandboxRecord
from sandtrail.errors import NotFoundError, SandtrailError, describe
from sandtrail.sdk.ambient import traceparent_for
from sandtrail.sdk.exchange import MAX_FILE_BYTES
from sandtrail.service_types import CodeAnswer, Create, Execute, Run, RunAnswer, RunCode, answer_of
from sandtrail_collector.api.access import Caller
from sandtrail_collector.api.schemas import BYTES, described
from sandtrail_collector.api.wire import as_json, body_of, parsed
from sandtrail_collector.audit import Audit
from sandtrail_collector.service.launcher import Launcher

T = TypeVar("T")
_Traceparent = Annotated[str | None, Header()]
_Path = Annotated[str, Query(min_length=1, max_length=4096)]


def running_routes(launcher: Launcher, audit: Audit) -> APIRouter:
    routes = APIRouter()

    async def reach(ref: str, caller: Caller) -> AsyncSandbox:
        return await asyncio.to_thread(launcher.reach, ref, caller)

    async def answer(sandbox_id: str, caller: Caller, result: Result) -> Response:
        audit.note(caller, "run", sandbox_id, result.call)
        return as_json(await asyncio.to_thread(answer_of, result, sandbox_id))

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
            result = await _while_it_waits(request, _cell(sandbox, asked, trace))
        finally:
            await asyncio.shield(asyncio.to_thread(fresh.stop))
        return await answer(fresh.id, caller, result)

    @routes.post("/api/v1/sandboxes", **described(SandboxRecord, Create))
    async def create(request: Request, caller: Caller) -> Response:
        asked = await parsed(request, Create)
        sandbox = await asyncio.to_thread(launcher.launch, asked, caller, detached=True)
        audit.note(caller, "create", sandbox.id, asked.template)
        return as_json(sandbox._started())

    @routes.post("/api/v1/sandboxes/{ref}/run", **described(RunAnswer, Run))
    async def run(
        request: Request, caller: Caller, ref: str, traceparent: _Traceparent = None
    ) -> Response:
        asked, sandbox = await parsed(request, Run), await reach(ref, caller)
        running = sandbox.run(
            asked.command, timeout=asked.timeout, max_output=asked.max_output, stdin=asked.stdin,
            env=asked.env, cwd=asked.cwd, traceparent=traceparent,
        )  # fmt: skip
        return await answer(sandbox.id, caller, await _while_it_waits(request, running))

    @routes.post("/api/v1/sandboxes/{ref}/run_code", **described(CodeAnswer, RunCode))
    async def run_code(
        request: Request, caller: Caller, ref: str, traceparent: _Traceparent = None
    ) -> Response:
        """Variables last from one call to the next."""
        asked, sandbox = await parsed(request, RunCode), await reach(ref, caller)
        result = await _while_it_waits(request, _cell(sandbox, asked, traceparent))
        return await answer(sandbox.id, caller, result)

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


async def _cell(sandbox: AsyncSandbox, asked: RunCode, traceparent: str | None) -> Result:
    return await sandbox.run_code(
        asked.code, timeout=asked.timeout, max_output=asked.max_output, traceparent=traceparent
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
