import json
import subprocess

import pytest

from sandtrail import Sandbox, SandtrailError
from tests.support import (
    W,
    assert_one_clear_line,
    matching,
    new_name,
    new_trace,
    runsc_that_claims,
    span_id,
    wait_for,
)

# It stands in a folder that only the model can name, and holds a descriptor of another.
WAITER = """
import os, time
os.makedirs("/tmp/real/deep"); os.symlink("/tmp/real", "/tmp/link"); os.chdir("/tmp/link/deep")
folder = os.open("/workspace", os.O_RDONLY)
if os.fork(): os._exit(0)
os.close(1); os.close(2)
while not os.path.exists("/tmp/go"): time.sleep(0.02)
os.mkdir("made"); os.rename("kept", "renamed", src_dir_fd=folder, dst_dir_fd=folder)
"""
RELEASE = "touch /tmp/go; until [ -e renamed ]; do sleep 0.02; done; rmdir /tmp/link/deep/made"


def test_the_original_and_its_copies_go_on_apart_and_are_recorded(sandtrail, workspace, tmp_path):
    snapshot, secret = new_name(), "made-up-value-0123456789"
    (workspace / "kept").write_text("before")
    (workspace / "private").write_text("not for the snapshot")
    with sandtrail.created("--hide=private", "--label=team=a") as name:
        sandtrail("exec", name, f"--env=MY_TOKEN={secret}", "--", "python3", "-c", WAITER)
        assert sandtrail("snapshot", name, snapshot).stdout == f"{snapshot}\n"
        assert sandtrail("exec", name, "--", "sh", "-c", RELEASE).returncode == 0
    origin = sandtrail.show(name)
    assert origin["complete"] and origin["effects"]["renamed"]
    assert (
        b"not for the" not in (sandtrail.home / f"snapshots/{snapshot}/workspace.tar").read_bytes()
    )

    for options in ([], [f"--workspace={tmp_path}/copy"]):
        copy = new_name()
        made = sandtrail("create", "--from", snapshot, "--name", copy, *options)
        assert made.returncode == 0, made.stderr
        hook = json.dumps(
            {"hook_event_name": "UserPromptSubmit", "session_id": "s", "prompt": "hi"}
        )
        script = f"{RELEASE}; cat renamed private; : {secret}; sandtrail hook"
        done = sandtrail("exec", "-q", copy, "--", "sh", "-c", script, stdin=hook.encode())
        assert (done.stdout, done.stderr) == ("before", "")
        sandtrail("stop", copy)
        account, events = sandtrail.show(copy), sandtrail.json_lines("events", copy)
        (record,), restore = account["sandboxes"], account["calls"][0]
        assert account["complete"] and not account["effects"]["unresolved"]
        assert (record["snapshot"], record["origin"]) == (snapshot, origin["sandboxes"][0]["id"])
        assert record["labels"] == {"team": "a"} and record["origin_seq"] > 0
        assert restore["argv"] == ["restore", snapshot] and secret not in json.dumps(events)
        assert matching(events, kind="file.mkdir", path="/tmp/real/deep/made", call=restore["id"])
        assert matching(events, kind="file.rename", path=f"{W}/kept", target=f"{W}/renamed")
        assert matching(events, kind="file.delete", path="/tmp/real/deep/made")
    assert (tmp_path / "copy/renamed").read_text() == "before"
    assert f"from the snapshot {snapshot}" in sandtrail("show", copy).stdout
    assert sandtrail("verify", copy).returncode == 0
    assert_one_clear_line(sandtrail("create", "--from", snapshot, "--workspace=."), 2, "not empty")
    assert_one_clear_line(sandtrail("create", "--from", snapshot, "--pids=5"), 2, "--pids")
    assert matching(sandtrail.json_lines("snapshots"), name=snapshot, sandbox=name)
    sandtrail("snapshots", "--remove", snapshot)
    assert_one_clear_line(sandtrail("create", "--from", snapshot), 2, "no snapshot")
    sandtrail.assert_nothing_left()


def test_a_kernel_keeps_its_variables_and_refusals_cost_nothing(sandtrail, monkeypatch, tmp_path):
    monkeypatch.setenv("SANDTRAIL_RUNSC", sandtrail.env["SANDTRAIL_RUNSC"])
    with Sandbox(sandtrail.workspace, home=sandtrail.home) as box:
        box.run_code("import os; x = 41; held = open('gone', 'w'); os.remove('gone')")
        with pytest.raises(SandtrailError, match="uses the deleted /workspace/gone"):
            box.snapshot()
        box.run_code("held.close()")
        box.run_code("let y = 1", language="javascript", context="other")
        with sandtrail.start("exec", box.name, "--", "sh", "-c", "echo; cat") as busy:
            busy.stdout.readline()
            assert_one_clear_line(sandtrail("snapshot", box.name), 2, "a command is running")
            busy.communicate()
        snapshot = box.snapshot()
        with pytest.raises(SandtrailError, match="choose another name"):
            box.snapshot(snapshot)
        assert box.run_code("x += 100; x").output == "141\n"
    with Sandbox.from_snapshot(snapshot, home=sandtrail.home) as copy:
        cell = copy.run_code("open('new', 'w').close(); x + 1", traceparent=new_trace()[1](7))
        assert (cell.output, cell.span_id) == ("42\n", span_id(7))
        assert cell.effects.created == [f"{W}/new"] and cell.effects.complete
        assert copy.run_code("y + 1", context="other").output == "2\n"
        assert {context.cwd for context in copy.contexts()} == {copy.run("pwd").stdout.strip()}
        second = copy.snapshot()
    with Sandbox.from_snapshot(second, home=sandtrail.home) as copy:
        assert copy.run_code("x, os.listdir()").output == "(41, ['new'])\n"
    other = sandtrail.with_env(SANDTRAIL_RUNSC=runsc_that_claims("release-20240807.0", tmp_path))
    assert_one_clear_line(other("create", "--from", second), 2, "another runtime")


@pytest.mark.parametrize(
    ("inside", "on_the_host", "words"),
    [
        (
            "cp /bin/sleep s; ./s 99 >&- 2>&- & sleep 0.3; rm s; cp /bin/sleep s",
            "true",
            "uses the deleted",
        ),
        ("sleep 99 > log 2>&- &", "rm log", "uses the deleted"),
        ("true", "rmdir ../shown; ln -s /etc ../shown", "has become a link"),
    ],
)
def test_what_would_end_the_sandbox_is_refused_first(sandtrail, inside, on_the_host, words):
    (sandtrail.workspace.parent / "shown").mkdir()
    with sandtrail.created("--mount=../shown:/shown:ro") as name:
        sandtrail("exec", name, "--", "sh", "-c", inside)
        subprocess.run(["sh", "-c", on_the_host], cwd=sandtrail.workspace, check=True)
        assert_one_clear_line(sandtrail("snapshot", name), 2, words)
        assert sandtrail("exec", name, "--", "true").returncode == 0


def test_what_cannot_be_saved_is_refused(sandtrail, bubblewrap, tmp_path):
    for user, options, words in [
        (bubblewrap, [], "only gVisor and Firecracker"),
        (sandtrail, [f"--mount={tmp_path}:/data"], "writable mount"),
        (sandtrail, ["--mount=.:/data:ro"], "lies in the workspace"),
        (sandtrail, ["--allow=127.0.0.1:1"], "network"),
    ]:
        with user.created(*options) as name:
            assert_one_clear_line(user("snapshot", name), 2, words)
            assert user("exec", name, "--", "true").returncode == 0
    wait_for(lambda: not list(sandtrail.home.glob("snapshots/.draft*")))
