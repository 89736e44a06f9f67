import json

from hypothesis import given
from hypothesis import strategies as st

from sandtrail_runner.network.gateway.model_traffic import ModelCall, api_of
from tests.system.network import scripted_model

PATHS = st.sampled_from(["/v1/chat/completions", "/v1/responses", "/v1/messages"])


@given(PATHS, st.integers(1, 300), st.sampled_from([b"\n", b"\r\n", b"\r"]))
def test_a_stream_reads_the_same_however_it_is_cut(path, size, line_end):
    asked = {"model": "m", "stream": True}
    wire = b"".join(scripted_model.stream(path, asked)).replace(b"\n", line_end)
    call = ModelCall(api := api_of("POST", f"{path}?beta=true"), json.dumps(asked).encode())
    for start in range(0, len(wire), size):
        call.feed(wire[start : start + size], is_stream=True)
    commands = [json.loads(request.arguments)["command"] for request in call.requests]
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
    ]
)
DOCUMENTS = st.recursive(
    WORDS | st.integers() | st.none(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=12,
)


@given(PATHS, DOCUMENTS)
def test_no_document_breaks_the_model_reader(path, document):
    call = ModelCall(api_of("POST", path), raw := json.dumps(document).encode())
    call.feed(raw, is_stream=False)
    call.finish(is_stream=False)
    texts = [call.prompt, call.text, call.error, *(request.arguments for request in call.requests)]
    assert all(isinstance(text, str | None) for text in texts)
