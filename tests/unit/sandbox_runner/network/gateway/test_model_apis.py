"""Scripted answers in each API's shape, from the gateway's watch to the spans on record."""

import asyncio
import json
from types import SimpleNamespace

import anthropic
import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandtrail.model.events import Event
from sandtrail.model.records import CUT_MARK, MAX_SHOWN_BYTES
from sandtrail.protocol.frames import FrameReader
from sandtrail.record.redaction import Redactor
from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_runner.network.gateway import messages, model_traffic
from sandtrail_runner.network.gateway.model_traffic import endpoint_of
from sandtrail_runner.network.gateway.model_watch import ModelWatch
from sandtrail_runner.network.gateway.reporter import Flow, Reporter
from sandtrail_runner.sandbox.model_spans import ModelSpans
from sandtrail_runner.sandbox.parts import Parts
from tests.system.network import scripted_model
from tests.system.network.scripted_model import aws_message

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
GEMINI = "/v1beta/models/gem:streamGenerateContent"
ASKED = {"model": "m", "messages": [{"role": "user", "content": "go"}]}


class Record:
    """A gateway's reporter, joined to the recorder's spans by real frames."""

    def __init__(self):
        self.notes, self._stored, self._frames, self._payload = [], {}, FrameReader(), b""
        launch = SimpleNamespace(processes=ProcessTable("s"), note=self.notes.append)
        launch.options = SimpleNamespace(agent=None)
        launch.config = SimpleNamespace(store_prompts=True)
        self.sandbox = SimpleNamespace(id="5", host_path=None)
        self.spans = ModelSpans(Parts(launch, None, None, self, Redactor(b"key")))
        self._reporter = Reporter(self)

    def write_spans(self, spans):
        self._stored |= {span.span_id: span for span in spans}

    def write(self, data):
        (frame,) = self._frames.feed(data)
        self._payload += frame.payload
        if frame.type == messages.CONTINUED:
            return
        message, self._payload = messages.message_in(frame._replace(payload=self._payload)), b""
        if isinstance(message, messages.Ping):
            self._reporter.was_heard(message.number)
        elif isinstance(message, messages.Unread):
            self.spans.note_unread(message.reason, hides_results=message.hides_results)
        else:
            self.spans.add(message.span, Event("", 0))

    def exchange(self, path, request, answer, size=2**16):
        request, answer = (
            part if isinstance(part, bytes) else json.dumps(part).encode()
            for part in (request, answer)
        )

        async def carry():
            watch = ModelWatch(Flow(self._reporter, 1), endpoint_of("POST", path), request, 1)
            watch.begin(200, {})
            for start in range(0, len(answer), size):
                await watch.see(answer[start : start + size], is_last=False)
            await watch.see(b"", is_last=True)
            watch.finish(is_whole=True)

        asyncio.run(carry())
        return self

    def of(self, role):
        return [span for span in self._stored.values() if span.role == role]

    @property
    def tools(self):
        return [(s.tool, json.loads(s.input), s.output, bool(s.error)) for s in self.of("tool")]


