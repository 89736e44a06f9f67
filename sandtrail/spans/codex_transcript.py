"""Reads the lines of a Codex rollout, which is its name for a transcript."""

import re
from typing import Any, Final

from sandtrail.spans.loose_json import as_dict, as_text, parsed, words_in
from sandtrail.spans.session import NOTICE, Session, Span, text_of

_Fields = dict[str, Any]
_FAILED: Final = "the tool failed"
# What code mode does through its tools is in these items alone: the tool, its input and its output.
_ITEMS: Final = {
    "CommandExecution": ("Bash", "command", "aggregated_output"),
    "FileChange": ("apply_patch", "changes", "stdout"),
    "McpToolCall": ("mcp", "arguments", "result"),
    "Extension": ("extension", "action", "results"),
}
# The provider runs these, so no line with a result follows.
_HOSTED: Final = ("web_search_call", "image_generation_call")
# Codex writes these in the user's name.
_NOT_TYPED: Final = re.compile(
    r"\s*(<(environment_context|user_instructions|turn_aborted|user_action|skill)>|# AGENTS\.md)"
)
# A result has no field for failure. Only its start is read: the rest is the command's own output.
_EXIT_CODE: Final = re.compile(
    r"(?:(?:Chunk ID|Wall time): .*\n){0,2}(?:Exit code:|Process exited with code) (-?\d{1,10})\b"
)
_FAILURE: Final = re.compile(
    r"apply_patch verification failed|failed in sandbox|failed to parse function arguments"
    r"|(exec_command|write_stdin) failed|execution error|tool call error"
    r"|unsupported (custom tool )?call"
    r"|(exec command|patch) rejected|aborted($| by user)|Wall time: .*\naborted|Script failed"
    r"|error: (Failed to find|invalid (hunk|patch))"
)


def is_prompt_event(line: _Fields) -> bool:
    payload = as_dict(line.get("payload"))
    kinds = (payload.get("type"), as_dict(payload.get("item")).get("type"))
    return kinds[0] == "user_message" or kinds == ("item_completed", "UserMessage")


