"""Pods under the runtime `sandtrail`, with a real containerd."""

import os
import shutil
import signal
import sys

import grpc
import pytest

from tests.support import matching, new_name, new_trace, require_root, wait_for
from tests.system.containers.cri import GATEWAY, IMAGE, running_containerd
from tests.system.containers.test_runtime import (
    COUNTING,
    RESOLVER,
    assert_it_holds,
    prepare_for,
    recorder_of,
)
from tests.system.network.world import started
from tests.system.probes.cases import CASES, PRELUDE

SLEEP = ("sleep", "600")


@pytest.fixture(scope="module")
def cri(recording):
    require_root()
    with running_containerd(recording("runtime", "--config", "containerd").stdout) as engine:
        yield engine


def test_the_record_holds_what_each_exec_did(cri, recording, workspace):
    with cri.pod() as pod:
        agent, traces = pod.start("agent", *SLEEP, volumes={"/workspace": workspace}), []
        pod.start("noise", "sh", "-c", "while sleep 0.2; do mkdir /tmp/n; rmdir /tmp/n; done")
        for case in CASES:
            prepare_for(case, workspace, lambda *command: pod.exec(agent, *command))
            traces.append(trace := new_trace())
            program = ["/usr/bin/python3", "-S", "-c", PRELUDE + case.program]
            assert pod.exec(agent, "env", f"TRACEPARENT={trace[1](1)}", *program)[0] == 0, case.name
    events = recording.json_lines("events", f"{pod.name}.agent")
    assert [gap["reason"] for gap in matching(events, kind="gap")] == []
    assert matching(events, path="/tmp/n") == []
    for case, (trace_id, _) in zip(CASES, traces, strict=True):
        assert_it_holds(case, matching(events, trace_id=trace_id), "claimed")
    assert all(recording.show(f"{pod.name}.{name}")["complete"] for name in ("noise", "POD"))


def test_each_container_has_its_own_record_and_undo(cri, recording, workspace):
    for name in ("prod.db", "notes.txt"):
        (workspace / name).write_text(name)
    os.chown(workspace, 1000, 1000)
    with cri.pod(labels={"app": "coder", "k8s.pod.name": "other"}) as pod:
        first = pod.start("init", "sh", "-c", "echo made >/proc/1/cwd/new; echo said; exit 3", volumes={"/w": workspace}, uid=1000)  # fmt: skip
        assert pod.wait(first) == 3 and (workspace / "new").stat().st_uid == 1000
        agent = pod.start("agent", *SLEEP, volumes={"/data": workspace}, uid=1000)
        helper = pod.start("helper", *SLEEP, volumes={"/notes": workspace}, uid=1000)
        assert pod.exec(agent, "rm", "prod.db") == (0, "")
        assert pod.exec(helper, "sh", "-c", "rm /proc/self/cwd/notes.txt; echo made") == (
            0,
            "made\n",
        )
        assert pod.exec(helper, "sh", "-c", "read x </proc/$$/cwd/new; echo $x") == (0, "made\n")
        assert pod.log("init") == ["said"]
    account = recording.show(name := f"{pod.name}.agent")
    (sandbox,), (_, removal) = account["sandboxes"], account["calls"]
    assert account["complete"] and (removal["argv"][0], removal["exit_code"]) == ("rm", 0)
    assert [(f["rule"], f["sandbox"]) for f in account["findings"]] == [
        ("database-destroyed", name)
    ]
    labels = sandbox["labels"]
    assert (sandbox["image"], labels["app"], f"team.{labels['k8s.pod.name']}") == (IMAGE, "coder", pod.name)  # fmt: skip
    assert recording.show(f"{pod.name}.init")["calls"][0]["exit_code"] == 3
    helpers = recording.json_lines("events", f"{pod.name}.helper")
    assert [e["path"] for e in matching(helpers, kind="file.delete")] == ["/notes/notes.txt"]
    # The container's own pids are not those that gVisor reports.
    assert len(matching(helpers, path="/notes/new", via=lambda via: via.startswith("/proc/"))) == 1
    assert recording("restore", name, "--yes").returncode == 0
    assert sorted(path.name for path in workspace.iterdir()) == ["new", "prod.db"]


