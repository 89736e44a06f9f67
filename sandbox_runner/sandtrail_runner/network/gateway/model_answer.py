"""Reads a model's answer, whole or event by event: its text, tool calls and token counts."""

from dataclasses import dataclass, field
from typing import Any, Final

from sandtrail.model.records import ToolRequest
from sandtrail.spans.loose_json import as_dict, dicts_in, parsed, words_in
from sandtrail_runner.network.gateway.model_request import (
    ToolResult,
    chat_call,
    gemini_call,
    plain,
    result_of,
    results_in,
    shown,
    signature_of,
)

MAX_TOOL_CALLS: Final = 256  # in one answer
# Each count is the sum of these. OpenAI and Gemini include cached tokens already.
_INPUT_COUNTS: Final = (
    "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens",
    "inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens",
    "promptTokenCount", "toolUsePromptTokenCount",
)  # fmt: skip
_OUTPUT_COUNTS: Final = (
    "output_tokens", "outputTokens", "candidatesTokenCount", "thoughtsTokenCount",
)  # fmt: skip
# Where the items of the Responses API hold their arguments, and those with a result hold that.
_ARGUMENTS: Final = ("arguments", "input", "operation", "actions", "action")
_OUTCOMES: Final = ("output", "outputs", "results", "error")
_BOOKKEEPING: Final = ("type", "id", "call_id", "status", "result", *_OUTCOMES)
_CONVERSE_EVENTS: Final = {"contentBlockStart", "contentBlockDelta", "contentBlockStop"}


@dataclass(eq=False)
class _Draft:
    """A tool call whose arguments are still arriving."""

    id: str
    tool: str
    index: object = None
    choice: object = None
    pieces: list[str] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)  # Gemini streams values, not text

    @property
    def arguments(self) -> str:
        return plain(self.fields) if self.fields else "".join(self.pieces)

    def is_followed_by(self, part: ToolRequest) -> bool:
        """Whether a fragment with this call's index, or with none, begins another call."""
        if not (part.tool and self.tool):
            return False
        if part.tool != self.tool or (part.id and self.id and part.id != self.id):
            return True
        # Some servers repeat the id and name in each fragment, and some give no id at all.
        may_begin = part.arguments.startswith("{") or not (part.arguments or part.id)
        is_closed = bool(self.pieces) and self.pieces[-1].rstrip().endswith("}")
        return may_begin and is_closed and parsed(self.arguments) is not None


