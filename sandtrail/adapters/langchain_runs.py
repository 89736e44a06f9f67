"""Follows LangChain's runs, so that a backend can tell which tool call it is working for.

LangChain gives a backend neither the tool call nor its result. Only a callback handler is told, so
one is added to every run. It reports nothing of a run that never uses a sandbox.
"""

import contextlib
import threading
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Final
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage, convert_to_messages
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers.context import register_configure_hook

from sandtrail import Sandbox, agent_run, tool_call
from sandtrail.sdk.ambient import is_langchain_traced
from sandtrail.sdk.tool_calls import Span

_MAX_UNREPORTED: Final = 1000  # tool calls that are kept until their run first uses a sandbox


@dataclass
class _Tool:
    name: str
    arguments: object
    call_id: str | None
    began_at: int = field(default_factory=time.monotonic_ns)
    ended_at: int | None = None
    result: object = None
    error: str | None = None
    span: Span | None = None


class _Run:
    """An outermost run, with all that runs inside it."""

    def __init__(self, inputs: object) -> None:
        self._inputs, self._began_at = inputs, time.monotonic_ns()
        self._recorded: tuple[Sandbox, Span] | None = None
        self._unreported: list[_Tool] = []
        self._lock = threading.Lock()  # tools run in threads

    def span_for(self, box: Sandbox, tool: _Tool | None) -> Span:
        with self._lock:
            if not self._recorded:
                run = agent_run(box, _prompt_in(self._inputs))
                run.begin(self._began_at)
                self._recorded = box, run
                for earlier in self._unreported:
                    self._report_whole(earlier)
            return self._span_of(tool, box) if tool else self._recorded[1]

    def tool_ended(self, tool: _Tool) -> None:
        tool.ended_at = time.monotonic_ns()
        if not tool.span and is_langchain_traced():
            return  # it has a span already, whose id we do not know
        with self._lock:
            if self._recorded:
                self._report_whole(tool)
            elif len(self._unreported) < _MAX_UNREPORTED:
                self._unreported.append(tool)

    def end(self, failure: BaseException | None) -> None:
        if self._recorded:
            self._recorded[1].end(failure)

    def _span_of(self, tool: _Tool, box: Sandbox) -> Span:
        assert self._recorded
        if not tool.span:
            run = self._recorded[1]
            tool.span = tool_call(box, tool.name, tool.arguments, tool.call_id, parent=run)
            tool.span.begin(tool.began_at)
        return tool.span

    def _report_whole(self, tool: _Tool) -> None:
        assert self._recorded
        if not tool.span:
            with self._recorded[1].current():  # not under the span of whatever runs by now
                self._span_of(tool, self._recorded[0])
        span = self._span_of(tool, self._recorded[0])
        span.result, span.error = tool.result, tool.error
        span.end(at=tool.ended_at)


class _Follower(BaseCallbackHandler):
    """Knows the outermost run of each chain and tool that is under way."""

    ignore_llm = ignore_chat_model = ignore_retriever = ignore_custom_event = True

    def __init__(self) -> None:
        self.running: dict[UUID | None, tuple[_Run, _Tool | None]] = {}
        self._outermost: set[UUID] = set()

    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **more: Any) -> None:
        self.running[run_id] = self._place_of(run_id, more.get("parent_run_id"), inputs)

    def on_tool_start(self, serialized: Any, input_str: str, *, run_id: UUID, **more: Any) -> None:
        run, _ = self._place_of(run_id, more.get("parent_run_id"), None)
        name, arguments = (serialized or {}).get("name", "tool"), more.get("inputs") or input_str
        self.running[run_id] = run, _Tool(name, arguments, more.get("tool_call_id"))

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **_: Any) -> None:
        self._end(run_id, None)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._end(run_id, error)

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        # A tool that changes the graph's state answers with a command, which holds its message.
        update = getattr(output, "update", None)
        if isinstance(update, dict) and isinstance(update.get("messages"), list):
            output = next(iter(update["messages"]), output)
        if isinstance(output, ToolMessage):
            self._end_tool(run_id, output.text, output.text if output.status == "error" else None)
        else:
            self._end_tool(run_id, output, None)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._end_tool(run_id, None, f"{type(error).__name__}: {error}")

    def _place_of(
        self, run_id: UUID, parent_id: UUID | None, inputs: object
    ) -> tuple[_Run, _Tool | None]:
        if place := self.running.get(parent_id):
            return place
        self._outermost.add(run_id)
        return _Run(inputs), None

    def _end_tool(self, run_id: UUID, result: object, error: str | None) -> None:
        try:
            if (place := self.running.get(run_id)) and (tool := place[1]):
                tool.result, tool.error = result, error
                place[0].tool_ended(tool)
        finally:
            self._end(run_id, None)

    def _end(self, run_id: UUID, failure: BaseException | None) -> None:
        if (place := self.running.pop(run_id, None)) and run_id in self._outermost:
            self._outermost.remove(run_id)
            place[0].end(failure)


_FOLLOWER: Final = _Follower()
register_configure_hook(ContextVar("sandtrail_follower", default=_FOLLOWER), inheritable=True)


def current_span(box: Sandbox) -> Span | None:
    """The tool call or else the run that the caller is in. Its first use reports it."""
    callbacks = (var_child_runnable_config.get() or {}).get("callbacks")
    place = _FOLLOWER.running.get(getattr(callbacks, "parent_run_id", None))
    return place[0].span_for(box, place[1]) if place else None


@contextlib.contextmanager
def under(span: Span | None) -> Iterator[None]:
    with span.current() if span else contextlib.nullcontext():
        yield


def _prompt_in(inputs: object) -> str | None:
    messages = inputs.get("messages") if isinstance(inputs, dict) else None
    try:
        said = convert_to_messages(messages if isinstance(messages, list) else [messages or ""])
    except (ValueError, NotImplementedError):
        return None
    return next((m.text for m in reversed(said) if m.type == "human"), None) or None