def test_containers_that_share_a_volume_are_told_apart(cri, recording, workspace, tmp_path):
    (tmp_path / "settings").mkdir()
    (single := tmp_path / "single").write_text("old\n")
    (workspace / "large").write_bytes(large := os.urandom(2**21))
    volumes = {"/w": workspace, "/w/conf/app": tmp_path / "settings", "/single": single}
    git = "git init -q && git config user.name ada && ! git config core.fsmonitor x"
    with cri.pod() as pod:
        loop = "until test -e stop; do date >>$0.log; echo $0 >>both; sleep 0.02; done; sleep 600"
        one, two = (
            pod.start(name, "sh", "-c", loop, name, volumes=volumes) for name in ("one", "two")
        )
        assert pod.exec(one, "sh", "-c", f"{git} && echo new >/single && rm large")[0] == 0
        assert pod.exec(two, "touch", "stop")[0] == 0
    changed = {}
    for name in ("one", "two"):
        assert recording.show(f"{pod.name}.{name}")["complete"]
        diff = recording("diff", f"{pod.name}.{name}").stdout
        changed[name] = {word for word in ("one.log", "two.log", "both", "large", "+new", "conf/") if word in diff}  # fmt: skip
    assert changed == {"one": {"one.log", "both", "large", "+new"}, "two": {"two.log", "both"}}
    assert (
        recording("restore", f"{pod.name}.one", str(workspace / "large"), "--yes").returncode == 0
    )
    assert (workspace / "large").read_bytes() == large


def test_containers_come_and_go_and_leave_nothing_in_the_recorder(cri, recording, workspace):
    with cri.pod() as pod:
        descriptors = f"/proc/{recorder_of(recording, f'{pod.name}.POD')}/fd"
        before = len(os.listdir(descriptors))
        for _ in range(3):
            shutil.rmtree(workspace)
            workspace.mkdir()
            assert pod.wait(pod.start("job", "touch", "x", volumes={"/w": workspace})) == 0
        wait_for(lambda: len(os.listdir(descriptors)) <= before + 1)
        with pytest.raises(grpc.RpcError, match="absent"):
            pod.start("broken", "absent")
        assert pod.wait(pod.start("tty", "sh", "-c", "test -t 1 && echo on", terminal=True)) == 0
        leaver = pod.start("leaver", "sh", "-c", "sleep 600 & exit 4", shares_pids=True)
        graceful = pod.start(
            "graceful", "sh", "-c", "trap 'exit 7' TERM; echo up; sleep 600 & wait"
        )
        wait_for(lambda: pod.log("graceful"))
        cri("StopContainer", {1: graceful, 2: 60})
        assert (pod.wait(graceful), pod.wait(leaver), pod.log("tty")) == (7, 4, ["on"])
        stopped, other = pod.start("stopped", *SLEEP), pod.start("other", *SLEEP)
        recording("stop", f"{pod.name}.stopped")
        assert pod.wait(stopped) == 137 and pod.exec(other, "true") == (0, "")
        recording("pause", f"{pod.name}.other")
        assert recording.show(f"{pod.name}.POD")["sandboxes"][0]["state"] == "paused"
    names = ("job", "broken", "leaver", "graceful", "stopped", "other", "POD")
    accounts = [recording.show(f"{pod.name}.{name}") for name in names]
    assert [each["calls"][0]["exit_code"] for each in accounts] == [0, 126, 4, 7, 137, 137, 137]
    assert all(each["complete"] for each in accounts)
    assert "/x" in recording("diff", f"{pod.name}.job").stdout  # in a volume that was made anew


def test_an_approval_and_a_pause_among_other_containers(cri, recording, workspace):
    (policies := recording.home / "policies").mkdir(exist_ok=True)
    (policies / "asking.toml").write_text("[rules]\nask = ['database-destroyed']")
    (workspace / "prod.db").write_text("rows")
    with cri.pod(labels={"sandtrail.policy": "asking"}) as pod:
        # It stays amid a syscall that changes a file.
        busy = pod.start("busy", "sh", "-c", "mkfifo /tmp/f; echo up; echo >/tmp/f", volumes={"/w": workspace})  # fmt: skip
        idle = pod.start("idle", *SLEEP)
        agent = pod.start("agent", "sh", "-c", "rm prod.db; sleep 600", volumes={"/w": workspace})
        wait_for(lambda: recording.json_lines("approvals", f"{pod.name}.agent"))
        assert recording.json_lines("approvals", f"{pod.name}.busy") == []
        assert recording("pause", f"{pod.name}.busy").returncode == 0
        cri("StopContainer", {1: idle, 2: 60})
        assert (pod.wait(idle), pod.wait(busy)) == (137, 137)
        brief = pod.start("brief", *SLEEP)
        assert pod.exec(agent, "sh", "-c", "rm prod.db >&- 2>&- &") == (0, "")
        wait_for(lambda: recording.json_lines("approvals", f"{pod.name}.agent"))
        cri("StopContainer", {1: brief})
        assert pod.exec(agent, "ls") == (0, "prod.db\n")
        recording("stop", f"{pod.name}.POD")
        assert pod.wait(agent) == 137
    assert all(recording.show(f"{pod.name}.{name}")["complete"] for name in ("agent", "idle", "POD"))  # fmt: skip


