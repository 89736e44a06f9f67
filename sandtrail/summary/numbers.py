"""Numbers a REF's calls from 1 by their start: its tool calls, and its commands outside any."""

import os
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Final

from sandtrail.model.account import Step
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import COMMAND_IN_SANDBOX, Event
from sandtrail.model.findings import Finding
from sandtrail.model.records import CallRecord, SandboxRecord, SpanRecord
from sandtrail.model.text import command_line, count, shorten
from sandtrail.summary.arguments import gist
from sandtrail.summary.steps import SpanKey, SpanTree

MIN_ID_CHARS: Final = 6
_ABOUT_CHARS: Final = 300
_CELLS: Final = ("cell", "javascript-cell", "typescript-cell")
_IMPOSED_STATUS: Final = 124
_FILE_VERBS: Final = {
    "read", "write", "list", "stat", "lstat", "exists", "mkdir", "move", "remove", "remove-tree",
    "watch", "watch-tree",
}  # fmt: skip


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

    @property
    def ended_ns(self) -> int | None:
        return self.step.ended_ns if self.step else self.commands[0].ended_ns

    @property
    def failure(self) -> str | None:
        """A tool that runs several commands has failed if its last one did."""
        if self.step and self.step.error:
            return shorten(self.step.error, _ABOUT_CHARS)
        if self.step and self.step.recorded_with and self.step.error == "":
            return None  # its caller says that it succeeded
        last = self.commands[-1 if self.step else 0] if self.commands else None
        if last and last.ended_by:
            return "killed on a finding" if last.ended_by == "rule" else f"{last.ended_by} limit"
        if last and _is_a_file_operation(last) and 0 < (last.exit_code or 0) < _IMPOSED_STATUS:
            return os.strerror(last.exit_code or 0).lower()
        return f"exit {last.exit_code}" if last and last.exit_code else None

    def about(self, sandboxes: list[SandboxRecord]) -> str:
        asked = gist(self.step, sandboxes) if self.step else ""
        asked = asked or "; ".join(map(command_of, self.commands[: 3 if self.step else 1]))
        return shorten(f"{self.step.name} {asked}".strip() if self.step else asked, _ABOUT_CHARS)


def _is_a_file_operation(call: CallRecord) -> bool:
    """The exit status of these is an errno."""
    return call.argv[:1] == [COMMAND_IN_SANDBOX] and not _FILE_VERBS.isdisjoint(call.argv[1:2])


def command_of(call: CallRecord) -> str:
    """As it was given, without the `sh -c` or the file transfer program that the SDK adds."""
    if len(call.argv) == 3 and call.argv[:2] == ["sh", "-c"]:
        return call.argv[2]
    if call.argv[2:] and call.argv[0] in _CELLS:  # its operation follows its code
        return command_line(call.argv[2:])
    return command_line(call.argv[call.argv[:1] == [COMMAND_IN_SANDBOX] :])


class CallNumbers:
    """Gives the numbers that `show` prints, and finds the call that `--call` names."""

    def __init__(
        self,
        sandboxes: list[SandboxRecord],
        calls: list[CallRecord],
        spans: list[SpanRecord],
        trace_id: str | None,
    ) -> None:
        self.tree = SpanTree(spans, calls, sandboxes)
        self.steps = self.tree.steps()
        self._tools = {
            key: NumberedCall(step.started_ns, step)
            for key, step in self.steps.items()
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
        here = (t for t in self._tools.values() if trace_id or (t.step and t.step.sandbox_id))
        self.all = sorted({*here, *self._of_commands.values()}, key=lambda c: (c.started_ns, c.ids))
        for number, numbered in enumerate(self.all, 1):
            numbered.number = number
            if numbered.step:
                numbered.step.number = number

    def of(self, call_id: str, trace_id: str | None, span_id: str | None) -> NumberedCall | None:
        """The call that an event or a change with this cause belongs to."""
        tool = self._tool_of(call_id, trace_id, span_id)
        return tool if tool and tool.number else self._of_commands.get(call_id)

    def of_event(self, event: Event) -> NumberedCall | None:
        tool = self.of_span((event.trace_id, event.span_id), event.sandbox_id)
        return tool or self._of_commands.get(event.call or "")

    def of_finding(self, finding: Finding) -> NumberedCall | None:
        return self.of_span((finding.trace_id, finding.span_id), finding.sandbox_id) or self.of(
            finding.call or "", finding.trace_id, finding.span_id
        )

    def of_span(self, key: SpanKey, sandbox_id: str | None) -> NumberedCall | None:
        """The tool call that a span is, repeats, or lies under."""
        tool = self._tools.get(self.tree.step_of(key, sandbox_id) or (None, None))
        return tool if tool and tool.number else None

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
            raise SandtrailError(f"{what} {text[:40]!r}; `sandtrail show` gives their numbers")
        return [numbered for numbered in self.all if not ids.isdisjoint(numbered.ids)]

    def _tool_of(
        self, call_id: str, trace_id: str | None, span_id: str | None
    ) -> NumberedCall | None:
        key = self.tree.step_of((trace_id, span_id), self._sandbox_of.get(call_id))
        return self._tools.get(key) if key else None