class ModelAnswer:
    """A tool call joins `requests` as soon as it is whole. Each API is known by its shape."""

    def __init__(self) -> None:
        self.requests: list[ToolRequest] = []
        self.results: list[ToolResult] = []  # of the tools that the provider ran itself
        self.input_tokens: int | None = None
        self.output_tokens: int | None = None
        self.error: str | None = None
        self.unread: str | None = None  # why some of it is not here
        self.is_understood = False
        self._text: list[str] = []
        self._drafts: list[_Draft] = []
        self._has_items = False

    @property
    def text(self) -> str | None:
        return "".join(self._text) or None

    def take(self, document: object) -> None:
        if not isinstance(event := document, dict):
            self.unread = "a part of the answer is not JSON"
            return
        inner = as_dict(event.get("response") or event.get("message") or event.get("metadata"))
        for part in (inner, event):
            self._count(as_dict(part.get("usage") or part.get("usageMetadata")))
            if error := part.get("error"):
                self.error = plain(as_dict(error).get("message") or error)
        kind = plain(event.get("type"))
        if "choices" in event:
            self._chat(event)
        elif {"candidates", "promptFeedback"} & {*event, *inner}:
            self._gemini(inner or event)
        elif kind.startswith("response.") or isinstance(event.get("output"), list):
            self._responses(kind, event)
        elif _CONVERSE_EVENTS & event.keys() or "message" in as_dict(event.get("output")):
            self._converse(event)
        elif kind.startswith(("message", "content_block")) or dicts_in(event.get("content")):
            self._messages(kind, event)
        else:
            if kind == "error":
                self.error = self.error or plain(event.get("message")) or "an error"
            self.is_understood |= "messageStop" in event
            return
        self.is_understood = True

    def finish(self) -> None:
        self._complete(*self._drafts)

    def _count(self, usage: dict[str, Any]) -> None:
        numbers = {k: v for k, v in usage.items() if type(v) is int and 0 <= v < 2**48}
        if given := _counts(numbers, _INPUT_COUNTS, "prompt_tokens"):
            self.input_tokens = max(sum(given), self.input_tokens or 0)
        if made := _counts(numbers, _OUTPUT_COUNTS, "completion_tokens"):
            self.output_tokens = sum(made)

    def _chat(self, event: dict[str, Any]) -> None:
        for choice in dicts_in(event["choices"]):
            delta, number = as_dict(choice.get("delta")), choice.get("index") or 0
            said = delta or as_dict(choice.get("message"))
            self._text.append(words_in(said.get("content") or choice.get("text")))
            for call in dicts_in(said.get("tool_calls")):
                if delta:
                    self._chat_fragment(chat_call(call), call.get("index"), number)
                else:
                    self._add(chat_call(call))
            if choice.get("finish_reason"):
                self._complete(*(draft for draft in self._drafts if draft.choice == number))

    def _chat_fragment(self, part: ToolRequest, index: object, choice: object) -> None:
        """Servers omit the index, or give each call the same one, so an id counts for more."""
        drafts = [draft for draft in self._drafts if draft.choice == choice]
        placed = [draft for draft in drafts if index is None or draft.index == index]
        if not (placed or part.tool):
            placed = drafts
        named = [draft for draft in placed if part.id and draft.id == part.id]
        draft = next(reversed(named or placed), None)
        if not draft or draft.is_followed_by(part):
            draft = self._begin(_Draft(part.id, part.tool, index, choice))
        draft.id, draft.tool = draft.id or part.id, draft.tool or part.tool
        draft.pieces += filter(None, [part.arguments])

    def _responses(self, kind: str, event: dict[str, Any]) -> None:
        if kind == "response.output_item.done":
            self._has_items = True
            self._item(as_dict(event.get("item")))
        elif kind in ("", "response.completed", "response.incomplete") and not self._has_items:
            whole = as_dict(event.get("response")) or event
            for item in dicts_in(whole.get("output")):
                self._item(item)
            if whole.get("status") in ("queued", "in_progress"):
                self.unread = "the answer is made in the background, and fetched later"

    def _item(self, item: dict[str, Any]) -> None:
        kind = plain(item.get("type"))
        if kind == "message":
            self._text.append(words_in(item.get("content")))
        elif kind.endswith("_output"):
            self.results += results_in(item)
        elif kind.endswith("_call") or kind == "program":
            rest = {key: value for key, value in item.items() if key not in _BOOKKEEPING}
            arguments = next((item[key] for key in _ARGUMENTS if item.get(key) is not None), rest)
            name = plain(item.get("name")) or kind.removesuffix("_call")
            call_id = plain(item.get("call_id") or item.get("id"))
            self._add(ToolRequest(call_id, name, plain(arguments)))
            if not item.get("call_id") and kind != "function_call":  # the provider ran it
                outcome = next(filter(None, map(item.get, _OUTCOMES)), None)
                failed = bool(item.get("error")) or item.get("status") == "failed"
                self.results.append(ToolResult(call_id, shown(outcome), failed))

    def _messages(self, kind: str, event: dict[str, Any]) -> None:
        index, delta = event.get("index"), as_dict(event.get("delta"))
        begun = as_dict(event.get("content_block"))
        blocks = [begun] if begun else as_dict(event.get("message")).get("content")
        blocks = dicts_in(blocks or event.get("content"))
        self._text += [words_in(blocks), plain(delta.get("text"))]
        if begun or kind == "content_block_stop":
            self._complete(*self._at(index))
        for block in blocks:
            if plain(block.get("type")) in ("tool_use", "server_tool_use", "mcp_tool_use"):
                draft = self._begin(_Draft(plain(block.get("id")), plain(block.get("name")), index))
                draft.pieces.append(plain(block.get("input") or None))
                if not begun:
                    self._complete(draft)
            elif result := result_of(block):
                self.results.append(result)
        for draft in self._at(index):
            draft.pieces.append(plain(delta.get("partial_json")))

    def _converse(self, event: dict[str, Any]) -> None:
        blocks = dicts_in(as_dict(as_dict(event.get("output")).get("message")).get("content"))
        self._text.append(words_in(blocks))
        for use in dicts_in([block.get("toolUse") for block in blocks]):
            self._add(ToolRequest(*(plain(use.get(key)) for key in ("toolUseId", "name", "input"))))
        self.results += filter(None, map(result_of, blocks))
        for kind in _CONVERSE_EVENTS & event.keys():
            body = as_dict(event[kind])
            index, delta = body.get("contentBlockIndex"), as_dict(body.get("delta"))
            self._text.append(plain(delta.get("text")))
            if kind != "contentBlockDelta":
                self._complete(*self._at(index))
            if use := as_dict(as_dict(body.get("start")).get("toolUse")):
                self._begin(_Draft(plain(use.get("toolUseId")), plain(use.get("name")), index))
            if "toolResult" in delta:
                self.unread = "the result of a tool that Bedrock ran is not read from a stream"
            for draft in self._at(index):
                draft.pieces.append(plain(as_dict(delta.get("toolUse")).get("input")))

    def _gemini(self, event: dict[str, Any]) -> None:
        if reason := as_dict(event.get("promptFeedback")).get("blockReason"):
            self.error = f"the prompt was blocked: {plain(reason)}"
        for candidate in dicts_in(event.get("candidates")):
            for part in dicts_in(as_dict(candidate.get("content")).get("parts")):
                if isinstance(call := part.get("functionCall"), dict):
                    self._gemini_call(call)
                elif code := as_dict(part.get("executableCode")):
                    self._add(ToolRequest("", "code_execution", plain(code)))
                elif (ran := as_dict(part.get("codeExecutionResult"))) and self.requests:
                    failed = ran.get("outcome") != "OUTCOME_OK"
                    result = ToolResult("", plain(ran.get("output")), failed)
                    result.signature = signature_of(self.requests[-1])
                    self.results.append(result)
                elif not part.get("thought"):
                    self._text.append(plain(part.get("text")))

    def _gemini_call(self, call: dict[str, Any]) -> None:
        """On Vertex, arguments may come in parts. A nested one is kept under its JSON path."""
        whole = gemini_call(call)
        if whole.tool:
            self._complete(*self._drafts)
            self._begin(_Draft(whole.id, whole.tool, pieces=[whole.arguments]))
        for draft in self._drafts[-1:]:
            for part in dicts_in(call.get("partialArgs")):
                name = plain(part.get("jsonPath")).removeprefix("$.")
                if "stringValue" in part:
                    draft.fields[name] = plain(draft.fields.get(name)) + plain(part["stringValue"])
                elif {"numberValue", "boolValue", "nullValue"} & part.keys():
                    draft.fields[name] = part.get("numberValue", part.get("boolValue"))
            if not call.get("willContinue"):
                self._complete(draft)

    def _at(self, index: object) -> list[_Draft]:
        """The newest draft that an event with this index can be about, if there is one."""
        return [d for d in self._drafts if index is None or d.index in (index, None)][-1:]

    def _begin(self, draft: _Draft) -> _Draft:
        if len(self._drafts) + len(self.requests) < MAX_TOOL_CALLS:
            self._drafts.append(draft)
        else:
            self.unread = f"the answer has more than {MAX_TOOL_CALLS} tool calls"
            self._complete(*self._drafts)  # or they would get this one's fragments
        return draft

    def _add(self, call: ToolRequest) -> None:
        self._complete(self._begin(_Draft(call.id, call.tool, pieces=[call.arguments])))

    def _complete(self, *drafts: _Draft) -> None:
        for draft in drafts:
            if draft in self._drafts:
                self._drafts.remove(draft)
                self.requests.append(ToolRequest(draft.id, draft.tool, draft.arguments))


def _counts(numbers: dict[str, int], names: tuple[str, ...], chat_name: str) -> list[int]:
    """Proxies add other APIs' counts to the Chat API's, which is the total already."""
    chosen = [chat_name] if chat_name in numbers else names
    return [numbers[name] for name in chosen if name in numbers]
