import json

from hypothesis import given
from hypothesis import strategies as st

from sandtrail_runner.network.gateway.model_traffic import ModelCall, endpoint_of
from tests.system.network import scripted_model

PATHS = st.sampled_from(["/v1/chat/completions", "/v1/responses", "/v1/messages"])


@given(PATHS, st.integers(1, 300), st.sampled_from([b"\n", b"\r\n", b"\r"]))
def test_a_stream_reads_the_same_however_it_is_cut(path, size, line_end):
    asked = {"model": "m", "stream": True}
    wire = b"".join(scripted_model.stream(path, asked)).replace(b"\n", line_end)
    call = ModelCall(endpoint_of("POST", f"{path}?beta=true"), json.dumps(asked).encode())
    api = path.split("/")[2]
    for start in range(0, len(wire), size):
        call.feed(wire[start : start + size])
    commands = [json.loads(request.arguments)["command"] for request in call.answer.requests]
    assert commands == scripted_model.commands(f"{api}-streamed")


WORDS = st.sampled_from(
    [
        "type",
        "role",
        "user",
        "tool",
        "content",
        "choices",
        "delta",
        "message",
        "tool_calls",
        "function",
        "arguments",
        "output",
        "item",
        "index",
        "usage",
        "input_tokens",
        "error",
        "messages",
        "input",
        "text",
        "tool_use",
        "tool_result",
        "content_block",
        "function_call",
        "response.output_item.done",
        "id",
        "name",
        "candidates",
        "contents",
        "parts",
        "functionCall",
        "functionResponse",
        "partialArgs",
        "contentBlockStart",
        "start",
        "toolUse",
        "toolResult",
        "mcp_call",
    ]
)
DOCUMENTS = st.recursive(
    WORDS | st.integers() | st.none(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=12,
)


@given(PATHS, DOCUMENTS)
def test_no_document_breaks_the_model_reader(path, document):
    call = ModelCall(endpoint_of("POST", path), raw := json.dumps(document).encode())
    call.feed(raw)
    call.finish()
    texts = [
        call.request.prompt,
        call.answer.text,
        call.answer.error,
        *(request.arguments for request in call.answer.requests),
    ]
    assert all(isinstance(text, str | None) for text in texts)
