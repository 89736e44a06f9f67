"""Numbers a REF's calls from 1 by their start: its tool calls, and its commands outside any."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Final

from sandtrail.model.account import Step
from sandtrail.model.errors import SandtrailError
from sandtrail.model.records import CallRecord, SandboxRecord, SpanRecord
from sandtrail.model.text import count
from sandtrail.summary.steps import SpanTree

MIN_ID_CHARS: Final = 6


@dataclass(eq=False)
class NumberedCall:
    started_ns: int
    step: Step | None = None  # if it is a tool call
    commands: list[CallRecord] = field(default_factory=list)
    number: int = 0

    @property
    def ids(self) -> list[str]:
        own = [self.step.span_id] if self.step else []
        return own + [id for call in self.commands for id in (call.id, call.span_id)]


class CallNumbers:
    """Gives the numbers that `diff` prints, and finds the call that `--call` names."""

    def __init__(
        self,
        sandboxes: list[SandboxRecord],
        calls: list[CallRecord],
        spans: list[SpanRecord],
        trace_id: str | None,
    ) -> None:
        self._tree = SpanTree(spans, calls, sandboxes)
        self._tools = {
            key: NumberedCall(step.started_ns, step)
            for key, step in self._tree.steps().items()
            if step.kind == "tool"
        }
        self._of_commands: dict[str, NumberedCall] = {}
        self._sandbox_of = {call.id: call.sandbox_id for call in calls}
        ids = {sandbox.id for sandbox in sandboxes}
        parents = {sandbox.id: sandbox.parent for sandbox in sandboxes if sandbox.parent in ids}
        latest: dict[tuple[str | None, str], NumberedCall] = {}  # by sandbox and trace
        for call in sorted(calls, key=lambda call: call.started_ns):
            # A child's command is part of the call that asked for it.
            numbered = (
                self._tool_of(call.id, call.trace_id, call.span_id)
                or latest.get((parents.get(call.sandbox_id), call.trace_id))
                or NumberedCall(call.started_ns)
            )
            numbered.commands.append(call)
            self._of_commands[call.id] = latest[call.sandbox_id, call.trace_id] = numbered
        # A trace's other tool calls may have run in other sandboxes.
        here = (t for t in self._tools.values() if trace_id or (t.step and t.step.reported_by))
        self.all = sorted({*here, *self._of_commands.values()}, key=lambda c: (c.started_ns, c.ids))
        for number, numbered in enumerate(self.all, 1):
            numbered.number = number

    def of(self, call_id: str, trace_id: str | None, span_id: str | None) -> NumberedCall | None:
        """The call that an event or a change with this cause belongs to."""
        tool = self._tool_of(call_id, trace_id, span_id)
        return tool if tool and tool.number else self._of_commands.get(call_id)

    def find(self, text: str) -> Collection[NumberedCall]:
        """Find by number, or by the start of a call's or span's id. Commands may share a span."""
        text = text.strip().lower()
        if text.isdecimal() and len(text) < MIN_ID_CHARS:
            if not 1 <= int(text) <= len(self.all):
                total = count(len(self.all), "call")
                raise SandtrailError(f"there is no call {text}; it has {total}")
            return [self.all[int(text) - 1]]
        if len(text) < MIN_ID_CHARS:
            raise SandtrailError(
                f"--call takes a call's number, or at least {MIN_ID_CHARS} characters of its id"
            )
        ids = {id for numbered in self.all for id in numbered.ids if id.startswith(text)}
        if len(ids) != 1:
            what = "several calls' ids start with" if ids else "no call or span here is"
            raise SandtrailError(f"{what} {text[:40]!r}; `sandtrail diff` gives their numbers")
        return [numbered for numbered in self.all if not ids.isdisjoint(numbered.ids)]

    def _tool_of(
        self, call_id: str, trace_id: str | None, span_id: str | None
    ) -> NumberedCall | None:
        key = self._tree.step_of((trace_id, span_id), self._sandbox_of.get(call_id))
        return self._tools.get(key) if key else None
