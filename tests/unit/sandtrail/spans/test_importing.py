import base64
import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandtrail.model.errors import SandtrailError
from sandtrail.model.records import MAX_SHOWN_BYTES
from sandtrail.record.redaction import Redactor
from sandtrail.spans import importing, otlp
from sandtrail.spans.privacy import Privacy
from sandtrail.spans.session import SERVICE, span_id_of
from sandtrail.summary.steps import SpanTree
from tests.support import otlp_span
from tests.unit.sandtrail.spans.samples import (
    ASKS,
    CONTEXT,
    at,
    calls,
    claude,
    codex,
    counts,
    event,
    gives,
    item,
    reply,
    result,
    says,
    use,
    user,
)

TRACE = "0a" * 16


def spans_of(documents):
    privacy = Privacy(Redactor(b"key"), True, False)
    bodies = (request.body for request in importing.requests_of(documents, "FILE"))
    return [s for b in bodies for s in otlp.read_request(b, otlp.JSON, "", 2**26, privacy).spans]


def steps(documents, kind):
    found = SpanTree(spans_of(documents), [], []).steps().values()
    return sorted((step for step in found if step.kind == kind), key=lambda step: step.started_ns)


FIRST, SECOND = counts(100, 100), counts(200, 300)
WORK = (says("Building."), calls("a"), calls("b"))
RESULTS = (gives("a", "ok"), gives("b", "ok"))
ORDERS = {
    "count first": (FIRST, *WORK, *RESULTS, CONTEXT, SECOND, says("Built.")),
    "count after the items": (*WORK, FIRST, *RESULTS, says("Built."), SECOND),
    "count after the results": (*WORK, *RESULTS, FIRST, says("Built."), SECOND),
    "count repeated": (*WORK, FIRST, *RESULTS, CONTEXT, FIRST, says("Built."), SECOND, SECOND),
}


@pytest.mark.parametrize("order", ORDERS)
def test_codex_model_calls_get_their_own_tokens(order):
    models = steps(codex(CONTEXT, ASKS, event("token_count", info=None), *ORDERS[order]), "model")
    assert [(m.name, m.output, len(m.requests), m.input_tokens) for m in models] == [
        ("m", "Building.", 2, 100),
        ("m", "Built.", 0, 200),
    ]


@pytest.mark.parametrize(
    ("output", "error"),
    [
        ("Exit code: 2\nWall time: 1 seconds\nOutput:\n", "exit 2"),
        ("Exit code: 0\nWall time: 1 seconds\nOutput:\nExit code: 3", None),
        ("Chunk ID: 1f\nWall time: 1 seconds\nProcess exited with code 127\nOutput:\n", "exit 127"),
        ("Chunk ID: 1f\nWall time: 1 seconds\nProcess running with session ID 7\n", None),
        ('{"output": "no", "metadata": {"exit_code": 1}}', "exit 1"),
        ('{"output": "aborted", "metadata": {"exit_code": 0}}', None),
        ("apply_patch verification failed: no such file", "the tool failed"),
        ("tool call error: the server is gone", "the tool failed"),
        ({"content": "no", "success": False}, "the tool failed"),
        ("Plan updated", None),
    ],
)
def test_codex_failures(output, error):
    assert [s.error for s in steps(codex(calls("a"), gives("a", output)), "tool")] == [error]


def test_codex_failures_that_only_events_tell():
    refused = event("mcp_tool_call_end", call_id="a", result={"Ok": {"isError": True}})
    rows = (calls("a"), refused, gives("a", "no"), calls("b"), event("turn_aborted"))
    lines = codex(*rows, ASKS, event("error", message="quota"))
    assert [step.error for step in steps(lines, "tool")] == ["the tool failed", "interrupted"]
    assert steps(lines, "model")[-1].error == "quota"


def test_codex_before_lines_had_times():
    rows = [says("<environment_context>", "user"), says("Build it", "user"), calls("a")]
    rows += [gives("a", '{"output": "a\\nb", "metadata": {"exit_code": 1}}'), says("It fails.")]
    header = {"id": "thread", "timestamp": at(0), "instructions": None}
    lines = [header, {"record_type": "state"}, *(payload for _, payload in rows)]
    assert [step.input for step in steps(lines, "agent")] == ["Build it"]
    assert [step.output for step in steps(lines, "model")] == [None, "It fails."]
    assert [(step.output, step.error) for step in steps(lines, "tool")] == [("a\nb", "exit 1")]


def test_a_codex_sub_agent_does_not_repeat_its_parent():
    copied = (("session_meta", {"id": "01"}), event("task_started", turn_id="02"), says("Mine."))
    own = (event("task_started", turn_id="04"), says("The helper's."))
    lines = codex(*copied, *own, id="03", session_id="01", forked_from_id="01")
    assert [(s.output, s.subagent) for s in steps(lines, "model")] == [("The helper's.", "agent")]


