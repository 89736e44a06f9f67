"""Finds model calls and tool calls among spans, by the conventions of six instrumentations:
OpenTelemetry GenAI, OpenInference, Traceloop, Langfuse, Vercel and Claude Code."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, Final

from sandtrail.model.records import SpanRecord, ToolRequest
from sandtrail.spans.loose_json import as_dict, as_text, dicts_in, parsed

Attributes = Mapping[str, Any]
_LANGFUSE: Final = "langfuse.observation."
# An attribute, the values that give a span the role, and the role. The first that fits wins.
_ROLES: Final = [
    ("gen_ai.operation.name", r"execute_tool", "tool"),
    ("gen_ai.operation.name", r"chat|text_completion|generate_content", "model"),
    ("gen_ai.operation.name", r"invoke_agent|invoke_workflow", "agent"),
    ("openinference.span.kind", r"tool", "tool"),
    ("openinference.span.kind", r"llm", "model"),
    ("openinference.span.kind", r"agent", "agent"),
    ("traceloop.span.kind", r"tool", "tool"),
    ("llm.request.type", r"chat|completion", "model"),
    ("traceloop.span.kind", r"agent|workflow", "agent"),
    (f"{_LANGFUSE}type", r"tool", "tool"),
    (f"{_LANGFUSE}type", r"generation", "model"),
    (f"{_LANGFUSE}type", r"agent", "agent"),
    ("ai.operationId", r"ai\.toolCall", "tool"),
    ("ai.operationId", r".*\.do(generate|stream)", "model"),
]
_ROLES_BY_NAME: Final = {
    "ai.toolCall": "tool",
    "claude_code.tool": "tool",
    "claude_code.llm_request": "model",
    "claude_code.interaction": "agent",
}
_TOOL_NAME: Final = "gen_ai.tool.name tool.name traceloop.entity.name ai.toolCall.name tool_name"
_CALL_ID: Final = "gen_ai.tool.call.id tool.id tool_call.id ai.toolCall.id tool_use_id"
_INPUT: Final = f"input.value traceloop.entity.input {_LANGFUSE}input"
_OUTPUT: Final = f"output.value traceloop.entity.output {_LANGFUSE}output"
_ARGUMENTS: Final = f"gen_ai.tool.call.arguments {_INPUT} ai.toolCall.args full_command file_path"
_RESULT: Final = f"gen_ai.tool.call.result {_OUTPUT} ai.toolCall.result"
_MODEL: Final = (
    f"gen_ai.response.model gen_ai.request.model llm.model_name {_LANGFUSE}model.name "
    "ai.model.id model"
)
_TOKENS_IN: Final = (
    "gen_ai.usage.input_tokens llm.token_count.prompt gen_ai.usage.prompt_tokens "
    "ai.usage.inputTokens ai.usage.promptTokens input_tokens"
)
_TOKENS_OUT: Final = (
    "gen_ai.usage.output_tokens llm.token_count.completion gen_ai.usage.completion_tokens "
    "ai.usage.outputTokens ai.usage.completionTokens output_tokens"
)
_CONVERSATION: Final = (
    "gen_ai.conversation.id session.id traceloop.association.properties.session_id"
)
_READ_ONLY: Final = ("tool.read_only", "readOnlyHint")
_MAX_REQUESTS: Final = 128


def recognise(span: SpanRecord, attributes: Attributes) -> None:
    roles = (
        role
        for key, values, role in _ROLES
        if key in attributes and re.fullmatch(values, str(attributes[key])[:200], re.IGNORECASE)
    )
    span.role = next(roles, None) or _ROLES_BY_NAME.get(span.name, "other")
    span.conversation = as_text(_first(attributes, _CONVERSATION))
    if span.role == "tool":
        named = as_text(_first(attributes, _TOOL_NAME))
        span.tool = named or span.name.removeprefix("execute_tool ")
        span.tool_call_id = as_text(_first(attributes, _CALL_ID))
        span.read_only = any(
            key.endswith(_READ_ONLY) and str(value).lower() == "true"
            for key, value in attributes.items()
        )
        span.input = as_text(_first(attributes, _ARGUMENTS))
        span.output = as_text(_first(attributes, _RESULT))
    elif span.role == "model":
        _read_model_call(span, attributes)
    elif span.role == "agent":
        span.input = _prompt(attributes, "user_prompt")


def _read_model_call(span: SpanRecord, attributes: Attributes) -> None:
    counts = {**as_dict(_structured(attributes.get(f"{_LANGFUSE}usage_details"))), **attributes}
    span.model = as_text(_first(attributes, _MODEL))
    span.input_tokens = _count(_first(counts, f"{_TOKENS_IN} input prompt_tokens"))
    span.output_tokens = _count(_first(counts, f"{_TOKENS_OUT} output completion_tokens"))
    span.input = _prompt(attributes, "ai.prompt.messages")
    replies = _messages(
        attributes, "llm.output_messages gen_ai.completion", f"gen_ai.output.messages {_OUTPUT}"
    )
    text = "\n".join(filter(None, map(_words, replies)))
    span.output = text or as_text(attributes.get("ai.response.text"))
    calls = [call for reply in replies for call in _tool_calls(reply)]
    calls += _members(_structured(attributes.get("ai.response.toolCalls")))
    span.requests = [_request(call) for call in calls[:_MAX_REQUESTS]]


def _prompt(attributes: Attributes, own_key: str) -> str | None:
    """What the user last said."""
    whole = f"gen_ai.input.messages {own_key} {_INPUT}"
    messages = _messages(attributes, "llm.input_messages gen_ai.prompt", whole)
    said = [_words(m) for m in messages if m.get("role", "user") in ("user", "human")]
    return next(filter(None, reversed(said)), None)


def _messages(attributes: Attributes, flattened: str, whole: str) -> list[dict[str, Any]]:
    """Messages are spread over keys such as `PREFIX.0.role`, or are all in one value."""
    for prefix in flattened.split():
        if found := _members(_nested(attributes, prefix)):
            return [_unwrapped(message, "message") for message in found]
    value = _structured(_first(attributes, whole))
    if isinstance(value, dict):
        value = value.get("messages", [value])
    return [{"content": value}] if isinstance(value, str) else _members(value)


def _nested(attributes: Attributes, prefix: str) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in attributes.items():
        if key.startswith(f"{prefix}."):
            *path, leaf = key[len(prefix) + 1 :].split(".", 10)
            branch = tree
            for step in path:
                if not isinstance(branch.get(step), dict):
                    branch[step] = {}
                branch = branch[step]
            branch[leaf] = value
    return tree


def _members(value: Any) -> list[dict[str, Any]]:
    if isinstance(value, dict):
        numbered = sorted((key for key in value if key.isdecimal()), key=lambda k: (len(k), k))
        value = [value[key] for key in numbered]
    return dicts_in(value)


def _unwrapped(value: dict[str, Any], wrapper: str) -> dict[str, Any]:
    inner = value.get(wrapper)
    return inner if isinstance(inner, dict) else value


def _parts(message: dict[str, Any]) -> list[dict[str, Any]]:
    parts = _members(_first(message, "parts contents content"))
    return [_unwrapped(part, "message_content") for part in parts]


def _words(message: dict[str, Any]) -> str:
    if isinstance(message.get("content"), str):
        return str(message["content"])
    texts = (p for p in _parts(message) if str(p.get("type", "text")).endswith("text"))
    return "\n".join(as_text(_first(part, "content text")) or "" for part in texts)


def _tool_calls(message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield from (_unwrapped(call, "tool_call") for call in _members(message.get("tool_calls")))
    yield from (part for part in _parts(message) if part.get("type") in ("tool_call", "tool_use"))


def _request(call: dict[str, Any]) -> ToolRequest:
    fields = call | _unwrapped(call, "function")
    return ToolRequest(
        id=as_text(_first(fields, "id toolCallId")) or "",
        tool=as_text(_first(fields, "name toolName")) or "",
        arguments=as_text(_first(fields, "arguments args input")) or "",
    )


def _first(attributes: Attributes, keys: str) -> Any:
    return next((attributes[key] for key in keys.split() if attributes.get(key) is not None), None)


def _structured(value: Any) -> Any:
    is_json = isinstance(value, str) and value.lstrip().startswith(("[", "{"))
    return document if is_json and (document := parsed(value)) is not None else value


def _count(value: Any) -> int | None:
    digits = str(value).removesuffix(".0")
    return int(digits) if digits.isdecimal() and len(digits) < 16 else None
