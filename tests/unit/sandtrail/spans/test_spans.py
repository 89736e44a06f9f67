import contextlib
import gzip
import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandtrail.model.errors import SandtrailError
from sandtrail.model.records import SpanRecord, ToolRequest
from sandtrail.record.redaction import Redactor
from sandtrail.spans import otlp
from sandtrail.spans.conventions import recognise
from sandtrail.spans.hooks import Hook
from sandtrail.spans.privacy import Privacy
from tests.support import otlp_json, otlp_span, tool_span

TRACE = "AB" * 16


def read(body, *, store_prompts=True, encoding=""):
    privacy = Privacy(Redactor(b"key"), store_prompts, keep_attributes=True)
    return otlp.read_request(body, "application/json; charset=utf-8", encoding, 2**20, privacy)


def only_span(attributes, name="span", **options):
    (span,) = read(otlp_json(otlp_span(TRACE, 1, attributes, name=name)), **options).spans
    return span


TOOLS = {
    "otel": {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "sh", "gen_ai.tool.call.arguments": "ls"},
    "openinference": {"openinference.span.kind": "TOOL", "tool.name": "sh", "input.value": "ls"},
    "traceloop": {"traceloop.span.kind": "tool", "traceloop.entity.name": "sh", "traceloop.entity.input": "ls"},
    "sh": {"langfuse.observation.type": "tool", "langfuse.observation.input": "ls"},
    "ai.toolCall": {"ai.toolCall.name": "sh", "ai.toolCall.args": "ls"},
    "claude_code.tool": {"tool_name": "sh", "full_command": "ls"},
}  # fmt: skip
ASKED = json.dumps([{"role": "system", "content": "rules"}, {"role": "user", "content": "fix it"}])
MODELS = {
    "otel": {
        "gen_ai.operation.name": "chat", "gen_ai.request.model": "m", "gen_ai.usage.input_tokens": 7,
        "gen_ai.input.messages": json.dumps([{"role": "user", "parts": [{"type": "text", "content": "fix it"}]}]),
        "gen_ai.output.messages": json.dumps([{"parts": [{"type": "tool_call", "id": "1", "name": "sh", "arguments": "ls"}]}]),
    },
    "openinference": {
        "openinference.span.kind": "LLM", "llm.model_name": "m", "llm.token_count.prompt": 7,
        "llm.input_messages.10.message.role": "user", "llm.input_messages.10.message.content": "fix it",
        "llm.input_messages.9.message.role": "user", "llm.input_messages.9.message.content": "earlier",
        **{
            f"llm.output_messages.0.message.tool_calls.0.tool_call.{key}": value
            for key, value in {"id": "1", "function.name": "sh", "function.arguments": "ls"}.items()
        },
    },
    "traceloop": {
        "llm.request.type": "chat", "gen_ai.request.model": "m", "gen_ai.usage.prompt_tokens": 7,
        "gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": "fix it",
        **{f"gen_ai.completion.0.tool_calls.0.{k}": v for k, v in {"id": "1", "name": "sh", "arguments": "ls"}.items()},
    },
    "langfuse": {
        "langfuse.observation.type": "generation", "langfuse.observation.model.name": "m",
        "langfuse.observation.usage_details": '{"input": 7}', "langfuse.observation.input": ASKED,
        "langfuse.observation.output": json.dumps({"tool_calls": [{"id": "1", "function": {"name": "sh", "arguments": "ls"}}]}),
    },
    "vercel": {
        "ai.operationId": "ai.streamText.doStream", "ai.model.id": "m", "ai.usage.promptTokens": 7,
        "ai.prompt.messages": ASKED,
        "ai.response.toolCalls": json.dumps([{"toolCallId": "1", "toolName": "sh", "input": "ls"}]),
    },
}  # fmt: skip


@pytest.mark.parametrize("name", TOOLS)
def test_tool_spans(name):
    span = only_span(TOOLS[name], name)
    assert (span.role, span.tool, span.input, span.trace_id) == ("tool", "sh", "ls", TRACE.lower())


@pytest.mark.parametrize("name", MODELS)
def test_model_spans(name):
    span = only_span(MODELS[name])
    assert (span.role, span.model, span.input_tokens, span.input) == ("model", "m", 7, "fix it")
    assert span.requests == [ToolRequest("1", "sh", "ls")]