def test_a_search_by_the_provider_is_a_finished_tool_call():
    (step,) = steps(codex(item("web_search_call", action={"query": "make"})), "tool")
    assert (step.name, step.error, step.ended_ns) == ("web_search", None, step.started_ns)


def test_claude_code():
    lines = claude(
        user([{"type": "image", "source": {"data": "AAAA"}}, {"type": "text", "text": "Fix"}]),
        reply("1", "Looking."),
        reply("1", use("a"), made=9),
        result("a", "stopped", is_error=True),
        user("[Request interrupted by user for tool use]"),
        reply("2", "No response requested.", model="<synthetic>"),
        user("Earlier, we…", isCompactSummary=True),
        {"type": "attachment", "attachment": {"type": "queued_command", "prompt": "Go on"}},
        reply("3", "API Error: 529", model="<synthetic>", isApiErrorMessage=True),
        reply("4", use("b")),
    )
    assert [step.input for step in steps(lines, "agent")] == ["[image]\nFix", "Go on"]
    assert [(s.input_tokens, s.output_tokens, s.error) for s in steps(lines, "model")] == [
        (42, 9, None),
        (None, None, "API Error: 529"),
        (42, 1, None),
    ]
    stopped, unfinished = steps(lines, "tool")
    assert (stopped.error, unfinished.error, unfinished.ended_ns) == ("the tool failed", None, None)
    assert "Earlier, we…" in [span.input for span in spans_of(lines)]


def test_sub_agents_that_start_at_once_keep_their_prompts():
    lines = [claude(user(name, isSidechain=True, agentId=name))[0] for name in "ab"]
    assert sorted(step.input for step in steps(lines, "agent")) == ["a", "b"]


def test_what_an_earlier_version_imported_is_replaced():
    """It made a model call of each of Codex's messages, named after its time."""
    spans = spans_of(codex(calls("a"), says("One."), says("Two.")))
    roles = {span.span_id: span.role for span in spans}
    start_ns = min(span.started_ns for span in spans)
    ids = [span_id_of("thread", f"chat {start_ns + n * 10**9}") for n in range(3)]
    assert [roles[id] for id in ids] == ["model", "other", "other"]


def test_only_a_transcripts_own_ids_may_replace_a_span():
    resource = {"attributes": [{"key": "service.name", "value": {"stringValue": SERVICE}}]}
    group = {"resource": resource, "scopeSpans": [{"spans": [otlp_span(TRACE, 1)]}]}
    assert spans_of([{"resourceSpans": [group]}])[0].service == ""
    assert spans_of(claude(user("Hello")))[0].service == SERVICE


def test_large_results_arrive_whole_in_bounded_requests(monkeypatch):
    monkeypatch.setattr(importing, "MAX_SPAN_BYTES", 5 * 2**20)
    whole, longer = " " * (MAX_SHOWN_BYTES - 3) + "end", " " * 6 * 2**20
    lines = claude(result("a", whole), result("b", longer))
    assert max(len(r.body) for r in importing.requests_of(lines, "FILE")) < 5 * 2**20
    kept, cut = (span.output for span in spans_of(lines))
    assert kept == whole and cut.endswith("[… cut from 6,291,456 characters …]")


def in_base64(text):
    return base64.b64encode(bytes.fromhex(text)).decode()


@pytest.mark.parametrize("spelled", [str, in_base64, lambda id: id.lstrip("0")])
@pytest.mark.parametrize(
    "saved",
    [
        lambda spans: {"batches": [{"instrumentationLibrarySpans": [{"spans": spans}]}]},
        lambda spans: {"batches": [{"scopeSpans": [{"spans": spans}]}]},
        lambda spans: {"trace": {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}},
    ],
)
def test_tempo(saved, spelled):
    span = otlp_span(TRACE, 2, parent=1)
    ids = {name: span[name] for name in ("traceId", "spanId", "parentSpanId")}
    (read,) = spans_of([saved([span | {name: spelled(id) for name, id in ids.items()}])])
    assert [read.trace_id, read.span_id, read.parent_id] == list(ids.values())


def test_jaeger():
    tags = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 7, "error": True}
    span = {"traceID": "abc", "spanID": "2", "startTime": 5, "duration": 3, "processID": "p"}
    span["references"] = [{"refType": "CHILD_OF", "traceID": "abc", "spanID": "1"}]
    span["tags"] = [{"key": key, "value": value} for key, value in tags.items()]
    (read,) = spans_of([{"data": [{"spans": [span], "processes": {"p": {"serviceName": "bot"}}}]}])
    assert (read.service, read.input_tokens, read.error) == ("bot", 7, "error")
    assert (read.started_ns, read.ended_ns, int(read.parent_id)) == (5000, 8000, 1)


