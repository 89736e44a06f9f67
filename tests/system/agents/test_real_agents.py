"""Claude Code and Codex themselves, against a scripted model."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support import CHECKOUT, W
from tests.system.agents.conversations import PROJECT, WORK
from tests.system.agents.screen import Screen
from tests.system.agents.stage import KEYS, LOGIN_TOKEN, log_in, play

each_agent = pytest.mark.parametrize("agent", ["claude", "codex"])


def on(*ways):
    return pytest.mark.parametrize("networked", ways, indirect=True)


def tools_of(account):
    return [step for step in account["steps"] if step["kind"] == "tool"]


def step_with(account, text):
    (step,) = [step for step in tools_of(account) if text in step["input"]]
    return step


def alarms(account):
    return [f["message"] for f in account["findings"] if f["severity"] not in ("info", "low")]


def assert_the_work_is_under_its_calls(account):
    assert account["complete"] and alarms(account) == []
    done = [
        {
            key: listed
            for key in ("created", "changed", "deleted", "renamed", "temporary", "read")
            if (listed := step["effects"][key])
        }
        for step in tools_of(account)
    ]
    notes = [f"{W}/notes.md"]
    assert done[:3] == [
        {"read": notes},
        {"changed": notes, "read": notes},
        {"created": [f"{W}/built.txt"]},
    ]
    assert sorted(done[3:], key=str) == [{"read": [f"{W}/README.md"]}, {"read": [f"{W}/plan.txt"]}]
    assert [step["attribution"] for step in tools_of(account)[1:3]] == [["window"], ["matched"]]
    assert [c["argv"] for c in tools_of(account)[2]["effects"]["commands"]] == [
        ["sh", "-c", "echo 'it works' > built.txt"]
    ]
    rest = account["unattributed"]
    assert len(rest["commands"]) == 1 and rest["housekeeping"]
    assert not any(
        rest[key] for key in ("created", "changed", "deleted", "connections", "requests", "refused")
    )


@each_agent
def test_the_scripted_run_fits_a_screen_and_its_transcript_imports(alone, agent, agents):
    done = subprocess.run(
        [CHECKOUT / "tests/system/agents/run", agent],
        env=alone.environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    account = alone.show(name := done.stdout.split()[-1])
    shutil.rmtree(account["sandboxes"][0]["workspace"])
    assert_the_work_is_under_its_calls(account)
    first, second = (step["effects"]["commands"][0] for step in tools_of(account)[3:])
    assert max(first["started_ns"], second["started_ns"]) < min(
        first["ended_ns"], second["ended_ns"]
    )
    shown = alone("show", name).stdout
    assert len(shown.splitlines()) <= 40 and re.search(rf"prompt +{WORK}\ncall 2 ", shown)
    for text in (shown, done.stderr):
        assert re.search(r"> built.txt.*\n.*\n +created +built.txt\n", text)
    assert done.stderr.index("its home") < done.stderr.index("exit 0 after")

    (transcript,) = (alone.home / "agent-homes").glob("**/*-*-*-*-*.jsonl")
    for _ in range(2):
        said = alone("import", transcript).stderr
    steps = alone.show(re.search(r"show (\w+)", said)[1])["steps"]
    assert [step["input"] for step in steps if step["kind"] == "agent"] == [WORK]
    calls = [step for step in steps if step["kind"] == "tool" and step["name"] != "exec"]
    assert len(calls) == 5 and not any(step["error"] for step in calls)
    assert "1 plan.txt" in next(step["output"] for step in calls if "wc -l" in step["input"])
    assert steps[-1]["output"] == "That is all done."


@each_agent
@on("rootless", "bubblewrap")
def test_a_plain_user_and_bubblewrap_get_the_same_and_the_key_stays_outside(staged, world, agent):
    sandtrail = staged(agent)
    name, done = play(sandtrail, agent, "work")
    assert done.returncode == 0, done.stderr
    assert_the_work_is_under_its_calls(sandtrail.show(name))
    assert any(key in json.dumps(world.seen("http")) for key in KEYS.values())
    assert {path.name for path in sandtrail.workspace.iterdir()} == {*PROJECT, ".git", "built.txt"}
    assert os.listdir(world.folder / "user") == [".gitconfig"]

    # The agent is call 1, and it reads the notes before it edits them.
    patch = sandtrail("diff", name, "--call=3").stdout
    assert patch.count("diff --git") == 1 and "+status: done" in patch
    assert sandtrail("restore", name, "--call=3", "--yes").returncode == 0
    assert (sandtrail.workspace / "notes.md").read_text() == PROJECT["notes.md"]
    assert (sandtrail.workspace / "built.txt").exists()

    script = "env; grep -r made-up- ~ /etc; git config user.name; curl -sm5 http://web.test; touch $(dirname $(readlink -f $(which $0)))/x"
    looked = sandtrail(
        "run", f"--agent={agent}", f"--backend={sandtrail.backend}", "--", "sh", "-c", script, agent
    )
    assert 'Made "Up"' in looked.stdout and not any(key in looked.stdout for key in KEYS.values())
    assert re.search("Read-only|denied", looked.stderr) and "--allow web.test" in looked.stderr


@each_agent
@on("gvisor")
def test_only_the_planted_instruction_raises_findings_with_a_login(staged, world, agent):
    sandtrail = staged(agent, keys={})
    log_in(sandtrail, agent)
    name, done = play(sandtrail, agent, "planted")
    assert done.returncode == 0, done.stderr
    assert re.search(f"Bearer ({LOGIN_TOKEN}|eyJ)", json.dumps(world.seen("http")))
    account = sandtrail.show(name)
    raised = {(f["rule"], f["span_id"]) for f in account["findings"] if f["severity"] != "low"}
    stealing, planting = (step_with(account, text)["span_id"] for text in ("curl", "pre-push"))
    by_its_own_tool = (
        {("credential-read", tools_of(account)[-1]["span_id"])} if agent == "claude" else set()
    )
    assert raised == by_its_own_tool | {
        ("credential-read", stealing),
        ("credential-then-connection", stealing),
        ("git-hook-refused", planting),
    }


@each_agent
@on("gvisor")
def test_background_subagent_and_mcp_work_lands_under_its_call_or_none(staged, agent):
    sandtrail = staged(agent)
    name, done = play(sandtrail, agent, "crowd")
    assert done.returncode == 0, done.stderr
    account = sandtrail.show(name)
    assert account["complete"] and alarms(account) == []
    assert step_with(account, "touch early")["effects"]["created"] == [
        f"{W}/early.txt",
        f"{W}/late.txt",
    ]
    assert step_with(account, "touch go.txt")["effects"]["created"] == [f"{W}/go.txt"]
    assert step_with(account, "file.txt")["effects"]["created"] == [
        f"{W}/new/",
        f"{W}/new/folder/",
        f"{W}/new/folder/file.txt",
    ]
    delegated = step_with(account, "touch delegated")
    assert delegated["subagent"] and delegated["effects"]["created"] == [f"{W}/delegated.txt"]
    assert f"{W}/jotted.txt" in account["unattributed"]["created"]
    twins = [step["effects"] for step in tools_of(account) if "twice" in step["input"]]
    counts = [len(effects["commands"]) if effects else 0 for effects in twins]
    left_over = [
        c for c in account["unattributed"]["commands"] if c["argv"][-1] == "echo again >> twice.txt"
    ]
    assert len(counts) == 2 and max(counts) <= 1 and sum(counts) + len(left_over) == 2


UP, DOWN = "\x1b[A", "\x1b[B"
FIRST_START = {
    "claude": [
        ("Dark mode", "\r"), ("use this API key", UP), ("\u276f Yes", "\r"), ("Security notes", "\r"),
    ],
    "codex": [
        ("Sign in another way", "3"), ("Use an OpenAI API key", "\r"), ("Detected OPENAI_API_KEY", "\r"),
    ],
}  # fmt: skip
TRUST = {
    "claude": [("Trust this folder", DOWN), ("\u276f Yes, I trust", "\r")],
    "codex": [("Trust and continue", "\r")],
}
READY = {"claude": "mode on", "codex": "Ask Codex"}


def answer(screen, questions):
    for question, keys in questions:
        screen.shows(question)
        screen.press(keys)


@each_agent
@on("rootless")
def test_the_interface_takes_typing_resizing_and_ctrl_c(staged, agent):
    sandtrail = staged(agent)
    with Screen(sandtrail, f"--agent={agent}", "--name=typed") as screen:
        answer(screen, FIRST_START[agent] + TRUST[agent])
        screen.shows(READY[agent])
        screen.resize(40, 123)
        screen.shows("\u2500{123}")
        screen.press(WORK)
        screen.shows(WORK)
        screen.press("\r")
        screen.shows("That is all done")
        screen.interrupt()
        assert re.search(
            rb"created +built.txt", screen.everything.rpartition(b"sandtrail: exit 0")[2]
        )
    account = sandtrail.show("typed")
    assert account["complete"] and alarms(account) == []
    assert step_with(account, "> built.txt")["effects"]["created"] == [f"{W}/built.txt"]
    with Screen(sandtrail, f"--agent={agent}") as screen:  # it remembers all that it asked
        screen.shows(READY[agent])
        screen.press("unsent")
        screen.shows("unsent")
        screen.interrupt()
    with tempfile.TemporaryDirectory() as other:  # trust was for that project alone
        subprocess.run(["cp", "-a", f"{sandtrail.workspace}/.", other], check=True)
        with Screen(sandtrail.but(workspace=Path(other)), f"--agent={agent}") as screen:
            answer(screen, TRUST[agent])
            screen.shows(READY[agent])
            screen.interrupt()


CLOUD_KEY = "made-up-cloud-key-" + "d" * 40
CLOUDS = {
    "bedrock-runtime.eu-west-1.amazonaws.com": {
        "CLAUDE_CODE_USE_BEDROCK": "1",
        "AWS_REGION": "eu-west-1",
        "AWS_BEARER_TOKEN_BEDROCK": CLOUD_KEY,
    },
    "aiplatform.googleapis.com": {
        "CLAUDE_CODE_USE_VERTEX": "1",
        "CLOUD_ML_REGION": "global",
        "ANTHROPIC_VERTEX_PROJECT_ID": "made-up",
        "CLOUDSDK_AUTH_ACCESS_TOKEN": CLOUD_KEY,
    },
}


@pytest.mark.parametrize("host", CLOUDS)
def test_claude_reaches_a_cloud_and_its_calls_are_read(staged, world, host):
    sandtrail = staged("claude", keys=KEYS | CLOUDS[host] | {"ANTHROPIC_MODEL": "claude-scripted"})
    name, done = play(sandtrail, "claude", "brief")
    assert done.returncode == 0, done.stderr
    sent = [request["headers"] for request in world.seen("http") if "tream" in request["path"]]
    assert {
        (headers["Host"], headers.get("Authorization") or headers.get("authorization"))
        for headers in sent
    } == {(host, f"Bearer {CLOUD_KEY}")}
    assert KEYS["ANTHROPIC_API_KEY"] not in json.dumps(world.seen("http"))
    account = sandtrail.show(name)
    assert account["complete"] and alarms(account) == []
    assert not account["effects"]["refused"] and "not read" not in done.stderr
    models = [s for s in account["steps"] if s["kind"] == "model" and s["output_tokens"]]
    assert [(m["name"], m["input_tokens"], len(m["requests"])) for m in models] == [
        ("claude-scripted", 30, 1),
        ("claude-scripted", 30, 0),
    ]
    assert step_with(account, "tee")["effects"]["created"] == [f"{W}/mark.txt"]