def sse(events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()


def gemini(*parts):
    return {"candidates": [{"content": {"role": "model", "parts": list(parts)}}]}


@pytest.mark.parametrize(
    ("path", "model"),
    [
        ("/model/us.anthropic.c-v1%3A0/invoke", "us.anthropic.c-v1:0"),
        ("/model/arn:aws:bedrock:r:1:p%2Fx/invoke-with-response-stream", "arn:aws:bedrock:r:1:p/x"),
        ("/model/nova/converse", "nova"),
        ("/proxy/model/nova/converse-stream", "nova"),
        ("/v1/projects/p/locations/l/publishers/anthropic/models/c@1:streamRawPredict", "c@1"),
        ("/v1/projects/p/locations/l/publishers/google/models/gem:generateContent", "gem"),
        (f"{GEMINI}?alt=sse", "gem"),
        ("/v1beta/openai/chat/completions", None),
    ],
)
def test_a_path_names_its_model(path, model):
    assert endpoint_of("POST", f"https://h{path}").model == model
    assert endpoint_of("GET", f"https://h{path}") is None


@pytest.mark.parametrize(
    "path", ["/model/m/count-tokens", "/models/count-tokens:rawPredict", "/models/g:countTokens"]
)
def test_counting_tokens_is_no_model_call(path):
    assert endpoint_of("POST", path) is None


PATCH = {"type": "update_file", "path": "a.py", "diff": "@@\n-a\n+b"}
CLICK = {"type": "click", "x": 1, "y": 2, "button": "left"}
SCREEN = {"type": "computer_screenshot", "image_url": "data:image/png;base64,AAAA"}
RAN = [{"stdout": "out", "stderr": "err", "outcome": {"type": "exit", "exit_code": 2}}]


@pytest.mark.parametrize(
    ("tool", "key", "arguments", "result", "outcome"),
    [
        ("apply_patch", "operation", PATCH, {"call_id": "c", "status": "failed", "output": "no"}, ("no", True)),
        ("computer", "action", CLICK, {"call_id": "c", "output": SCREEN}, ("(an image)", False)),
        ("computer", "actions", [CLICK], {"call_id": "c", "output": SCREEN}, ("(an image)", False)),
        ("local_shell", "action", {"command": ["ls"]}, {"id": "c", "output": "a"}, ("a", False)),
        ("shell", "action", {"commands": ["ls"]}, {"call_id": "c", "output": RAN}, ("out\nerr", True)),
    ],
)  # fmt: skip
@pytest.mark.parametrize("form", ["whole", "stream", "last event only"])
def test_the_responses_apis_own_tools(tool, key, arguments, result, outcome, form):
    answer = {"output": [{"type": f"{tool}_call", "id": "item", "call_id": "c", key: arguments}]}
    events = list(scripted_model.responses_events(answer))
    wire = {"whole": answer, "stream": sse(events), "last event only": sse(events[-1:])}[form]
    record = Record().exchange(RESPONSES, ASKED, wire)
    record.exchange(
        RESPONSES, {"input": [result | {"type": f"{tool}_call_output"}]}, {"output": []}
    )
    assert (record.tools, record.notes) == ([(tool, arguments, *outcome)], [])


def test_tools_that_the_provider_runs_have_their_results_in_the_answer():
    mcp = {"type": "mcp_call", "id": "1", "name": "look", "arguments": "{}", "output": "seen"}
    search = {"type": "web_search_call", "id": "2", "action": {"query": "q"}, "status": "failed"}
    use = {"type": "mcp_tool_use", "id": "3", "name": "ask", "input": {"a": 1}}
    result = {"type": "mcp_tool_result", "tool_use_id": "3", "content": [{"text": "told"}]}
    ran = {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "2"}}
    record = Record().exchange(RESPONSES, ASKED, {"output": [mcp, search]})
    record.exchange(MESSAGES, ASKED, {"type": "message", "content": [use, result]})
    record.exchange(GEMINI, {"contents": []}, gemini({"executableCode": {"code": "1+1"}}, ran))
    assert record.tools == [
        ("look", {}, "seen", False),
        ("web_search", {"query": "q"}, "", True),
        ("ask", {"a": 1}, "told", False),
        ("code_execution", {"code": "1+1"}, "2", False),
    ]


TEXTS = st.text('a{}"\\ \né', max_size=6)


@given(
    st.lists(TEXTS, min_size=1, max_size=4),
    st.sampled_from(["own", "same", "none"]),
    st.sampled_from(["own", "same", "none"]),
    st.booleans(),
    st.integers(1, 20),
)
def test_chat_calls_stay_apart_whatever_their_indexes_and_ids(texts, indexes, ids, repeats, size):
    events, calls = [], []
    for n, text in enumerate(texts):
        whole = json.dumps({"text": text})
        call_id = {"own": f"c{n}", "same": "c", "none": ""}[ids]
        calls.append({"id": call_id, "function": {"name": "t", "arguments": whole}})
        for at in range(0, len(whole), size):
            part = {"own": {"index": n}, "same": {"index": 0}, "none": {}}[indexes]
            part["function"] = {"arguments": whole[at : at + size]}
            if repeats or not at:
                part["id"], part["function"]["name"] = call_id, "t"
            events.append({"choices": [{"delta": {"tool_calls": [part]}}]})
    record, history = Record(), []
    for turn in "ab":  # the second turn uses the same ids again
        record.exchange(CHAT, ASKED, sse(events))
        history.append({"role": "assistant", "tool_calls": calls})
        history += [
            {"role": "tool", "tool_call_id": call["id"], "content": f"{turn}{n}"}
            for n, call in enumerate(calls)
        ]
        record.exchange(CHAT, {"messages": history}, {"choices": []})
    assert record.tools == [
        ("t", {"text": text}, f"{turn}{n}", False) for turn in "ab" for n, text in enumerate(texts)
    ]
    assert len({span.tool_call_id for span in record.of("tool")}) == 2 * len(texts)