@pytest.mark.parametrize(
    ("document", "name"),
    [
        ({"traceId": "a", "id": "b", "localEndpoint": {}}, "Zipkin"),
        ({"trace": {}, "observations": []}, "Langfuse"),
        ({"context.span_id": "a"}, "Phoenix"),
        ({"type": "thread.started", "thread_id": "a"}, "codex exec"),
        ({"type": "summary", "leafUuid": "a"}, "only summaries"),
    ],
)
def test_other_files_are_refused_by_name(document, name):
    with pytest.raises(SandtrailError, match=f"FILE is .*{name}.*; (send|give)"):
        importing.requests_of([document], "FILE")


def chat(number, name, parent=None, tokens=50, **more):
    attributes = {"gen_ai.operation.name": "chat"} | more.pop("attributes", {})
    if tokens:
        attributes |= {"gen_ai.usage.input_tokens": tokens, "gen_ai.usage.output_tokens": 5}
    return otlp_span(TRACE, number, attributes, parent, name, **more)


def traced(*spans):
    return [{"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}]


@pytest.mark.parametrize(
    ("spans", "tokens"),
    [
        ([chat(1, "a"), chat(2, "b", 1)], [50]),
        ([chat(1, "a"), otlp_span(TRACE, 2, parent=1), chat(3, "b", 2, tokens=None)], [50]),
        ([chat(1, "a"), chat(2, "b", 1, tokens=None), chat(3, "c", 2, tokens=None)], [50]),
        ([chat(1, "loop", tokens=30), chat(2, "b", 1, 10), chat(3, "b", 1, 20)], [10, 20]),
        ([chat(1, "callback"), chat(2, "client")], [50]),
        ([chat(1, "parallel"), chat(2, "parallel")], [50, 50]),
        ([chat(1, "ended", endTimeUnixNano=10**18 + 1), chat(2, "next", 1)], [50, 50]),
    ],
)
def test_a_request_counts_once(spans, tokens):
    for ordered in (spans, spans[::-1]):
        assert [step.input_tokens for step in steps(traced(*ordered), "model")] == tokens


def test_a_tool_call_counts_once_and_its_own_model_call_counts():
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "ask"}
    inner = otlp_span(TRACE, 3, tool | {"gen_ai.tool.call.result": "yes"}, 2, "ask.tool")
    spans = traced(inner, chat(1, "a"), otlp_span(TRACE, 2, tool, 1), chat(4, "b", 3, 60))
    assert [step.output for step in steps(spans, "tool")] == ["yes"]
    assert [step.input_tokens for step in steps(spans, "model")] == [50, 60]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 5), st.booleans(), st.integers(0, 1)), max_size=5))
def test_any_parents_give_steps(shapes):
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "t"}
    spans = [
        chat(n, str(n), parent, attributes=tool if is_tool else {}, startTimeUnixNano=start)
        for n, (parent, is_tool, start) in enumerate([(0, False, 0), *shapes], 1)
    ]
    assert steps(traced(*spans), "model")


def mutated(value, data):
    if isinstance(value, dict | list) and value and data.draw(st.integers(0, 5)):
        keys = list(value) if isinstance(value, dict) else range(len(value))
        key, value = data.draw(st.sampled_from(keys)), value.copy()
        value[key] = mutated(value[key], data)
        return value
    return data.draw(st.sampled_from([None, -1, 2**70, 1.5, "", "\ud800", [], [[]], {}, {"a": []}]))


SAMPLES = [
    codex(CONTEXT, ASKS, *ORDERS["count repeated"], event("turn_aborted")),
    claude(user("Fix"), reply("1", use("a")), result("a", [{"type": "text", "text": "ok"}])),
]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.sampled_from(SAMPLES), st.data())
def test_a_damaged_transcript_is_read_or_refused(sample, data):
    lines = [mutated(line, data) if data.draw(st.booleans()) else line for line in sample]
    with contextlib.suppress(SandtrailError):
        for span in spans_of(json.loads(json.dumps(lines))):
            assert 0 < span.started_ns <= (span.ended_ns or 2**63)


@pytest.mark.parametrize("sample", [*SAMPLES, *(codex(ASKS, *rows) for rows in ORDERS.values())])
def test_as_a_transcript_grows_its_spans_stay_and_never_end_sooner(sample):
    earlier = {}
    for length in range(3, len(sample) + 1):
        ends = {span.span_id: span.ended_ns or 0 for span in spans_of(sample[:length])}
        assert all(ends[id] >= end for id, end in earlier.items())
        earlier = ends
