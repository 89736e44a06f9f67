"""Reads what a model is sent: the prompt, and the results of the tools that it asked for."""

import hashlib
import json
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Final

from sandtrail.model.records import ToolRequest
from sandtrail.spans.loose_json import as_dict, as_text, dicts_in, parsed, words_in

_IMAGES: Final = ("image", "input_image", "image_url", "computer_screenshot")


@dataclass
class ToolResult:
    id: str
    output: str
    failed: bool = False
    tool: str = ""
    signature: str | None = None  # of the call that it answers, if that was in the last turn


class ModelRequest:
    """The APIs use different keys, so each is known by its shape, whichever path it came by."""

    def __init__(self, body: bytes) -> None:
        asked = as_dict(parsed(body))
        inner = as_dict(asked.get("request")) or asked  # as Gemini CLI's login wraps it
        turns = inner.get("messages", inner.get("input", inner.get("contents")))
        if isinstance(turns, str):
            turns = [{"role": "user", "content": turns}]
        elif isinstance(turns, dict) and "parts" in turns:
            turns = [turns]
        self.is_json = bool(asked)
        self.is_understood = "model" in asked or isinstance(turns, list)
        self.model = as_text(asked.get("model"))
        turns = dicts_in(turns)
        prompts = (words_in(_content(t)) for t in reversed(turns) if _role(t) == "user")
        self.prompt = next(filter(None, prompts), None)
        self.results = [result for turn in turns for result in results_in(turn)]
        _sign(self.results, turns)


def signature_of(call: ToolRequest) -> str:
    """What a call without an id is known by. A client may write its arguments anew."""
    try:
        arguments = json.dumps(json.loads(call.arguments or "{}"), sort_keys=True)
    except (ValueError, RecursionError):
        arguments = call.arguments
    return hashlib.sha256(json.dumps([call.tool, arguments]).encode()).hexdigest()


def chat_call(call: dict[str, Any]) -> ToolRequest:
    function = as_dict(call.get("function")) or as_dict(call.get("custom"))
    arguments = function.get("arguments", function.get("input"))
    return ToolRequest(plain(call.get("id")), plain(function.get("name")), plain(arguments))


def gemini_call(call: dict[str, Any]) -> ToolRequest:
    return ToolRequest(plain(call.get("id")), plain(call.get("name")), plain(call.get("args")))


def results_in(turn: dict[str, Any]) -> Iterator[ToolResult]:
    if turn.get("role") == "tool" and "parts" not in turn:
        yield ToolResult(plain(turn.get("tool_call_id")), shown(turn.get("content")))
    elif plain(turn.get("type")).endswith("_output"):
        output = turn.get("output", turn.get("result", turn.get("tools")))
        outcomes = [as_dict(part.get("outcome")) for part in dicts_in(output)]
        failed = any(o.get("exit_code") or o.get("type") == "timeout" for o in outcomes)
        call_id = plain(turn.get("call_id") or turn.get("id"))  # the local shell's has only `id`
        yield ToolResult(call_id, shown(output), failed or turn.get("status") == "failed")
    yield from filter(None, map(result_of, dicts_in(_content(turn))))


def result_of(block: dict[str, Any]) -> ToolResult | None:
    """The result in a block of Anthropic's, Bedrock's or Gemini's."""
    if plain(block.get("type")).endswith("tool_result"):
        content = block.get("content")
        failed = block.get("is_error") or plain(as_dict(content).get("type")).endswith("_error")
        return ToolResult(plain(block.get("tool_use_id")), shown(content), bool(failed))
    if result := as_dict(block.get("toolResult")):
        failed = result.get("status") == "error"
        return ToolResult(plain(result.get("toolUseId")), shown(result.get("content")), failed)
    if result := as_dict(block.get("functionResponse") or block.get("function_response")):
        response = as_dict(result.get("response"))
        said = next(iter(response.values())) if len(response) == 1 else response
        failed = bool(response.get("error"))
        return ToolResult(plain(result.get("id")), plain(said), failed, plain(result.get("name")))
    return None


def shown(content: object) -> str:
    """A result as text. A part that is not known stays JSON, so that nothing of it is lost."""
    parts = content if isinstance(content, list) else [content]
    return "\n".join(map(_shown_part, parts))


def plain(value: object) -> str:
    return as_text(value) or ""


def _shown_part(part: object) -> str:
    fields = as_dict(part)
    if fields.get("type") in _IMAGES or fields.keys() == {"image"}:
        return "(an image)"
    if "stdout" in fields:
        return "\n".join(filter(None, (plain(fields.get(name)) for name in ("stdout", "stderr"))))
    return plain(next((fields[key] for key in ("text", "json", "logs") if key in fields), part))


def _content(turn: dict[str, Any]) -> object:
    return turn.get("content", turn.get("parts"))


def _role(turn: dict[str, Any]) -> object:
    return turn.get("role") or ("user" if "parts" in turn else None)


def _sign(results: list[ToolResult], turns: list[dict[str, Any]]) -> None:
    """Pair the newest results with their calls: by id, else by name, else in order."""
    calls: list[ToolRequest] = []
    newest = 0
    for turn in reversed(turns):
        if _role(turn) in ("assistant", "model"):
            asked = (
                p.get("functionCall") or p.get("function_call") for p in dicts_in(_content(turn))
            )
            calls[:0] = map(chat_call, dicts_in(turn.get("tool_calls")))
            calls[:0] = map(gemini_call, dicts_in(list(asked)))
        elif calls:
            break
        else:
            newest += sum(1 for _ in results_in(turn))
    waiting = defaultdict[str, deque[ToolRequest]](deque)
    for call in calls:
        for key in {call.id, call.tool, ""}:
            waiting[key].append(call)
    for result in results[len(results) - newest :]:
        if queue := (result.id and waiting.get(result.id)) or waiting.get(result.tool):
            result.signature = signature_of(queue.popleft())
