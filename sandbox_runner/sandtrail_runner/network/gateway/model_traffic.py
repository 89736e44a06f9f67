"""Reads calls to OpenAI's Chat and Responses APIs and Anthropic's Messages API, as they pass."""

import re
from dataclasses import dataclass
from typing import Any, Final

from sandtrail.model.records import ToolRequest
from sandtrail.spans.loose_json import as_dict, as_text, dicts_in, parsed, words_in

MAX_BYTES: Final = 16 * 1024 * 1024  # of a request, and of an answer's text
_MAX_TOOL_CALLS: Final = 256
_APIS: Final = {"/chat/completions": "chat", "/responses": "responses", "/messages": "messages"}
_END_OF_LINE: Final = re.compile(rb"\r\n|\n|\r")
_RESPONSES_CALLS: Final = ("function_call", "custom_tool_call", "shell_call", "local_shell_call")
_CACHE_COUNTS: Final = ("cache_read_input_tokens", "cache_creation_input_tokens")


@dataclass
class ToolResult:
    id: str
    output: str
    failed: bool = False


def api_of(method: str, target: str) -> str | None:
    path = target.partition("?")[0].rstrip("/")
    apis = (api for end, api in _APIS.items() if path.endswith(end))
    return next(apis, None) if method == "POST" else None


class ModelCall:
    """Parses one request to a model and its response, skipping what has an unexpected shape."""

    def __init__(self, api: str, request: bytes) -> None:
        asked = as_dict(parsed(request))
        messages = asked.get("input" if api == "responses" else "messages")
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        self.is_understood = "model" in asked or isinstance(messages, list)
        self.is_for_something_else = bool(asked) and not self.is_understood
        self.model = as_text(asked.get("model"))
        messages = dicts_in(messages)
        self.results = _results(messages)
        prompts = [words_in(m.get("content")) for m in messages if m.get("role") == "user"]
        self.prompt = next(filter(None, reversed(prompts)), None)
        self.requests: list[ToolRequest] = []
        self.input_tokens: int | None = None
        self.output_tokens: int | None = None
        self.error: str | None = None
        self._take = {"chat": self._chat, "responses": self._responses}.get(api, self._messages)
        self._text: list[str] = []
        self._drafts: dict[str, ToolRequest] = {}
        self._unread = bytearray()
        self._data: list[bytes] = []
        self._bytes = 0

    @property
    def text(self) -> str | None:
        return "".join(self._text) or None

    def feed(self, data: bytes, *, is_stream: bool) -> None:
        """A tool call joins `requests` as soon as it is whole."""
        self._bytes += len(data)
        if self._bytes > (4 if is_stream else 1) * MAX_BYTES:
            self.error, self._unread = "the answer was too large to read", bytearray()
            return
        self._unread += data
        if not is_stream or not _END_OF_LINE.search(data):
            return
        held = self._unread.endswith(b"\r")  # its \n may follow
        *lines, rest = _END_OF_LINE.split(self._unread[: len(self._unread) - held])
        self._unread = bytearray(rest + b"\r" * held)
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[5:])
            elif not line:
                self._event(b"\n".join(self._data))
                self._data = []

    def finish(self, *, is_stream: bool) -> None:
        if is_stream:
            self.feed(b"\n\n", is_stream=True)
        else:
            self._event(bytes(self._unread))
        self._complete(*self._drafts)

    def _event(self, raw: bytes) -> None:
        event = as_dict(parsed(raw))
        inner = as_dict(event.get("response")) or as_dict(event.get("message"))
        for part in (event, inner):
            self._count(as_dict(part.get("usage")))
            if error := part.get("error"):
                self.error = as_text(as_dict(error).get("message") or error)
        self._take(event)

    def _count(self, usage: dict[str, Any]) -> None:
        numbers = {k: v for k, v in usage.items() if type(v) is int and 0 <= v < 2**48}
        if (given := numbers.get("input_tokens", numbers.get("prompt_tokens"))) is not None:
            total = given + sum(numbers.get(name, 0) for name in _CACHE_COUNTS)
            self.input_tokens = max(total, self.input_tokens or 0)
        if (made := numbers.get("output_tokens", numbers.get("completion_tokens"))) is not None:
            self.output_tokens = made

    def _chat(self, event: dict[str, Any]) -> None:
        for choice in dicts_in(event.get("choices")):
            said = as_dict(choice.get("delta")) or as_dict(choice.get("message"))
            self._text.append(words_in(said.get("content")))
            for position, call in enumerate(dicts_in(said.get("tool_calls"))):
                function = as_dict(call.get("function")) or as_dict(call.get("custom"))
                key = f"{choice.get('index')} {call.get('index', position)}"
                arguments = function.get("arguments", function.get("input"))
                self._draft(key, call.get("id"), function.get("name"), arguments)
            if choice.get("finish_reason"):
                self._complete(*self._drafts)

    def _responses(self, event: dict[str, Any]) -> None:
        is_done = event.get("type") == "response.output_item.done"
        for item in dicts_in([event.get("item")] if is_done else event.get("output")):
            if (kind := item.get("type")) == "message":
                self._text.append(words_in(item.get("content")))
            elif kind in _RESPONSES_CALLS:
                arguments = item.get("arguments", item.get("input", item.get("action")))
                name = item.get("name") or kind.removesuffix("_call")
                self._draft("", item.get("call_id"), name, arguments)
                self._complete("")

    def _messages(self, event: dict[str, Any]) -> None:
        key, delta = str(event.get("index")), as_dict(event.get("delta"))
        begun = as_dict(event.get("content_block"))
        self._text += [words_in(event.get("content")), as_text(delta.get("text")) or ""]
        for block in dicts_in([begun] if begun else event.get("content")):
            if block.get("type") == "tool_use":
                self._draft(key, block.get("id"), block.get("name"), block.get("input") or None)
                if not begun:
                    self._complete(key)
        if key in self._drafts:
            self._draft(key, None, None, delta.get("partial_json"))
        if event.get("type") == "content_block_stop":
            self._complete(key)

    def _draft(self, key: str, call_id: object, name: object, arguments: object) -> None:
        if key in self._drafts or len(self._drafts) + len(self.requests) < _MAX_TOOL_CALLS:
            draft = self._drafts.setdefault(key, ToolRequest("", "", ""))
            draft.id, draft.tool = draft.id or _plain(call_id), draft.tool or _plain(name)
            draft.arguments += _plain(arguments)

    def _complete(self, *keys: str) -> None:
        self.requests += [self._drafts.pop(key) for key in keys if key in self._drafts]


def _results(messages: list[dict[str, Any]]) -> list[ToolResult]:
    results = []
    for message in messages:
        if message.get("role") == "tool":
            results.append(ToolResult(_plain(message.get("tool_call_id")), _said(message)))
        elif _plain(message.get("type")).endswith("_call_output"):
            results.append(ToolResult(_plain(message.get("call_id")), _said(message, "output")))
        results += [
            ToolResult(_plain(block.get("tool_use_id")), _said(block), bool(block.get("is_error")))
            for block in dicts_in(message.get("content"))
            if block.get("type") == "tool_result"
        ]
    return results[-_MAX_TOOL_CALLS:]


def _said(holder: dict[str, Any], key: str = "content") -> str:
    return words_in(holder.get(key)) or _plain(holder.get(key))


def _plain(value: object) -> str:
    return as_text(value) or ""
