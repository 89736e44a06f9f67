"""Claude Code's and Codex's transcripts, as spans in OTLP's JSON.

Neither format is stable, so lines that are not understood are passed over.
"""

import datetime
import hashlib
import json
from dataclasses import dataclass, field
from typing import Any

from sandtrail.model.text import well_formed
from sandtrail.spans.hooks import trace_of_session
from sandtrail.spans.loose_json import as_dict, as_text, dicts_in, words_in

_Line = dict[str, Any]
_CODEX_CALLS = ("function_call", "custom_tool_call", "local_shell_call")
# What Codex's code mode does through its tools is in these items alone.
_CODEX_ITEMS = {
    "CommandExecution": ("Bash", "command", "aggregated_output"),
    "FileChange": ("apply_patch", "changes", "stdout"),
    "McpToolCall": ("mcp", "arguments", "result"),
}


@dataclass
class _Span:
    operation: str
    started_ns: int
    ended_ns: int
    attributes: dict[str, Any] = field(default_factory=dict)
    error: str | None = None


def is_transcript(lines: list[Any]) -> bool:
    return any(_session_of(line) for line in lines[:50] if isinstance(line, dict))


def spans_of_transcript(lines: list[Any]) -> list[dict[str, Any]]:
    readers: dict[str, _Session] = {}
    session = None
    for line in (line for line in lines if isinstance(line, dict)):
        session = _session_of(line) or session
        if session and (time_ns := _time_of(line)):
            reader = readers.setdefault(session, _Session())
            (reader.codex if "payload" in line else reader.claude)(line, time_ns)
            reader.last_ns = time_ns
    return [
        _in_otlp(session, key, span)
        for session, reader in readers.items()
        for key, span in reader.spans.items()
    ]


class _Session:
    """Collects one session's spans from the lines of its transcript."""

    def __init__(self) -> None:
        self.spans: dict[str, _Span] = {}
        self.last_ns = 0
        self._model: str | None = None

    def claude(self, line: _Line, now: int) -> None:
        message = as_dict(line.get("message"))
        blocks = dicts_in(message.get("content"))
        if line.get("type") == "assistant":
            usage = as_dict(message.get("usage"))
            counts = [
                n for key, n in usage.items() if key.endswith("input_tokens") and type(n) is int
            ]
            self._model = as_text(message.get("model"))
            span = self._chat(str(message.get("id")), now, words_in(message.get("content")))
            span.attributes["gen_ai.usage.input_tokens"] = sum(counts)
            span.attributes["gen_ai.usage.output_tokens"] = usage.get("output_tokens")
            for block in (block for block in blocks if block.get("type") == "tool_use"):
                self._call(block.get("id"), block.get("name"), block.get("input"), now)
        elif line.get("type") == "user" and not line.get("isMeta"):
            for block in (block for block in blocks if block.get("type") == "tool_result"):
                said = words_in(block.get("content"))
                self._result(block.get("tool_use_id"), said, now, bool(block.get("is_error")))
            self._prompt(words_in(message.get("content")), now)

    def codex(self, line: _Line, now: int) -> None:
        payload = as_dict(line["payload"])
        kind, item = str(payload.get("type")), as_dict(payload.get("item"))
        if line.get("type") == "turn_context":
            self._model = as_text(payload.get("model"))
        elif kind == "user_message" or item.get("type") == "UserMessage":
            self._prompt(words_in(payload.get("message") or item.get("content")), now)
        elif kind == "message" and payload.get("role") == "assistant":
            self._chat(str(now), now, words_in(payload.get("content")))
        elif kind in _CODEX_CALLS:
            given = payload.get("arguments") or payload.get("input") or payload.get("action")
            self._call(payload.get("call_id"), payload.get("name") or "shell", given, now)
        elif kind.endswith("_call_output"):
            self._result(payload.get("call_id"), words_in(payload.get("output")), now, False)
        elif (known := _CODEX_ITEMS.get(str(item.get("type")))) and kind == "item_completed":
            tool, asked, said = known
            began = payload.get("started_at_ms")
            began = began * 10**6 if type(began) is int and 0 < began * 10**6 <= now else now
            self._call(item.get("id"), item.get("tool") or tool, {asked: item.get(asked)}, began)
            has_failed = item.get("status") == "failed"
            self._result(item.get("id"), as_text(item.get(said)), now, has_failed)

    def _prompt(self, words: str, now: int) -> None:
        if words:
            said = json.dumps([{"role": "user", "content": words}])
            self.spans[f"prompt {now}"] = _Span("invoke_agent", now, now, {"input.value": said})

    def _chat(self, key: str, now: int, words: str) -> _Span:
        """Add to an answer's span: each of its blocks has a line of its own."""
        span = self.spans.setdefault(f"chat {key}", _Span("chat", self.last_ns or now, now))
        span.ended_ns, span.attributes["gen_ai.request.model"] = now, self._model
        span.attributes["ai.response.text"] = span.attributes.get("ai.response.text", "") + words
        return span

    def _call(self, call_id: object, tool: object, given: object, now: int) -> None:
        named = {"name": tool, "call.id": call_id, "call.arguments": given}
        attributes = {f"gen_ai.tool.{key}": as_text(value) for key, value in named.items()}
        span = _Span("execute_tool", now, now, attributes, "no result is in the transcript")
        self.spans.setdefault(f"tool {call_id}", span)

    def _result(self, call_id: object, said: str | None, now: int, has_failed: bool) -> None:
        if span := self.spans.get(f"tool {call_id}"):
            span.ended_ns, span.error = now, "the tool failed" if has_failed else None
            span.attributes["gen_ai.tool.call.result"] = said


def _in_otlp(session: str, key: str, span: _Span) -> dict[str, Any]:
    attributes = span.attributes | {
        "gen_ai.operation.name": span.operation,
        "gen_ai.conversation.id": session,
    }
    return {
        "traceId": trace_of_session(session),
        "spanId": hashlib.sha256(json.dumps([session, key]).encode()).hexdigest()[:16],
        "name": span.operation,
        "startTimeUnixNano": span.started_ns,
        "endTimeUnixNano": max(span.started_ns, span.ended_ns),
        "status": {"code": 2, "message": span.error} if span.error else {},
        "attributes": [
            {"key": name, "value": _value(value)}
            for name, value in attributes.items()
            if value not in (None, "")
        ],
    }


def _value(value: object) -> dict[str, object]:
    if type(value) is int and 0 <= value < 2**63:
        return {"intValue": value}
    return {"stringValue": well_formed(as_text(value) or "")}


def _session_of(line: _Line) -> str | None:
    meta = as_dict(line.get("payload")) if line.get("type") == "session_meta" else {}
    session = line.get("sessionId") or meta.get("session_id") or meta.get("id")
    return session if isinstance(session, str) else None


def _time_of(line: _Line) -> int | None:
    try:
        moment = datetime.datetime.fromisoformat(line["timestamp"])
    except (KeyError, TypeError, ValueError):
        return None
    seconds = moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()
    return round(seconds * 1e6) * 1000 if 0 < seconds < 9e9 else None
