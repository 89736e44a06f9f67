import asyncio
import contextlib
import re
import urllib.request
from pathlib import Path

import agents
import pytest
from agents import RunConfig, Runner
from agents.sandbox import LocalSnapshotSpec, Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.entries import File
from agents.sandbox.errors import WorkspaceReadNotFoundError
from agents.testing.model import ModelStep, ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseCustomToolCall

from sandtrail.adapters.openai_agents import SandtrailClient
from tests.support import new_name, wait_for

agents.set_trace_processors([])  # or its traces would be uploaded
PATCH = "*** Begin Patch\n*** Update File: notes.md\n@@\n-draft\n+done\n*** End Patch\n"


def fetched(url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with contextlib.suppress(OSError), direct.open(url) as answer:
        return answer.read()


def reply_to_the_question(call):
    (session,) = re.findall(r"session ID (\d+)", str(call.input))
    asked = {"session_id": int(session), "chars": "named.txt\n", "yield_time_ms": 30_000}
    return [function_call("write_stdin", asked, call_id="reply")]


@pytest.mark.parametrize("tracing_disabled", [False, True])
def test_a_sandbox_agent(options, only_run, tmp_path, tracing_disabled):
    question = {"cmd": 'read name; touch "$name"', "tty": True, "yield_time_ms": 250}
    patch = {"type": "custom_tool_call", "name": "apply_patch", "call_id": "patch", "input": PATCH}
    script = [
        [function_call("exec_command", {"cmd": f"cp notes.md {n}"}, call_id=n) for n in "ab"],
        [ResponseCustomToolCall(**patch)],
        [function_call("exec_command", question, call_id="question")],
        ModelStep.respond(reply_to_the_question),
        [assistant_message("Done.")],
    ]
    manifest = Manifest(entries={"notes.md": File(content=b"draft\n")})
    agent = SandboxAgent(name="clerk", model=ScriptedModel(script), default_manifest=manifest)
    client, snapshot = (
        SandtrailClient(name=(name := new_name())),
        LocalSnapshotSpec(base_path=tmp_path),
    )
    sandbox = SandboxRunConfig(client=client, snapshot=snapshot)
    config = RunConfig(sandbox=sandbox, tracing_disabled=tracing_disabled)
    assert asyncio.run(Runner.run(agent, "Finish it.", run_config=config)).final_output == "Done."

    (*copies, patched, asked, replied), shown = only_run(name)
    assert sorted(step.effects.created for step in copies) == [["/workspace/a"], ["/workspace/b"]]
    assert (patched.name, patched.effects.changed) == ("apply_patch", ["/workspace/notes.md"])
    assert asked.effects.created == ["/workspace/named.txt"]
    assert (replied.name, replied.output) == ("write_stdin", "named.txt\r\n")
    assert all(step.ended_ns for step in (*copies, patched, asked, replied))
    assert "Finish it." in shown


@pytest.mark.parametrize("is_the_users", [False, True])
def test_a_session_is_resumed_with_its_files(options, tmp_path, is_the_users):
    async def resume():
        client = SandtrailClient(**options if is_the_users else {}, exposed_ports=[8000])
        async with await client.create(snapshot=LocalSnapshotSpec(base_path=tmp_path)) as first:
            assert (await first.exec("echo kept > kept.txt")).ok()
        (options["workspace"] / "later.txt").write_text("the user's")
        state = client.deserialize_session_state(client.serialize_session_state(first.state))
        async with await client.resume(state) as second:
            with await second.read(Path("kept.txt")) as kept:
                assert kept.read() == b"kept\n"
            with pytest.raises(WorkspaceReadNotFoundError):
                await second.read(Path("missing.txt"))
            await second.pty_exec_start("python3 -m http.server 8000", yield_time_s=0)
            url = (await second.resolve_exposed_port(8000)).url_for("http")
            assert await asyncio.to_thread(wait_for, lambda: fetched(f"{url}kept.txt")) == b"kept\n"
            return {Path(entry.path).name for entry in await second.ls(".")}

    assert asyncio.run(resume()) == {"kept.txt", *["later.txt"] * is_the_users}
