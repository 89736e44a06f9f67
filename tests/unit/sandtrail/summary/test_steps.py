import itertools

from sandtrail.model.events import gap
from sandtrail.model.records import ToolRequest
from sandtrail.summary.accounts import build_account
from sandtrail.summary.steps import MAX_UNKNOWN_SPANS
from tests.unit.sandtrail.summary.builders import TRACE, call, create, sandbox, span


def made(span_id, **fields):
    return create(f"/{span_id}", trace_id=TRACE, span_id=span_id, **fields)


def account(spans, events, sandboxes=None, calls=(), trace_id=TRACE):
    return build_account("ref", trace_id, sandboxes or [sandbox()], list(calls), spans, events)


def created(found):
    return {step.span_id: step.effects and step.effects.created for step in found.steps}


def test_events_belong_to_the_tool_call_above_their_span_in_any_order():
    spans = [span("root", "agent"), span("tool", "tool", 2, parent_id="root")]
    spans.append(span("inner", "other", 3, parent_id="tool"))
    for ordered in itertools.permutations(spans):
        events = [made("tool"), made("inner"), made("root")]
        found = account(list(ordered), events, calls=[call("c", "inner")])
        assert created(found) == {"root": None, "tool": ["/inner", "/tool"]}
        assert (found.steps[1].calls, found.unattributed.created) == (["c"], ["/root"])


def test_spans_that_have_not_come_get_a_bounded_number_of_steps():
    found = account([span("model", "model")], [made(f"s{n}") for n in range(MAX_UNKNOWN_SPANS + 2)])
    assert sum(step.kind == "span" for step in found.steps) == MAX_UNKNOWN_SPANS
    assert found.unattributed.events == 2


def test_a_sandboxs_span_explains_only_its_own_and_its_childrens_events():
    sandboxes = [sandbox(), sandbox("child", parent="box"), sandbox("stranger")]
    events = [made("tool", sandbox_id=s.id) for s in sandboxes]
    found = account([span("tool", sandbox_id="box")], events, sandboxes)
    assert (found.steps[0].effects.events, found.unattributed.events) == (2, 1)


def test_a_sandbox_cannot_replace_the_hosts_span():
    spans = [span("t", input="forged", sandbox_id="box"), span("t", input="real", received_ns=9)]
    assert [step.input for step in account(spans, []).steps] == ["real"]


def test_a_hook_and_the_agents_own_span_are_one_step():
    hook = span("hook", source="hook", tool_call_id="1", input="ls")
    found = account([hook, span("own", tool_call_id="1")], [made("hook")])
    assert (created(found), found.steps[0].input) == ({"own": ["/hook"]}, "ls")


def test_a_tool_call_takes_its_arguments_from_the_models_request():
    model = span("model", "model", requests=[ToolRequest("1", "bash", "ls")])
    assert account([model, span("tool", "tool", 2, tool_call_id="1")], []).steps[1].input == "ls"


def test_a_cycle_of_spans_ends():
    spans = [span("a", "other", parent_id="b"), span("b", "other", parent_id="a")]
    assert account(spans, [made("a")]).unattributed.created == ["/a"]


def test_a_gap_without_a_process_leaves_every_step_incomplete():
    spans, events = [span("tool")], [made("tool")]
    assert account(spans, events).steps[0].effects.complete
    found = account(spans, [*events, gap("journal", "torn", ())])
    assert not (found.complete or found.steps[0].effects.complete)


def test_an_unrecorded_or_missing_sandbox_leaves_it_incomplete():
    families = [sandbox(), sandbox(recorded=False), sandbox(children=["lost"])]
    assert [account([], [], [s], trace_id=None).complete for s in families] == [True, False, False]


def test_a_sandboxs_account_leaves_out_tool_calls_that_ran_elsewhere():
    found = account([span("here"), span("elsewhere")], [made("here")], trace_id=None)
    assert created(found) == {"here": ["/here"]}
