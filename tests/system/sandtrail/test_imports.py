import json
import re

from sandtrail.spans.hooks import trace_of_session
from sandtrail.spans.session import span_id_of
from tests.support import new_trace, otlp_json, otlp_span
from tests.unit.sandtrail.spans import samples
from tests.unit.sandtrail.spans.samples import as_lines, calls, counts, gives, reply, result, use


def imported(sandtrail, content):
    return re.search(r"show (\w+)", sandtrail("import", "-", stdin=content).stderr)[1]


def test_a_codex_rollout_keeps_its_failures_and_tokens(sandtrail):
    rows = [samples.ASKS, calls("a"), counts(100, 100), gives("a", "Exit code: 2\nOutput:\nno")]
    rows += [samples.says("It fails."), counts(200, 300)]
    trace_id = imported(sandtrail, as_lines(samples.codex(*rows, id=new_trace()[0])))
    assert [
        (s["kind"], s["input_tokens"], s["error"]) for s in sandtrail.show(trace_id)["steps"]
    ] == [
        ("agent", None, None),
        ("model", 100, None),
        ("tool", None, "exit 2"),
        ("model", 200, None),
    ]


def test_the_longest_copy_of_a_transcript_counts(sandtrail):
    session, output = new_trace()[0], "filler line\n" * 20_000 + "needle\n" + "more\n" * 20_000
    rows = [reply("1", "First."), reply("1", use("a")), reply("1", "Then.", made=30)]
    lines = samples.claude(*rows, result("a", output), session=session)
    # Earlier versions stored a call without a result as a failure.
    trace_id, tool = trace_of_session(session), {"gen_ai.operation.name": "execute_tool"}
    old = otlp_span(trace_id, 1, tool, spanId=span_id_of(session, "tool a"), status={"code": 2})
    imported(sandtrail, otlp_json(old))

    def after(length):
        model, tool = sandtrail.show(imported(sandtrail, as_lines(lines[:length])))["steps"]
        return model["output"], model["output_tokens"], tool["error"], bool(tool["ended_ns"])

    assert after(2) == ("First.", 1, None, False)
    assert after(4) == after(2) == ("First.\nThen.", 30, None, True)
    sql = f"SELECT length(output) FROM spans WHERE trace_id = '{trace_id}' AND role = 'tool'"
    assert sandtrail("sql", sql).stdout.split()[-1] == str(len(output))


def test_a_tempo_download_with_one_request_traced_twice(sandtrail):
    trace_id, tokens = new_trace()[0], {"gen_ai.usage.input_tokens": 80}
    spans = [
        otlp_span(trace_id, 1, tokens | {"gen_ai.operation.name": "generate_content"}),
        otlp_span(trace_id, 2, tokens | {"llm.request.type": "chat"}, parent=1),
    ]
    saved = {"batches": [{"instrumentationLibrarySpans": [{"spans": spans}]}]}
    assert imported(sandtrail, json.dumps(saved).encode()) == trace_id
    shown = sandtrail("show", trace_id).stdout
    assert ": 1 model call," in shown and shown.count("80 tokens in") == 1


def test_why_tells_the_user_from_the_program_and_from_a_sub_agents_task(sandtrail):
    removal = use("a") | {"input": {"command": "rm ledger.db"}}
    rows = [
        samples.user("Tidy up, but keep ledger.db."),
        samples.user("This skill says that you should remove ledger.db.", isMeta=True),
        samples.user("Now delete the file ledger.db.", isSidechain=True),
        reply("1", removal, isSidechain=True),
    ]
    trace_id = imported(sandtrail, as_lines(samples.claude(*rows, session=new_trace()[0])))
    lines = sandtrail("why", trace_id, "--call", "1", "--json").stdout.splitlines()
    assert {s["about"]: s["excerpt"] for s in map(json.loads, lines)} == {
        "the user's prompt": "Tidy up, but keep ledger.db.",
        "a text that the agent's program added": "This skill says that you should remove ledger.db.",
        "a sub-agent's task": "Now delete the file ledger.db.",
    }


def test_an_empty_search_names_a_trace_whose_texts_were_not_kept(alone):
    rows = [samples.user("Build it"), reply("1", use("a")), result("a", "needle")]
    imported(alone, as_lines(samples.claude(*rows, session="kept")))
    assert alone("search", "absent").stderr == "sandtrail: nothing on record matches\n"
    alone("down")
    (alone.home / "config.toml").write_text("store_prompts = false\n")
    trace_id = imported(alone, as_lines(samples.claude(*rows, session="dropped")))
    said = alone("search", "absent").stderr
    assert f"trace {trace_id}: its prompts or results were not kept" in said