def test_claude_codes_model_span_and_vercels_parent():
    span = only_span({"model": "m", "input_tokens": 7}, "claude_code.llm_request")
    assert (span.role, span.model, span.input_tokens) == ("model", "m", 7)
    assert only_span({"ai.operationId": "ai.streamText", "ai.usage.inputTokens": 7}).role == "other"


def test_secrets_are_found_behind_json_escapes_and_under_telling_names():
    arguments = {
        "command": 'x --password "one two"\n',
        "api_key": "three",
        "argv": ["x", "--token", "four"],
    }
    attributes = TOOLS["otel"] | {"gen_ai.tool.call.arguments": json.dumps(arguments)}
    span = only_span(attributes | {"http.request.header.authorization": "five"})
    assert json.loads(span.input).keys() == arguments.keys()
    assert [word for word in ("one two", "three", "four", "five") if word in repr(span)] == []


def test_a_secret_across_the_cut_of_a_long_text_leaves_no_part():
    for shift in range(-40, 10, 7):
        text = "x" * (32 * 1024 + shift) + " ghp_" + "Z" * 36 + " y" * 9000
        assert "ZZ" not in only_span(TOOLS["otel"] | {"gen_ai.tool.call.arguments": text}).input


def test_storing_prompts_can_be_turned_off():
    for attributes in (*TOOLS.values(), *MODELS.values()):
        kept = repr(only_span(attributes, store_prompts=False))
        assert "fix it" not in kept and "'ls'" not in kept and '"ls"' not in kept
    assert only_span(TOOLS["otel"], store_prompts=False).tool == "sh"


def test_a_compression_bomb_is_refused_at_the_limit():
    with pytest.raises(otlp.OtlpError) as refusal:
        read(gzip.compress(b" " * 2**25), encoding="gzip")
    assert refusal.value.status == 413


def test_half_a_character_does_not_lose_the_span():
    assert read(otlp_json(tool_span(TRACE, 1, "cut \ud83d"))).spans[0].input == "cut ?"


KEYS = [
    "role",
    "content",
    "parts",
    "type",
    "text",
    "tool_calls",
    "function",
    "message",
    "messages",
    "0",
    "command",
    "tool_input",
]
anything = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=5)
    | st.sampled_from(["user", "tool_call"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3)
    ),
    max_leaves=8,
)
every_key = sorted(
    {key for attributes in (*TOOLS.values(), *MODELS.values()) for key in attributes}
)


@given(
    st.sampled_from(["chat", "execute_tool", "invoke_agent"]),
    st.dictionaries(st.sampled_from(every_key), anything, max_size=5),
)
def test_attributes_of_any_shape_give_a_storable_span(operation, attributes):
    span = SpanRecord(trace_id="t", span_id="s", parent_id=None, name="n", started_ns=0, ended_ns=0)
    recognise(span, attributes | {"gen_ai.operation.name": operation})
    cleaned = Privacy(Redactor(b"key"), True, True).cleaned(span, attributes)
    assert msgspec.json.decode(msgspec.json.encode(cleaned), type=SpanRecord) == cleaned


@given(
    st.dictionaries(
        st.sampled_from(
            [
                "traceId",
                "spanId",
                "name",
                "attributes",
                "status",
                "kind",
                "links",
                "endTimeUnixNano",
            ]
        ),
        anything,
    )
)
def test_json_of_any_shape_is_read_or_refused(fields):
    with contextlib.suppress(otlp.OtlpError):
        received = read(otlp_json(otlp_span(TRACE, 1) | fields))
        assert len(received.spans) + received.rejected == 1


@given(
    st.dictionaries(
        st.sampled_from(
            ["hook_event_name", "tool_input", "tool_name", "duration_ms", "tool_use_id"]
        ),
        anything,
    )
)
def test_a_hook_of_any_shape_is_read_or_refused(fields):
    with contextlib.suppress(SandtrailError):
        hook = Hook.parse(json.dumps({"hook_event_name": "PostToolUse"} | fields).encode())
        span = hook.span("t", None, 10**18)
        assert span is None or span.started_ns <= span.ended_ns
        assert isinstance(hook.command, str | list | None)
