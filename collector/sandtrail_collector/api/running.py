"""Routes that start sandboxes, and run commands and code in them."""

import asyncio
import base64
from typing import Any, cast

from fastapi import Request

from sandtrail import AsyncSandbox, Result, SandboxRecord
from sandtrail.model.api import Expose, Exposure
from sandtrail.model.errors import SandtrailError
from sandtrail.protocol.contexts import CodeContext
from sandtrail.sdk.ambient import traceparent_for
from sandtrail_collector.api.access import OPERATORS, USERS, Caller
from sandtrail_collector.api.parts import Daemon
from sandtrail_collector.api.routing import JSON_LINES, Routes, Traceparent
from sandtrail_collector.api.streaming import Listener, Stream, pieces, while_it_waits
from sandtrail_collector.sandboxes.requests import template_of
from sandtrail_collector.sandboxes.types import (
    CodeAnswer,
    Create,
    Deadline,
    Encoding,
    Execute,
    NewContext,
    NewLifetime,
    Run,
    RunAnswer,
    RunCode,
    answer_of,
)


def add_running_routes(routes: Routes, daemon: Daemon) -> None:
    launcher, reach = daemon.launcher, daemon.reach

    async def answer(
        sandbox_id: str, caller: Caller, result: Result, encoding: Encoding = "utf-8"
    ) -> RunAnswer:
        daemon.audit(caller, "run", sandbox_id, result.call)
        return await asyncio.to_thread(answer_of, result, sandbox_id, encoding)

    @routes.post("/execute", OPERATORS)
    async def execute(
        request: Request, caller: Caller, asked: Execute, traceparent: Traceparent = None
    ) -> CodeAnswer:
        """Runs Python in a fresh sandbox. A cell that fails or times out is still a 200."""
        trace = traceparent_for(traceparent)
        wanted = Create(template=asked.template, workspace=asked.workspace, labels=asked.labels)
        fresh = await asyncio.to_thread(launcher.launch, wanted, caller, detached=False)
        try:
            sandbox = AsyncSandbox.from_handle(fresh)
            result = await while_it_waits(request, _call(sandbox, asked, trace))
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
        encoding = asked.encoding if isinstance(asked, Run) else "utf-8"

        async def run(out: Listener | None = None, err: Listener | None = None) -> RunAnswer:
            result = await _call(sandbox, asked, trace, out, err)
            return await answer(sandbox.id, caller, result, encoding)

        if JSON_LINES in request.headers.get("accept", ""):
            if encoding != "utf-8":
                raise SandtrailError("to stream bytes, start a process and read its output")
            return Stream(pieces(run, asked.max_output), JSON_LINES)
        return await while_it_waits(request, run())

    @routes.post("/api/v1/sandboxes/{ref}/run", OPERATORS)
    async def run(
        request: Request, caller: Caller, ref: str, asked: Run, traceparent: Traceparent = None
    ) -> RunAnswer:
        """With `Accept: application/x-ndjson`, the output comes as it is written."""
        return cast(RunAnswer, await call(request, caller, ref, asked, traceparent))

    @routes.post("/api/v1/sandboxes/{ref}/run_code", OPERATORS)
    async def run_code(
        request: Request, caller: Caller, ref: str, asked: RunCode, traceparent: Traceparent = None
    ) -> CodeAnswer:
        """Variables last from one call to the next. It can be streamed, as `run` can."""
        return cast(CodeAnswer, await call(request, caller, ref, asked, traceparent))

    @routes.post("/api/v1/sandboxes/{ref}/sync", OPERATORS)
    async def sync(caller: Caller, ref: str) -> None:
        await (await reach(ref, caller)).sync()

    @routes.get("/api/v1/sandboxes/{ref}/lifetime", OPERATORS)
    async def lifetime(caller: Caller, ref: str) -> Deadline:
        return Deadline(await (await reach(ref, caller)).deadline_ns())

    @routes.put("/api/v1/sandboxes/{ref}/lifetime", OPERATORS)
    async def set_lifetime(caller: Caller, ref: str, asked: NewLifetime) -> Deadline:
        """It stops that long from now, whatever runs. Its idle timeout still counts."""
        await (sandbox := await reach(ref, caller)).set_lifetime(asked.seconds)
        daemon.audit(caller, "lifetime", sandbox.id, str(asked.seconds))
        return Deadline(await sandbox.deadline_ns())

    @routes.get("/api/v1/sandboxes/{ref}/contexts", OPERATORS)
    async def contexts(caller: Caller, ref: str) -> list[CodeContext]:
        return await (await reach(ref, caller)).contexts()

    @routes.post("/api/v1/sandboxes/{ref}/contexts", OPERATORS)
    async def create_context(caller: Caller, ref: str, asked: NewContext) -> CodeContext:
        """A kernel with variables of its own, for `context` in `run_code`."""
        sandbox = await reach(ref, caller)
        made = await sandbox.create_context(asked.name, language=asked.language, cwd=asked.cwd)
        daemon.audit(caller, "create context", sandbox.id, made.name)
        return made

    @routes.post("/api/v1/sandboxes/{ref}/contexts/{name}/restart", OPERATORS)
    async def restart_context(caller: Caller, ref: str, name: str) -> None:
        await (sandbox := await reach(ref, caller)).restart_context(name)
        daemon.audit(caller, "restart context", sandbox.id, name)

    @routes.delete("/api/v1/sandboxes/{ref}/contexts/{name}", OPERATORS)
    async def remove_context(caller: Caller, ref: str, name: str) -> None:
        await (sandbox := await reach(ref, caller)).remove_context(name)
        daemon.audit(caller, "remove context", sandbox.id, name)


async def _call(
    sandbox: AsyncSandbox,
    asked: Run | RunCode,
    traceparent: str | None,
    on_stdout: Listener | None = None,
    on_stderr: Listener | None = None,
) -> Result:
    options: dict[str, Any] = {
        "timeout": asked.timeout, "max_output": asked.max_output, "traceparent": traceparent,
        "on_stdout": on_stdout, "on_stderr": on_stderr, "env": asked.env, "cwd": asked.cwd,
    }  # fmt: skip
    if isinstance(asked, RunCode):
        return await sandbox.run_code(
            asked.code, language=asked.language, context=asked.context, **options
        )
    stdin: str | bytes | None = asked.stdin
    if stdin and asked.encoding == "base64":
        try:
            stdin = base64.b64decode(stdin, validate=True)
        except ValueError as error:
            raise SandtrailError("with that encoding, stdin must be base64") from error
    return await sandbox.run(asked.command, stdin=stdin, user=asked.user, **options)
