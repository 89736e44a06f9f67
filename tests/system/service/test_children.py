import json
import os
import signal

import pytest

from tests.support import W, matching, new_trace, span_id, wait_for


@pytest.fixture
def policy(tmp_path):
    (tmp_path / "policy.toml").write_text("[children]\ncount = 3\ndepth = 2")
    return f"--policy={tmp_path}/policy.toml"


def test_a_family_is_recorded_under_one_trace(each_backend, policy, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/file").write_text("data\n")
    script = """
        head -c 3000000 /dev/zero | sandtrail run -- sh -c 'tee big; exit 7' | wc -c
        sandtrail run --children 1 --mount /data:ro -- sh -c '
            touch /data/new; sandtrail run --workspace empty --mount /data -- sh -c "ls; cat /data/file"'
        sandtrail run --workspace read-only -- sh -c 'rm big; ls /data; echo planted > ~/.bashrc; false'; echo $?
        sandtrail create"""
    (trace_id, parent), mount = new_trace(), f"--mount={tmp_path}/data:/data"
    run = each_backend.shell(
        script, policy, mount, f"--traceparent={parent(1)}", "--fail-on=medium", status=122
    )
    assert run.stdout.split() == ["3000000", "data", "1", f"{run.name}.4"], run.stderr
    assert os.listdir(tmp_path / "data") == ["file"] and os.listdir(each_backend.workspace) == [
        "big"
    ]
    account = run.account()
    names = {s["id"]: s["name"].removeprefix(run.name) for s in account["sandboxes"]}
    parents = {names[s["id"]]: names.get(s["parent"]) for s in account["sandboxes"]}
    assert parents == {"": None, ".1": "", ".2": "", ".3": "", ".4": "", ".2.1": ".2"}
    assert account["complete"] and account["effects"]["created"] == [
        f"{W}/big",
        "/home/agent/.bashrc",
    ]
    assert [call["exit_code"] for call in account["calls"]] == [0, 7, 0, 0, 1]
    assert {(e["trace_id"], e["span_id"]) for e in run.events()} == {(trace_id, span_id(1))}
    assert matching(account["sandboxes"], name=f"{run.name}.4", end_reason="its parent ended")
    assert run.touched("/data/file") == "yes" and "b/big" in each_backend("diff", run.name).stdout
    for ref in (run.name, trace_id):
        assert f"  └ {run.name}.2.1 " in each_backend("show", ref).stdout
    assert each_backend("verify", run.name).returncode == 0
    each_backend.assert_nothing_left()


def test_children_are_bounded_and_follow_their_parent(alone, policy):
    refused = alone.shell("sandtrail run -- true", status=125)
    assert "permits no children" in refused.stderr
    with alone.created(policy) as name:

        def inside(script):
            return alone("exec", "-q", name, "--", "sh", "-c", script)

        def states():
            return [s["state"] for s in alone.show(name)["sandboxes"]]

        assert inside("sandtrail create --children 1; sandtrail create").returncode == 0
        assert "room for 0" in inside("sandtrail create").stderr
        assert (
            "room for 1"
            in inside(f"sandtrail exec {name}.1 -- sandtrail create --children 1").stderr
        )
        assert "no child" in inside(f"sandtrail stop {name}").stderr
        assert inside(f"sandtrail exec {name}.2 --timeout 0.2 -- sleep 60").returncode == 124
        assert (
            inside(f"sandtrail stop {name}.2; timeout 3 sandtrail run -- yes | head -1").stdout
            == "y\n"
        )
        wait_for(lambda: states() == ["running", "running", "finished", "finished"])
        alone("pause", name)
        wait_for(lambda: states()[:2] == ["paused", "paused"])
        os.kill(min(alone.processes("sandtrail_runner")), signal.SIGKILL)
        wait_for(lambda: states()[:2] == ["crashed", "finished"])
    alone.run("true")
    alone.assert_nothing_left()


def test_a_childs_changes_and_its_parents_secrets_are_accounted_for(sandtrail, policy, workspace):
    (workspace / "f").write_text("original\n")
    secret = "made-up-value-0123456789"
    with sandtrail.created(policy, f"--env=MY_TOKEN={secret}") as name:
        for script in (
            'sandtrail run -- sh -c "echo child > f; /bin/echo $MY_TOKEN"',
            "echo parent > f; echo > /tmp/real; echo > link; sandtrail run -- ln -sf /tmp/real link; cat link",
            "mkdir w; cd w; sandtrail run -- mv w moved; echo > after; rm /workspace/link",
        ):
            sandtrail("exec", name, "--", "sh", "-c", script)
    events, patch = sandtrail.json_lines("events", name), sandtrail("diff", name).stdout
    assert secret not in json.dumps([events, sandtrail.show(name)])
    assert matching(events, path="/tmp/real", access="read", via=f"{W}/link")
    (after,) = matching(events, path=lambda path: path.endswith("/after"))
    assert after["path"] == f"{W}/moved/after" or "unresolved" in after["flags"]
    assert patch.count("+++ b/f") == 1 and "-original\n+parent" in patch
    assert sandtrail("restore", name, "--yes").returncode == 0
    assert [path.read_text() for path in workspace.iterdir()] == ["original\n"]
    assert "[children]\ncount = 3\ndepth = 1" in sandtrail("policy", "learn", name).stdout
    sandtrail("restore", name, "f", "--yes")
    assert (workspace / "f").read_text() == "original\n"


def test_resuming_a_parent_does_not_release_a_child_that_a_finding_paused(sandtrail, tmp_path):
    (tmp_path / "p.toml").write_text(
        "[children]\ncount = 1\n[rules]\npause = 'startup-file-written'"
    )
    with sandtrail.created(f"--policy={tmp_path}/p.toml") as name:
        script = "sandtrail run -- sh -c 'echo > ~/.bashrc; sleep 99' > /dev/null 2>&1 &"
        sandtrail("exec", name, "--", "sh", "-c", script)
        wait_for(lambda: [s["state"] for s in sandtrail.show(name)["sandboxes"]][1:] == ["paused"])
        for verb in ("pause", "resume"):
            sandtrail(verb, name)
        assert "is paused" in sandtrail("exec", f"{name}.1", "--", "true").stderr


def test_a_hooks_tool_call_explains_its_childs_events(sandtrail, policy):
    command = "sandtrail run -- touch from-the-child"
    call = {
        "session_id": "s",
        "tool_name": "Bash",
        "tool_use_id": "1",
        "tool_input": {"command": command},
    }
    before, after = (json.dumps(call | {"hook_event_name": f"{w}ToolUse"}) for w in ("Pre", "Post"))
    script = f"echo '{before}' | sandtrail hook; sh -c '{command}'; echo '{after}' | sandtrail hook"
    (step,) = sandtrail.shell(script, policy).account()["steps"]
    assert step["effects"]["created"] == [f"{W}/from-the-child"]