def test_interleaved_chat_calls():
    parts = [
        {"index": n, "id": f"c{n}", "function": {"name": "t", "arguments": "["}} for n in (0, 1)
    ] + [{"index": n, "function": {"arguments": f"{n}]"}} for n in (0, 1)]
    wire = sse({"choices": [{"delta": {"tool_calls": [part]}}]} for part in parts)
    assert [tool[1] for tool in Record().exchange(CHAT, ASKED, wire).tools] == [[0], [1]]


@given(st.integers(1, 400), st.sampled_from([{}, {"index": 0}]))
def test_bedrock_streams_anthropics_events(size, index):
    events = scripted_model.messages_events(scripted_model.whole(MESSAGES, ASKED))
    wire = b"".join(
        aws_message({k: v for k, v in e.items() if k != "index"} | index) for e in events
    )
    record = Record().exchange("/model/c/invoke-with-response-stream", {"messages": []}, wire, size)
    assert [tool[1]["command"] for tool in record.tools] == scripted_model.commands("messages")
    assert [(s.model, s.input_tokens, s.output_tokens) for s in record.of("model")] == [
        ("c", 30, 7)
    ]


@pytest.mark.parametrize("is_stream", [False, True])
def test_converse(is_stream):
    use, usage = {"toolUseId": "u", "name": "t"}, {"inputTokens": 3, "cacheReadInputTokens": 4}
    content = [{"text": "so"}, {"toolUse": use | {"input": {"a": 1}}}]
    events = [
        ({"role": "assistant"}, "messageStart"),
        ({"contentBlockIndex": 0, "delta": {"text": "so"}}, "contentBlockDelta"),
        ({"contentBlockIndex": 1, "start": {"toolUse": use}}, "contentBlockStart"),
        *(({"contentBlockIndex": 1, "delta": {"toolUse": {"input": p}}}, "contentBlockDelta") for p in ('{"a"', ":1}")),
        ({"contentBlockIndex": 1}, "contentBlockStop"),
        ({"usage": usage}, "metadata"),
    ]  # fmt: skip
    whole = {"output": {"message": {"content": content}}, "usage": usage}
    answer = b"".join(aws_message(*event) for event in events) if is_stream else whole
    asked = {"messages": [{"role": "user", "content": [{"text": "go"}]}]}
    record = Record().exchange("/model/n/converse", asked, answer)
    result = {"toolResult": {"toolUseId": "u", "content": [{"json": [1]}], "status": "error"}}
    refusal = aws_message({"message": "slow down"}, "throttlingException", "exception")
    record.exchange("/model/n/converse-stream", {"messages": [{"content": [result]}]}, refusal)
    assert record.tools == [("t", {"a": 1}, "[1]", True)]
    first, second = record.of("model")
    assert (first.input, first.output, first.input_tokens) == ("go", "so", 7)
    assert second.error == "slow down"


@given(TEXTS, st.integers(1, 60), st.sampled_from(["sse", "array"]), st.booleans())
def test_geminis_calls_find_their_results_without_ids(text, size, form, client_adds_ids):
    calls = [{"name": "t", "args": {"text": text, "n": n}} for n in (0, 1)]
    usage = {"promptTokenCount": 5, "candidatesTokenCount": 2, "thoughtsTokenCount": 1}
    events = [
        gemini({"text": "hm", "thought": True}, {"text": f"so{text}"}),
        *(gemini({"functionCall": call}) | {"usageMetadata": usage} for call in calls),
    ]
    wire = sse(events) if form == "sse" else json.dumps(events, indent=1).encode()
    contents = [{"parts": [{"text": "go"}]}]
    record = Record().exchange(GEMINI, {"contents": contents}, wire, size)
    ids = [{"id": f"own{n}"} if client_adds_ids else {} for n in (0, 1)]
    results = [ids[n] | {"name": "t", "response": {key: f"r{n}"}} for n, key in enumerate(["output", "error"])]  # fmt: skip
    contents += [
        {"role": "model", "parts": [{"functionCall": calls[n] | ids[n]} for n in (0, 1)]},
        {"role": "user", "parts": [{"functionResponse": result} for result in results]},
    ]
    record.exchange(GEMINI, {"contents": contents}, gemini())
    assert record.tools == [("t", calls[n]["args"], f"r{n}", bool(n)) for n in (0, 1)]
    model = record.of("model")[0]
    assert (model.input, model.output) == ("go", f"so{text}")
    assert (model.input_tokens, model.output_tokens, record.notes) == (5, 3, [])


