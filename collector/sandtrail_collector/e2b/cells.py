"""E2B's code interpreter: cells, answered in lines of JSON, and their contexts."""

import asyncio
import json
import time
import uuid
from typing import Any, Final

import msgspec
from starlette.responses import Response

from sandtrail.protocol.contexts import CodeContext, Language
from sandtrail.sdk.exchange import CallOptions, OutputOptions
from sandtrail.sdk.result import CodeResult, Result
from sandtrail_collector.api.routing import JSON_LINES
from sandtrail_collector.e2b import wire
from sandtrail_collector.e2b.calls import SHELL_COMMAND, Call, absolute
from sandtrail_collector.e2b.connect import Handler, Message
from sandtrail_collector.e2b.registry import Registry

MAX_WAITING_CHARS: Final = 16 * 2**20  # of output that the client has yet to take
_MAX_WAITING_PIECES: Final = 10_000
_LANGUAGES: Final[dict[str, Language]] = {
    "python": "python",
    "javascript": "javascript",
    "js": "javascript",
    "typescript": "typescript",
    "ts": "typescript",
}
_FORMATS: Final = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
}


class _Options(CallOptions, OutputOptions):
    pass


class _Cell(msgspec.Struct):
    code: str
    context_id: str | None = None
    language: str | None = None
    env_vars: dict[str, str] | None = None


class _NewContext(msgspec.Struct):
    language: str | None = None
    cwd: str | None = None


class Output:
    """A cell's output on its way to the client. What a slow one has no room for is counted."""

    def __init__(self) -> None:
        self._pieces: list[Message] = []
        self._chars = self._left_out = 0
        self.has_news = asyncio.Event()

    def add(self, stream: str, text: str) -> None:
        is_full = self._chars > MAX_WAITING_CHARS or len(self._pieces) >= _MAX_WAITING_PIECES
        if is_full:
            self._left_out += len(text)
        else:
            self._chars += len(text)
            self._pieces.append(_piece(stream, text))
        self.has_news.set()

    def take(self) -> list[Message]:
        pieces = self._pieces
        if self._left_out:
            pieces.append(_piece("stderr", f"\n[… {self._left_out:,} characters left out …]\n"))
        self._pieces, self._chars, self._left_out = [], 0, 0
        self.has_news.clear()
        return pieces


class Interpreter:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def routes(self) -> list[tuple[str, str, Handler]]:
        return [
            ("POST", "/execute", self._execute),
            ("GET", "/contexts", _list_contexts),
            ("POST", "/contexts", _create_context),
            ("POST", "/contexts/{id}/restart", self._restart_context),
            ("DELETE", "/contexts/{id}", self._remove_context),
        ]

    async def _execute(self, call: Call) -> Response:
        """The client keeps the timeout: it hangs up, which interrupts the cell."""
        cell, output = await wire.body_as(call.request, _Cell), Output()
        env, is_bash = dict(cell.env_vars or {}), (cell.language or "").lower() == "bash"
        traceparent = call.traceparent(env)
        options = _Options(
            env=env,
            traceparent=traceparent,
            max_output=0,  # it is all passed on as it comes
            on_stdout=lambda text: output.add("stdout", text),
            on_stderr=lambda text: output.add("stderr", text),
        )
        context = "bash" if is_bash else cell.context_id or _language_of(cell.language)
        if cell.context_id and context not in (known.name for known in await call.box.contexts()):
            raise wire.Refusal(404, f"there is no context {context[:100]}")

        async def run() -> Result:
            if is_bash:
                return await call.box.run(
                    ["bash", "-c", cell.code], operation=[*SHELL_COMMAND, cell.code], **options
                )
            if cell.context_id:
                return await call.box.run_code(cell.code, context=context, **options)
            language = _language_of(cell.language)
            return await call.box.run_code(cell.code, language=language, **options)

        async def produce(write: wire.Write) -> None:
            async def send(messages: list[Message]) -> None:
                # In ASCII, because the Python SDK also ends a line at U+0085 and U+2028.
                await write("".join(f"{json.dumps(message)}\n" for message in messages).encode())

            running = asyncio.create_task(run())
            running.add_done_callback(lambda _: output.has_news.set())
            try:
                count = self._count(call, context)
                await send([{"type": "number_of_executions", "execution_count": count}])
                while not running.done():
                    await output.has_news.wait()
                    await send(output.take())
                call.audit((result := running.result()).call)
                ending = _ending_of(result)
            except wire.FAILURES as error:
                ending = [_error("SandtrailError", wire.message_of(error))]
            finally:
                running.cancel()
            await send([*output.take(), *ending, {"type": "end_of_execution"}])

        return wire.Stream(JSON_LINES, produce)

    def _count(self, call: Call, context: str) -> int:
        entry = call.sandbox.entry
        entry.cells_run[context] = entry.cells_run.get(context, 0) + 1
        self._registry.save(entry)
        return entry.cells_run[context]

    async def _restart_context(self, call: Call) -> Response:
        await call.box.restart_context(call.request.path_params["id"])
        return self._count_anew(call)

    async def _remove_context(self, call: Call) -> Response:
        await call.box.remove_context(call.request.path_params["id"])
        return self._count_anew(call)

    def _count_anew(self, call: Call) -> Response:
        call.sandbox.entry.cells_run.pop(call.request.path_params["id"], None)
        self._registry.save(call.sandbox.entry)
        return Response(status_code=204)


async def _list_contexts(call: Call) -> Response:
    return wire.as_json([_described(context) for context in await call.box.contexts()])


async def _create_context(call: Call) -> Response:
    asked = await wire.body_as(call.request, _NewContext)
    language, cwd = _language_of(asked.language), absolute(asked.cwd or "")
    return wire.as_json(_described(await call.box.create_context(str(uuid.uuid4()), language, cwd)))


def _described(context: CodeContext) -> Message:
    return {"id": context.name, "language": context.language, "cwd": absolute(context.cwd)}


def _language_of(name: str | None) -> Language:
    if not (language := _LANGUAGES.get((name or "python").lower().strip())):
        raise wire.unsupported(
            f"a kernel for {str(name)[:40]}", "it has python, javascript and typescript"
        )
    return language


def _piece(stream: str, text: str) -> Message:
    return {"type": stream, "text": text, "timestamp": time.time_ns()}


def _error(name: str, value: str, traceback: str = "") -> Message:
    return {"type": "error", "name": name, "value": value, "traceback": traceback}


def _ending_of(result: Result) -> list[Message]:
    if not isinstance(result, CodeResult):
        return [_error("ExitStatus", str(result.exit_code))] if result.exit_code else []
    ending = [as_result(bundle, is_main=bundle is result.value) for bundle in result.results]
    if error := result.error:
        ending.append(_error(error.name, error.value, error.traceback))
    return ending


def as_result(bundle: dict[str, Any], *, is_main: bool) -> Message:
    result = {_FORMATS[kind]: data for kind, data in bundle.items() if kind in _FORMATS}
    text = result.get("text")
    if isinstance(text, str) and len(text) > 1 and text[0] == text[-1] in "'\"":
        result["text"] = text[1:-1]  # E2B gives a string without its quotes
    if extra := {kind: data for kind, data in bundle.items() if kind not in _FORMATS}:
        result["extra"] = extra
    return result | {"type": "result", "is_main_result": is_main}