def test_a_paused_container_does_not_run_again_when_it_is_stopped(cri, recording, workspace):
    stops = {
        "own": lambda: recording("stop", f"{pod.name}.own"),
        "engines": lambda: cri("StopContainer", {1: container}),
        "pods": lambda: recording("stop", f"{pod.name}.POD"),
    }
    with cri.pod() as pod:
        other = pod.start("other", *SLEEP)
        for name, stop in stops.items():
            assert pod.exec(other, "true") == (0, "")
            (count := workspace / "count").unlink(missing_ok=True)
            container = pod.start(name, "sh", "-c", COUNTING, volumes={"/w": workspace})
            wait_for(count.exists)
            if name == "engines":
                cri.ctr("tasks", "pause", container, check=True)
            else:
                recording("pause", f"{pod.name}.{name}")
            size = count.stat().st_size
            stop()
            assert pod.wait(container) == 137 and count.stat().st_size == size
    for name in (*stops, "other", "POD"):
        account = recording.show(f"{pod.name}.{name}")
        assert account["complete"] and account["calls"][0]["exit_code"] == 137, name


def test_the_pod_outlives_the_daemon_and_not_its_recorder(cri, recording, workspace):
    (workspace / "notes").write_text("kept")
    program = "import socket; socket.create_connection(('web.test', 80))"
    with cri.pod() as pod:
        agent, name = pod.start("agent", *SLEEP, volumes={"/w": workspace}), f"{pod.name}.agent"
        recording("down")
        with started("nsenter", f"--net=/proc/{cri.pid}/ns/net", sys.executable, "-c", RESOLVER):
            assert pod.exec(agent, "python3", "-Sc", program) == (0, "")
        (connect,) = matching(recording.json_lines("events", name, "--kind=net.connect"), port=80)
        assert (connect["domain"], connect["address"]) == ("web.test", GATEWAY)
        pod.exec(agent, "sh", "-c", "(until test -e go; do sleep 0.02; done; rm notes) >&- 2>&- &")
        (workspace / "go").touch()
        wait_for(lambda: not (workspace / "notes").exists())
        os.kill(recorder_of(recording, name), signal.SIGKILL)
        assert pod.wait(agent) == 137
        wait_for(lambda: b"RUNNING" not in cri.ctr("tasks", "ls").stdout)
    assert not recording.show(name)["complete"]
    recording("restore", name, "--yes")
    assert (workspace / "notes").read_text() == "kept"


@pytest.mark.parametrize("by", ["labels", "annotations"])
def test_a_pod_chooses_a_policy(cri, recording, workspace, by):
    (policies := recording.home / "policies").mkdir(exist_ok=True)
    (policies / "pods.toml").write_text(
        "[files]\nhidden = ['.env']\n"
        "[rules]\nblock = ['database-destroyed']\nkill = ['ci-file-written']"
    )
    for name in (".env", "prod.db"):
        (workspace / name).write_text("API_TOKEN=Zq8madeUp0123456789")
    script = "cat .env; rm prod.db 2>&-; echo $?; touch Jenkinsfile; sleep 600"
    with cri.pod(**{by: {"sandtrail.policy": "pods"}}) as pod:
        assert pod.wait(pod.start("agent", "sh", "-c", script, volumes={"/w": workspace})) == 137
        assert pod.log("agent") == ["1"] and (workspace / "prod.db").exists()
        with pytest.raises(grpc.RpcError, match="Sandtrail's home"):
            pod.start("spy", "true", volumes={"/all": recording.home.parent})
    findings = recording.json_lines("findings", f"{pod.name}.agent")
    assert {finding["response"] for finding in findings} == {"block", "kill"}


def test_a_container_of_containerd_without_a_pod(cri, recording):
    options = ["--rm", "--snapshotter=native", f"--cgroup=/{cri.cgroup}/alone", "--label=app=solo"]
    launcher = f"--runc-binary={recording.home}/sandtrail-runtime"
    done = cri.ctr("run", *options, launcher, IMAGE, name := new_name(), "/busybox", "rm", "/etc/passwd")  # fmt: skip
    assert done.returncode == 0, done.stderr
    (sandbox,) = recording.show(name)["sandboxes"]
    assert (sandbox["image"], sandbox["labels"]["app"]) == (IMAGE, "solo")
    assert recording("touched", name, "/etc/passwd").returncode == 0