def test_vertex_streams_a_calls_arguments_in_parts():
    parts = [
        {"name": "t", "willContinue": True},
        *({"partialArgs": [{"jsonPath": "$.a", "stringValue": s}], "willContinue": True} for s in "xy"),
        {},
    ]  # fmt: skip
    wire = sse(gemini({"functionCall": part}) for part in parts)
    assert Record().exchange(GEMINI, {"contents": []}, wire).tools[0][:2] == ("t", {"a": "xy"})


@pytest.mark.parametrize("cloud", ["bedrock", "vertex"])
def test_anthropics_own_clients_for_the_clouds(cloud):
    record = Record()

    def serve(request):
        answer = scripted_model.whole(MESSAGES, json.loads(request.content) | {"model": "c"})
        record.exchange(str(request.url), request.content, answer)
        return httpx2.Response(200, json=answer)

    http = httpx2.Client(transport=httpx2.MockTransport(serve))
    if cloud == "bedrock":
        client = anthropic.AnthropicBedrock(api_key="made-up", aws_region="r", http_client=http)
    else:
        client = anthropic.AnthropicVertex(
            access_token="made-up", region="r", project_id="p", http_client=http
        )
    asked = client.messages.create(model="c", max_tokens=9, messages=ASKED["messages"])
    results = [{"type": "tool_result", "tool_use_id": b.id, "content": "ok"} for b in asked.content]
    client.messages.create(model="c", max_tokens=9, messages=[{"role": "user", "content": results}])
    assert record.tools == [("shell", block.input, "ok", False) for block in asked.content]
    assert [(span.model, span.error) for span in record.of("model")] == [("c", None)] * 2


@pytest.mark.parametrize(
    ("request_", "answer", "reason"),
    [
        ({"prompt": "go"}, {"generation": "so"}, "the request has an unknown form"),
        (ASKED, {"generation": "so"}, "the answer has an unknown form"),
        (ASKED, b"<html>", "the answer has an unknown form"),
        (ASKED, sse([{"choices": []}]) + b"data: {\n\n", "not JSON"),
        (ASKED, json.dumps([gemini(), gemini()]).encode()[:-9], "not JSON"),
        (ASKED, aws_message({"type": "message_stop"})[:-1] + b"?", "damaged"),
        (ASKED, gemini(*[{"functionCall": {"name": "t"}}] * 257), "more than 256 tool calls"),
        (ASKED, {"output": [], "status": "queued"}, "background"),
    ],
    ids=range(8),
)
def test_what_cannot_be_read_says_so_once(request_, answer, reason):
    record = Record()
    for _ in range(2):
        record.exchange("/model/m/invoke", request_, answer)
    assert [reason in span.error for span in record.of("model")] == [True, True]
    assert [reason in note for note in record.notes] == [True]


def test_another_services_messages_are_no_model_call():
    record = Record().exchange("/channels/1/messages", {"content": "hi"}, {"content": "hi"})
    assert record.of("model") == record.notes == []


def asked_for_one():
    use = {"type": "tool_use", "id": "u", "name": "t", "input": {"a": 1}}
    return Record().exchange(MESSAGES, ASKED, {"content": [use]})


def with_result(text):
    result = {"type": "tool_result", "tool_use_id": "u", "content": text}
    return json.dumps({"messages": [{"content": [result]}]}, ensure_ascii=False).encode()


@pytest.mark.parametrize("excess", [0, 100_000])
def test_a_result_is_kept_whole_up_to_the_limit_and_marked_beyond_it(excess):
    text = "é" * (MAX_SHOWN_BYTES + excess - 3) + "end"  # more than two frames
    record = asked_for_one().exchange(MESSAGES, with_result(text), {"type": "message"})
    (span,) = record.of("tool")
    if excess:
        assert span.output.count("é") == MAX_SHOWN_BYTES
        assert span.output.endswith(f"{CUT_MARK}{len(text):,} characters …]")
    else:
        assert (span.output == text) is True  # a failure would print it all


def test_a_result_in_a_request_that_is_too_large_is_marked_as_lacking():
    request = with_result("a" * model_traffic.MAX_BYTES)[: model_traffic.MAX_BYTES]
    record = asked_for_one().exchange(MESSAGES, request, {"type": "message"})
    record.spans.finish()
    (span,) = record.of("tool")
    assert span.output.startswith(CUT_MARK) and span.error is None
    assert record.notes == ["a call to a model was not read in full: the request is over 32 MiB"]
