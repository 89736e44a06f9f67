"""Collects the spans of one session of a transcript, and writes them in OTLP's JSON.

A span's id comes from its key, and a later import replaces the span that has the same id. So a key
must stay the same as the transcript grows, and from one version of Sandtrail to the next.
"""

import hashlib
import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Final

from sandtrail.model.text import well_formed
from sandtrail.spans.hooks import trace_of_session
from sandtrail.spans.loose_json import as_text, dicts_in

SERVICE: Final = "sandtrail.transcript"
KEY: Final = "sandtrail.transcript.key"
SUBAGENT: Final = "sandtrail.subagent"
NOTICE: Final = "notice"  # text in the conversation that is no prompt, reply or result


def span_id_of(session: object, key: object) -> str:
    return hashlib.sha256(json.dumps([session, key]).encode()).hexdigest()[:16]


def text_of(content: object) -> str:
    """The text of a message or result. Of an image or a document, only its kind is kept."""
    if not isinstance(content, list | dict):
        return as_text(content) or ""
    parts = dicts_in(content) if isinstance(content, list) else [content]
    return "\n".join(map(_part_as_text, parts))


def _part_as_text(part: dict[str, Any]) -> str:
    if "text" in part:
        return as_text(part["text"]) or ""
    kind = str(part.get("type"))
    return f"[{kind}]" if kind.endswith(("image", "document", "audio")) else as_text(part) or ""


@dataclass
class Span:
    """A prompt, model call, tool call or notice."""

    operation: str
    started_ns: int
    ended_ns: int | None
    attributes: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    words: list[str] = field(default_factory=list)
    requests: list[dict[str, str | None]] = field(default_factory=list)

    def count_tokens(self, given: object, made: object) -> None:
        """The counts of a streamed reply only rise."""
        for side, number in (("input", given), ("output", made)):
            key = f"gen_ai.usage.{side}_tokens"
            if type(number) is int and 0 <= number < 2**63:
                self.attributes[key] = max(number, self.attributes.get(key, 0))


class Session:
    """One session's spans, by key. Its sub-agents belong to it."""

    def __init__(self, session_id: str) -> None:
        self.id = session_id
        self.spans: dict[str, Span] = {}
        self.subagent: str | None = None  # whose line is being read
        self._uses = Counter[str]()

    def prompt(self, words: str, now: int) -> None:
        if not words:
            return
        if self.subagent:
            self.notice(f"prompt {now}", "", now)
        said = json.dumps([{"role": "user", "content": words}], ensure_ascii=False)
        self._add(self.key_at("prompt", now), Span("invoke_agent", now, now, {"input.value": said}))

    def notice(self, key: str, words: str, now: int) -> None:
        """Also replaces what an earlier version took for a prompt or model call under this key."""
        if key in self.spans and words:
            key = self.key_at(NOTICE, now)
        if key not in self.spans:
            self._add(key, Span(NOTICE, now, now, {"input.value": words}))

    def chat(self, key: str, model: object, started_ns: int, now: int) -> Span:
        span = self.spans.get(key)
        if not span or span.operation == NOTICE:
            span = self._add(key, Span("chat", min(started_ns, now), now))
        span.ended_ns, span.attributes["gen_ai.request.model"] = now, as_text(model)
        return span

    def call(
        self, call_id: object, tool: object, given: object, now: int, asked_in: Span | None = None
    ) -> None:
        if f"tool {call_id}" in self.spans:
            return
        named = {"name": tool, "call.id": call_id, "call.arguments": given}
        attributes = {f"gen_ai.tool.{key}": as_text(value) for key, value in named.items()}
        self._add(f"tool {call_id}", Span("execute_tool", now, None, attributes))
        if asked_in:
            asked_in.requests.append({"id": as_text(call_id), "name": as_text(tool)})

    def result(self, call_id: object, said: str, now: int, error: str | None) -> None:
        """Several lines may report one result. The last text counts, and the first failure."""
        self.call(call_id, "unknown", None, now)  # a transcript can begin after the call
        span = self.spans[f"tool {call_id}"]
        span.ended_ns, span.error = now, span.error or error
        if said:
            span.attributes["gen_ai.tool.call.result"] = said

    def key_at(self, kind: str, now: int) -> str:
        """A new key for what has only a time, which other lines and sub-agents may share."""
        key = f"{kind} {now} {self.subagent}" if self.subagent else f"{kind} {now}"
        self._uses[key] += 1
        return key if self._uses[key] == 1 else f"{key} #{self._uses[key]}"

    def in_otlp(self) -> list[dict[str, Any]]:
        return [self._in_otlp(key, span) for key, span in self.spans.items()]

    def _add(self, key: str, span: Span) -> Span:
        span.attributes[SUBAGENT] = self.subagent
        self.spans[key] = span
        return span

    def _in_otlp(self, key: str, span: Span) -> dict[str, Any]:
        key = well_formed(key)
        attributes = span.attributes | {
            "gen_ai.operation.name": span.operation,
            "gen_ai.conversation.id": self.id,
            "ai.response.text": "\n".join(filter(None, span.words)),
            "ai.response.toolCalls": span.requests or None,
            KEY: key,
        }
        return {
            "traceId": trace_of_session(self.id),
            "spanId": span_id_of(self.id, key),
            "name": span.operation,
            "startTimeUnixNano": span.started_ns,
            "endTimeUnixNano": max(span.started_ns, span.ended_ns) if span.ended_ns else 0,
            "status": {"code": 2, "message": well_formed(span.error)} if span.error else {},
            "attributes": [
                {"key": name, "value": _value(value)}
                for name, value in attributes.items()
                if value not in (None, "")
            ],
        }


def _value(value: object) -> dict[str, object]:
    if type(value) is int:
        return {"intValue": value}
    return {"stringValue": well_formed(as_text(value) or "")}
