"""The dashboard's aggregates, against the account that is folded from every event."""

import itertools

from sandtrail.model.views import PAGE_ROWS
from sandtrail.sdk.console import Console
from sandtrail_collector.investigation.row_details import MAX_FOLDED_EVENTS
from tests.support import new_trace, otlp_json, otlp_span, span_id, tool_span


def every_row(page_at):
    for offset in itertools.count(0, PAGE_ROWS):
        yield from (page := page_at(offset)).rows
        if not page.has_more:
            return


def test_each_event_lies_in_the_lane_of_its_step(sandtrail):
    console, (trace_id, parent) = Console(home=sandtrail.home), new_trace()
    spans = [tool_span(trace_id, n, f"call {n}") for n in range(1, 61)]
    sandtrail("import", "-", stdin=otlp_json(*spans, otlp_span(trace_id, 99, parent=2)))
    script = f"""touch own; TRACEPARENT={parent(1)} sh -c 'echo 1 > one; mkdir d; echo 1 > d/f; mv d e'
                 TRACEPARENT={parent(99)} sh -c 'echo 2 > two'; TRACEPARENT={parent(500)} touch unheard"""
    run = sandtrail.shell(script, f"--traceparent={parent(200)}")
    sandtrail.shell("touch elsewhere", f"--traceparent={parent(60)}")
    lanes = list(every_row(lambda offset: console.timeline(trace_id, None, offset).lanes))
    seen = [
        (event.sandbox, event.seq)
        for lane in lanes
        if lane.events
        for event in every_row(
            lambda at, lane=lane: console.lane_events(trace_id, lane.id, "", "", at)
        )
    ]
    assert len(lanes) == 61 and sum(lane.events for lane in lanes) == len(seen)
    assert sorted(seen) == sorted((event.sandbox, event.seq) for event in console.events(trace_id))
    for step in console.account(trace_id).steps:
        if step.kind == "tool" and step.effects:
            assert console.lane_summary(trace_id, step.span_id).effects == step.effects
    assert console.timeline(trace_id, span_id(60), None).offset == PAGE_ROWS
    assert console.timeline(run.name, span_id(99), None).chosen.id == span_id(2)
    patch = console.lane_diff(trace_id, span_id(1)).patch
    assert "b/one" in patch and "b/e/f" in patch and "b/two" not in patch and "b/own" not in patch


def test_a_diff_says_what_it_cannot_show(sandtrail):
    console, (trace_id, parent) = Console(home=sandtrail.home), new_trace()
    sandtrail(
        "import",
        "-",
        stdin=otlp_json(tool_span(trace_id, 1, "make"), tool_span(trace_id, 2, "undo")),
    )
    script = f"TRACEPARENT={parent(1)} touch brief; TRACEPARENT={parent(2)} rm brief; touch kept"
    run = sandtrail.shell(script, f"--traceparent={parent(9)}")
    other = sandtrail.shell("touch unseen", "--no-diff", f"--traceparent={parent(9)}")
    undone = console.lane_diff(trace_id, span_id(1))
    assert undone.patch == "" and "undone later" in undone.caveat
    own, others = (f"{done.account()['calls'][0]['id']}.{span_id(9)}" for done in (run, other))
    assert "b/kept" in console.lane_diff(trace_id, own).patch
    assert "kept no changes" in console.lane_diff(trace_id, others).caveat
    assert f"# {other.name} kept no changes" in sandtrail("diff", trace_id).stdout


def test_a_call_too_large_to_fold_is_counted_and_paged(sandtrail):
    console = Console(home=sandtrail.home)
    program = f"import os\nfor n in range({MAX_FOLDED_EVENTS}): open(f'/tmp/{{n % 60}}', 'w').close()\nos.remove('/tmp/7')"
    run = sandtrail.python(program)
    lane = console.timeline(run.name, None, None).chosen
    summary = console.lane_summary(run.name, lane.id)
    assert sum(summary.tally.values()) == lane.events == run.account()["effects"]["events"]
    assert (summary.tally["file created"], summary.tally["file deleted"]) == (60, 1)
    assert summary.effects.commands[0].exit_code == 0
    files = {
        row.path: row
        for row in every_row(lambda at: console.lane_files(run.name, lane.id, "/TMP/", at))
    }
    assert len(files) == 60 and files["/tmp/7"].actions == ["deleted", "created", "written"]
    overview = console.overview(900, run.name)
    assert sum(bucket.count for bucket in overview.buckets) == lane.events
