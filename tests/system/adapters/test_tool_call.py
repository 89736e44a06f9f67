import asyncio
import shlex

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from sandtrail import AsyncSandbox, Sandbox, SpanExporter, agent_run, tool_call
from tests.support import otlp_json, tool_span

SECRET = "made-up-5f1c9a7e2b"


def tools(account):
    return [step for step in account.steps if step.kind == "tool"]


def test_tool_calls_come_out_beside_their_effects(options, client, sandtrail):
    async def together(name):
        async def touch(file):
            async with tool_call(twin, "touch", file):
                await twin.run(["touch", file])

        twin = AsyncSandbox.connect(name)
        await asyncio.gather(touch("b"), touch("c"))

    with Sandbox(**options, env={"API_KEY": SECRET}) as box:
        with agent_run(box, "tidy up") as run:
            with tool_call(box, "write", {"path": "a"}, "id-1") as call:
                box.files.write("a", "hi")
                call.result = f"{SECRET} " + "word " * 200_000
            with pytest.raises(KeyError), tool_call(box, "think", None, "id-1"):
                raise KeyError("idea")
            asyncio.run(together(box.name))
        with tool_call(box, "first") as first, tool_call(box, "second") as second:
            assert first.trace_id == second.trace_id != run.trace_id

    write, think, *touches = tools(client.account(run.trace_id))
    assert (write.input, write.effects.created) == ('{"path": "a"}', ["/workspace/a"])
    assert (write.reported_by, write.recorded_with) == (None, box.id)
    assert (think.error, think.effects) == ("KeyError: 'idea'", None)
    assert {s.input: s.effects.created for s in touches} == {n: [f"/workspace/{n}"] for n in "bc"}
    (result,) = [span.output for span in client.spans(run.trace_id) if span.output]
    assert SECRET not in result
    assert result.endswith("cut from 1,000,019 characters …]")
    shown = sandtrail("show", box.name).stdout
    assert all(word in shown for word in ("tidy up", "write path: a", "think"))


def test_the_users_own_tool_span_is_used_whether_or_not_it_is_sent(box, client):
    for is_sent in (False, True):
        provider = TracerProvider()
        if is_sent:
            provider.add_span_processor(SimpleSpanProcessor(SpanExporter()))
        tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "shell"}
        theirs = provider.get_tracer("mine").start_as_current_span("shell", attributes=tool)
        with theirs as span, tool_call(box, "shell", "touch it"):
            result = box.run(f"touch {is_sent}")
        (step,) = tools(client.account(result.trace_id))
        assert step.span_id == f"{span.get_span_context().span_id:016x}"
        assert step.effects.created == [f"/workspace/{is_sent}"]


def test_a_span_from_inside_does_not_replace_the_tool_call(box, client):
    with tool_call(box, "shell", "the true one") as call:
        inner = tool_span(call.trace_id, 1, "another") | {"spanId": call.span_id}
        send = "import sys, urllib.request as r; r.urlopen(r.Request('http://127.0.0.1:4318/v1/traces', sys.stdin.buffer.read(), {'Content-Type': 'application/json'}))"
        sent = box.run(f"python3 -c {shlex.quote(send)}", stdin=otlp_json(inner))
        assert sent.exit_code == 0, sent.stderr
    assert [step.input for step in tools(client.account(box.name))] == ["the true one"]
    with pytest.warns(RuntimeWarning, match="stays unfinished"), tool_call(box, "stop"):
        box.stop()
