"""Tells which of an OpenAI agent's tool calls a sandbox session is working for.

The framework gives a session neither, and its spans are missing or empty when tracing is off. The
call's `ToolContext` is always on the stack of the task that runs the tool, so it is found there.
"""

import asyncio
import contextlib
import inspect
from collections.abc import AsyncIterator
from typing import Any

from agents.tool_context import ToolContext

from sandtrail import AsyncSandbox, agent_run, tool_call
from sandtrail.sdk.tool_calls import Span
from sandtrail.spans.loose_json import as_dict, words_in


class ToolCalls:
    """Reports one session's runs and tool calls. A call ends with its task, or with the next."""

    def __init__(self, box: AsyncSandbox) -> None:
        self._box = box
        self._run: Span | None = None
        self._usage: object = None  # all contexts of one run share it
        self._open: dict[object, tuple[str, Span]] = {}  # by task: the call's id, and its span
        self._ending: set[asyncio.Task[None]] = set()
        self._lock = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def current(self) -> AsyncIterator[Span | None]:
        """Yields the tool call, if there is one. Anything else belongs to the run."""
        context, task = _tool_context(), asyncio.current_task()
        async with self._lock:
            run = await self._run_of(context)
            call = await self._call_of(context, task, run) if context and task else None
        with (call or run).current():
            yield call

    async def finish(self) -> None:
        for task in [*self._open]:
            self._end_call_of(task)
        await asyncio.gather(*self._ending)
        if run := self._run:
            self._run = self._usage = None
            await asyncio.to_thread(run.end)

    async def _run_of(self, context: ToolContext[Any] | None) -> Span:
        is_another = context and self._usage is not None and context.usage is not self._usage
        if is_another and not self._open:
            await self.finish()
        if not (run := self._run):
            run = agent_run(self._box)
            await asyncio.to_thread(run.begin)
            self._run = run
        if context and self._usage is None:
            self._usage, run.input = context.usage, _prompt_in(context)
        return run

    async def _call_of(self, context: ToolContext[Any], task: asyncio.Task[Any], run: Span) -> Span:
        call_id, call = self._open.get(task, (None, None))
        if call and call_id == context.tool_call_id:
            return call
        self._end_call_of(task)
        asked = (context.tool_name, context.tool_arguments, context.tool_call_id)
        call = tool_call(self._box, *asked, parent=run)
        self._open[task] = context.tool_call_id, call
        task.add_done_callback(self._end_call_of)
        await asyncio.gather(*self._ending)  # so that what came before is on record before it
        await asyncio.to_thread(call.begin)
        return call

    def _end_call_of(self, task: object) -> None:
        if found := self._open.pop(task, None):
            ending = asyncio.ensure_future(asyncio.to_thread(found[1].end))
            self._ending.add(ending)
            ending.add_done_callback(self._ending.discard)


def _tool_context() -> ToolContext[Any] | None:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__", "").startswith("agents."):
            for value in frame.f_locals.values():
                if isinstance(value, ToolContext):
                    return value
    return None


def _prompt_in(context: ToolContext[Any]) -> str | None:
    said = [item for item in map(as_dict, context.turn_input) if item.get("role") == "user"]
    return words_in(said[-1].get("content")) if said else None