class CodexReader:
    """Nothing marks a model call. It is a run of the model's items, with one count of tokens.

    That count comes before the items, after them, or after their results, depending on the version.
    """

    def __init__(self, session: Session, *, has_prompt_events: bool) -> None:
        self._session = session
        self._has_prompt_events = has_prompt_events
        self._model: object = None
        self._asked_ns = 0  # when the model was last given something
        self._open: Span | None = None  # the call that further items belong to
        self._uncounted: Span | None = None  # the call that the next count belongs to
        self._total: _Fields = {}
        self._last_prompt: tuple[str, str] | None = None
        self._waiting: list[object] = []  # the tool calls of this turn

    def read(self, line: _Fields, now: int) -> None:
        payload = as_dict(line.get("payload", line))  # early versions have no envelope
        kind = str(payload.get("type"))
        if line.get("type") in ("turn_context", "compacted"):
            self._model = payload.get("model") or self._model
            self._open = self._uncounted = None
        elif is_prompt_event(line):
            said = payload.get("message") or as_dict(payload.get("item")).get("content")
            self._prompt(kind, text_of(said) or "[image]" * bool(payload.get("images")), now)
        elif line.get("type") == "event_msg":
            self._event(kind, payload, now)
        elif kind == "message":
            self._message(payload, now)
        elif kind.endswith("_call"):
            self._call(kind, payload, now)
        elif kind.endswith("_output"):
            said, error = _outcome(payload.get("output", payload.get("tools")))
            self._session.result(payload.get("call_id"), said, now, error)
            self._open, self._asked_ns = None, now

    def _event(self, kind: str, event: _Fields, now: int) -> None:
        item = as_dict(event.get("item"))
        if kind == "token_count":
            self._count(as_dict(event.get("info")), now)
        elif kind == "item_completed" and str(item.get("type")) in _ITEMS:
            self._item(item, event.get("started_at_ms"), now)
        elif kind in ("exec_command_end", "patch_apply_end", "mcp_tool_call_end"):
            self._item(_as_item(kind, event), None, now)
        elif kind == "error" or (kind == "task_complete" and event.get("error")):
            cause = as_dict(event.get("error")) or event
            self._reply(now).error = as_text(cause.get("message")) or "error"
        elif kind == "turn_aborted":
            for call_id in self._waiting:
                if self._session.spans[f"tool {call_id}"].ended_ns is None:
                    self._session.result(call_id, "", now, "interrupted")
            self._waiting.clear()

    def _prompt(self, form: str, words: str, now: int) -> None:
        last, self._last_prompt = self._last_prompt, (form, words)
        if last and last[0] != form and last[1] == words:  # one prompt, as an event and as an item
            self._session.notice(f"prompt {now}", "", now)
            return
        self._session.prompt(words, now)
        self._open, self._uncounted, self._asked_ns = None, None, now

    def _message(self, message: _Fields, now: int) -> None:
        if message.get("role") == "assistant":
            self._reply(now).words.append(words_in(message.get("content")))
            self._session.notice(f"chat {now}", "", now)
        elif message.get("role") == "user":
            words = text_of(message.get("content"))
            if _NOT_TYPED.match(words):
                self._session.notice(self._session.key_at(NOTICE, now), words, now)
            elif not self._has_prompt_events:
                self._prompt("message", words, now)

    def _reply(self, now: int) -> Span:
        if not self._open:
            key = self._session.key_at("chat", now)
            started_ns = self._asked_ns + 1 if self._asked_ns else now
            self._open = self._uncounted = self._session.chat(key, self._model, started_ns, now)
        self._open.ended_ns = self._asked_ns = now
        return self._open

    def _count(self, info: _Fields, now: int) -> None:
        before, total = self._total, as_dict(info.get("total_token_usage"))
        if total and total == before:  # the last count is repeated with each change of rate limits
            return
        self._total = total or before
        usage = as_dict(info.get("last_token_usage")) or {
            name: number - earlier
            for name, number in total.items()
            if type(number) is int and type(earlier := before.get(name, 0)) is int
        }
        given, made = usage.get("input_tokens"), usage.get("output_tokens")
        if not (given or made):
            return
        span, self._open = self._uncounted, None
        (span or self._reply(now)).count_tokens(given, made)
        self._uncounted = None

    def _call(self, kind: str, call: _Fields, now: int) -> None:
        call_id = call.get("call_id") or call.get("id") or self._session.key_at(kind, now)
        tool = call.get("name") or kind.removesuffix("_call").removeprefix("local_")
        given = call.get("arguments") or call.get("input") or call.get("action")
        self._session.call(call_id, tool, given, now, self._reply(now))
        self._waiting.append(call_id)
        if kind in _HOSTED:
            self._session.result(call_id, "", now, _error_of(call))

    def _item(self, item: _Fields, began_ms: object, now: int) -> None:
        tool, asked, said = _ITEMS[item["type"]]
        began = began_ms * 10**6 if type(began_ms) is int and 0 < began_ms * 10**6 <= now else now
        tool = item.get("tool") or item.get("kind") or tool
        self._session.call(item.get("id"), tool, {asked: item.get(asked)}, began)
        words = as_text(item.get(said) or item.get("stderr") or item.get("error")) or ""
        self._session.result(item.get("id"), words, now, _error_of(item))


def _as_item(kind: str, event: _Fields) -> _Fields:
    """Some versions report the end of a tool as an event, with nearly the fields of an item."""
    item = event | {"id": event.get("call_id")}
    if kind != "mcp_tool_call_end":
        return item | {"type": "FileChange" if kind == "patch_apply_end" else "CommandExecution"}
    result = as_dict(event.get("result"))
    outcome = {"result": result.get("Ok"), "error": result.get("Err")}
    return item | as_dict(event.get("invocation")) | outcome | {"type": "McpToolCall"}


def _error_of(item: _Fields) -> str | None:
    if type(code := item.get("exit_code")) is int and code:
        return f"exit {code}"
    has_failed = (
        item.get("status") in ("failed", "declined")
        or item.get("success") is False
        or item.get("error")
        or as_dict(item.get("result")).get("isError")
    )
    return _FAILED if has_failed else None


def _outcome(output: object) -> tuple[str, str | None]:
    """A result's text, and its failure. Early versions wrap a command's output in JSON."""
    wrapped = as_dict(parsed(output) if isinstance(output, str) else output)
    if wrapped.keys() == {"output", "metadata"}:
        return text_of(wrapped["output"]), _error_of(as_dict(wrapped["metadata"]))
    if isinstance(output, dict) and "content" in output:
        return text_of(output["content"]), _error_of(output)
    said = text_of(output)
    if exited := _EXIT_CODE.match(said):
        return said, _error_of({"exit_code": int(exited[1])})
    return said, _FAILED if _FAILURE.match(said) else None
