"""The JSON that Claude Code and Codex give their hooks."""

import hashlib
import json
import re
import time
from dataclasses import dataclass
from typing import Any, Final

from sandtrail.model.errors import SandtrailError
from sandtrail.model.records import SpanRecord
from sandtrail.model.tracecontext import TraceContext
from sandtrail.spans.loose_json import as_text, parsed

MAX_HOOK_BYTES: Final = 8 * 1024 * 1024
BEFORE: Final = "PreToolUse"
AFTER: Final = ("PostToolUse", "PostToolUseFailure")
PROMPT: Final = "UserPromptSubmit"
_PATCHED: Final = re.compile(r"(?m)^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)")
_MAX_FILES: Final = 1000


@dataclass(frozen=True)
class Hook:
    """One hook's JSON, read as a command, the files that it names, and a span."""

    fields: dict[str, Any]

    @classmethod
    def parse(cls, raw: bytes) -> "Hook":
        fields = parsed(raw)
        if not isinstance(fields, dict) or not isinstance(fields.get("hook_event_name"), str):
            raise SandtrailError("a hook is one JSON object, up to 8 MiB, with a hook_event_name")
        return cls(fields)

    @classmethod
    def of_arguments(cls, arguments: str | None) -> "Hook":
        """Read a tool call's arguments like a hook's. Those of a custom tool are plain text."""
        try:
            return cls({"tool_input": json.loads(arguments or "")})
        except (ValueError, RecursionError):
            return cls({"tool_input": {"command": arguments}})

    @property
    def event(self) -> str:
        return str(self.fields["hook_event_name"])

    @property
    def command(self) -> str | list[str] | None:
        command = self._input("command") or self._input("cmd") or self._input("code")
        if isinstance(several := self._input("commands"), list) and len(several) == 1:
            command = several[0]
        if isinstance(command, list):
            return [str(word) for word in command]
        return command if isinstance(command, str) else None

    @property
    def files(self) -> list[str]:
        """The files that a file tool or a patch names."""
        patch = self._input("command") or self._input("input") or self._input("patch")
        if isinstance(patch, str) and "*** Begin Patch" in patch:
            return [name.strip() for name in _PATCHED.findall(patch)[:_MAX_FILES]]
        path = self._input("file_path") or self._input("notebook_path") or self._input("path")
        return [path] if isinstance(path, str) else []

    @property
    def sources(self) -> list[str]:
        """The URL or the files that a tool was asked to read."""
        return [url] if isinstance(url := self._input("url"), str) else self.files

    @property
    def folder(self) -> object:
        return self._input("workdir") or self.fields.get("cwd")

    def span(self, trace_id: str, parent_id: str | None, now_ns: int) -> SpanRecord | None:
        """A tool's hooks before and after give the same span. Other hooks give none."""
        if self.event not in (BEFORE, *AFTER, PROMPT):
            return None
        text = {key: as_text(value) for key, value in self.fields.items()}
        is_prompt = self.event == PROMPT
        identity = text.get("tool_use_id") or [text.get("tool_name"), text.get("tool_input")]
        seed = json.dumps([trace_id, text.get("session_id"), now_ns if is_prompt else identity])
        took_ms = self.fields.get("duration_ms")
        took_ms = took_ms if isinstance(took_ms, int | float) and 0 < took_ms < 1e9 else 0
        return SpanRecord(
            trace_id=trace_id,
            span_id=hashlib.sha256(seed.encode()).hexdigest()[:16],
            parent_id=parent_id,
            name="prompt" if is_prompt else f"execute_tool {text.get('tool_name')}",
            source="hook",
            role="agent" if is_prompt else "tool",
            started_ns=now_ns - int(took_ms * 1e6),
            ended_ns=None if self.event == BEFORE else now_ns,
            conversation=text.get("session_id"),
            tool=text.get("tool_name"),
            tool_call_id=text.get("tool_use_id"),
            subagent=text.get("agent_id") and (text.get("agent_type") or "agent"),
            input=text.get("prompt" if is_prompt else "tool_input"),
            output=text.get("tool_response"),
            error=text.get("error"),
        )

    def _input(self, key: str) -> Any:
        tool_input = self.fields.get("tool_input")
        return tool_input.get(key) if isinstance(tool_input, dict) else None


def trace_of_session(session_id: object) -> str:
    """Derive a trace id from the session, for an agent that has no trace of its own."""
    return hashlib.sha256(json.dumps(session_id).encode()).hexdigest()[:32]


def hook_settings(command: str, agent: str) -> dict[str, Any]:
    events = [PROMPT, BEFORE, *AFTER] if agent == "claude" else [PROMPT, BEFORE, AFTER[0]]
    hooks = [{"hooks": [{"type": "command", "command": command, "timeout": 5}]}]
    return {"hooks": dict.fromkeys(events, hooks)}


def span_on_the_host(hook: Hook, traceparent: str | None) -> SpanRecord | None:
    given = TraceContext.parse(traceparent or "")
    trace_id = given.trace_id if given else trace_of_session(hook.fields.get("session_id"))
    return hook.span(trace_id, given.span_id if given else None, time.time_ns())
