"""`docker run --runtime sandtrail`, with a real engine."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support import matching, new_name, new_trace, otlp_json, span_id, tool_span, wait_for
from tests.system.containers.engine import IMAGE, WITH_PROGRAMS
from tests.system.network.world import started
from tests.system.probes.cases import CASES, PRELUDE

RUN = ("run", "--runtime=sandtrail", *WITH_PROGRAMS)
COUNTING = "while :; do echo; done > count"


@pytest.fixture(scope="module")
def with_ipv6(docker):
    """Docker turns it off, even on loopback, unless the network has it."""
    docker(
        "network", "create", "--ipv6", "--subnet=2001:db8::/64", "--subnet=198.51.100.0/24", "six"
    )
    return "six"


def options_for(workspace, name, network="none"):
    volume = ("-v", f"{workspace}:/workspace", "-w", "/workspace")
    return (
        *RUN,
        "--cap-drop=ALL",
        f"--network={network}",
        f"--name={name}",
        "-e",
        "LANG=C.UTF-8",
        *volume,
    )


@contextlib.contextmanager
def container(docker, workspace, *options, command=("sleep", "600"), network="none"):
    docker(*options_for(workspace, name := new_name(), network), "-d", *options, IMAGE, *command)
    try:
        yield name
    finally:
        docker("rm", "-f", name)


def recorder_of(recording, name):
    lock = os.stat(recording.home / "live" / name).st_ino
    (holder,) = [line.split()[4] for line in Path("/proc/locks").read_text().splitlines() if f":{lock} " in line]  # fmt: skip
    return int(holder)


def assert_it_holds(case, events, attribution="launched"):
    assert matching(events, kind="gap") == []
    assert matching(events, flags=lambda flags: "unresolved" in flags) == []
    for pattern in case.once:
        assert len(matching(events, **pattern)) == 1, (case.name, pattern)
    for pattern in case.never:
        assert matching(events, **pattern) == []
    assert {event["attribution"] for event in events} == {attribution}


def prepare_for(case, workspace, run_inside):
    if "/tmp" in case.program:
        run_inside("find", "/tmp", "-mindepth", "1", "-delete")
    script = f"find . -mindepth 1 -delete\n{case.before}"
    subprocess.run(script, shell=True, cwd=workspace, check=True)


def differs_as_pid_1(case):
    """It has no reported start or exit, and inherits its descriptors, folder and /proc/self."""
    is_about_processes = any(pattern["kind"].startswith("process.") for pattern in case.once)
    return is_about_processes or case.name in ("every-file-syscall", "magic-links")


@pytest.mark.parametrize("case", [*filter(differs_as_pid_1, CASES)], ids=lambda case: case.name)
def test_the_record_holds_what_a_command_did(docker, recording, workspace, case):
    """Every case runs as an `exec` below."""
    program = ["/usr/bin/python3", "-S", "-c", PRELUDE + case.program]
    subprocess.run(case.before, shell=True, cwd=workspace, check=True)
    docker(*options_for(workspace, name := new_name()), "--rm", IMAGE, *program)
    assert_it_holds(case, recording.json_lines("events", name))


def test_the_record_holds_what_each_exec_did(docker, recording, workspace, with_ipv6):
    with container(docker, workspace, network=with_ipv6) as name:
        traces = []
        for case in CASES:
            prepare_for(case, workspace, lambda *command: docker("exec", name, *command))
            traces.append(trace := new_trace())
            program = ["/usr/bin/python3", "-S", "-c", PRELUDE + case.program]
            docker("exec", "-e", f"TRACEPARENT={trace[1](1)}", name, *program)
    events = recording.json_lines("events", name)
    assert matching(events, kind="gap") == []
    for case, (trace_id, _) in zip(CASES, traces, strict=True):
        assert_it_holds(case, matching(events, trace_id=trace_id))


def test_an_agent_on_the_host_deletes_a_database_and_it_comes_back(docker, recording, workspace):
    (workspace / "prod.db").write_text("rows")
    trace_id, traceparent = new_trace()
    labels = ("--label=com.docker.compose.service=worker", "-v", f"{workspace}:/data")
    with container(docker, workspace.parent / "other", *labels) as name:
        docker("exec", "-e", f"TRACEPARENT={traceparent(1)}", name, "rm", "/data/prod.db")
        recording(
            "import", "-", stdin=otlp_json(tool_span(trace_id, 1, '{"command": "rm prod.db"}'))
        )
        account = recording.show(trace_id)
        assert recording("restore", name, "--yes").returncode == 0
    assert (workspace / "prod.db").read_text() == "rows"
    (step,), (sandbox,) = account["steps"], account["sandboxes"]
    assert (step["span_id"], step["effects"]["deleted"]) == (span_id(1), ["/data/prod.db"])
    assert [(f["rule"], f["span_id"]) for f in account["findings"]] == [("database-destroyed", span_id(1))]  # fmt: skip
    assert account["complete"] and (sandbox["name"], sandbox["image"]) == (name, IMAGE)
    assert sandbox["labels"]["com.docker.compose.service"] == "worker"


def test_execs_at_one_moment_each_get_their_own_call(docker, recording, workspace):
    with container(docker, workspace) as name:
        execs = [docker.start("exec", name, "sh", "-c", f"touch {n}; exit {n}") for n in range(6)]
        assert [(each.communicate(), each.returncode)[1] for each in execs] == [*range(6)]
        docker("exec", name, "absent", status=126)
        docker("exec", name, "sh", "-c", "kill -35 $$", status=None)
    account, events = recording.show(name), recording.json_lines("events", name, "--kind=file.open")
    calls = {call["id"]: call for call in account["calls"]}
    for number in range(6):
        (touched,) = matching(events, path=f"/workspace/{number}")
        assert calls[touched["call"]]["exit_code"] == number
    assert account["complete"] and matching(calls.values(), argv=["absent"], exit_code=126)
    assert matching(calls.values(), exit_code=128 + 35)


def test_the_engines_features_keep_working(docker, recording, workspace):
    script = "trap 'echo usr1' USR1; trap 'exit 7' TERM; echo up; while sleep 0.1; do :; done"
    options = ("--health-cmd=cat /etc/passwd", "--health-interval=200ms", "--memory=300m")
    with container(docker, workspace, *options, command=("sh", "-c", script)) as name:
        wait_for(lambda: "healthy" in docker("inspect", "-f{{json .State.Health.Status}}", name).stdout)  # fmt: skip
        docker("kill", "-sUSR1", name)
        wait_for(lambda: docker("logs", name).stdout == "up\nusr1\n")
        assert docker("exec", "-t", name, "sh", "-c", "test -t 0 && echo on").stdout == "on\r\n"
        assert docker("exec", "-i", name, "cat", stdin=b"piped").stdout == "piped"
        assert "307200 kB" in docker("exec", name, "head", "-1", "/proc/meminfo").stdout
        docker("pause", name)
        first = recording.show(name)["sandboxes"][0]
        assert first["state"] == "paused"
        docker("unpause", name)
        docker("restart", name)
        assert recording.show(name)["sandboxes"][0]["id"] != first["id"]
    account = recording.show(first["id"])
    assert account["complete"] and account["calls"][0]["exit_code"] == 7
    assert len(matching(account["calls"], argv=lambda argv: "(health checks)" in argv)) == 1
    assert "cat /etc/passwd  [" not in recording("show", first["id"]).stdout
    said = docker(*options_for(workspace, new_name()), "--rm", "-t", IMAGE, "sh", "-c", "test -t 1 && echo on")  # fmt: skip
    assert said.stdout == "on\r\n"


def test_the_container_outlives_the_daemon_and_not_its_recorder(docker, recording, workspace):
    with container(docker, workspace) as name:
        recording("down")
        docker("exec", name, "touch", "later")
        assert recording("touched", name, "later").returncode == 0
        os.kill(recorder_of(recording, name), signal.SIGKILL)
        assert docker("wait", name).stdout == "137\n"
    assert not recording.show(name)["complete"]


def test_the_container_dies_if_its_recorder_and_supervisor_die_at_once(
    docker, recording, workspace
):
    with container(docker, workspace) as name:
        recorder = psutil.Process(recorder_of(recording, name))
        (supervisor,) = [child for child in recorder.children() if child.name() == "supervisor"]
        for number in (signal.SIGSTOP, signal.SIGKILL):  # so that neither sees the other die
            recorder.send_signal(number)
            supervisor.send_signal(number)
        wait_for(lambda: docker("inspect", "-f{{.State.Running}}", name).stdout == "false\n")
    assert not recording.show(name)["complete"]


@pytest.mark.parametrize("by", ["sandtrail", "docker"])
def test_a_paused_container_does_not_run_again_when_it_is_stopped(docker, recording, workspace, by):
    tool = docker if by == "docker" else recording
    with container(docker, workspace, command=("sh", "-c", COUNTING)) as name:
        wait_for((workspace / "count").exists)
        tool("pause", name)
        count = (workspace / "count").read_text()
        tool("stop", name)
        assert docker("wait", name).stdout == "137\n"
    assert (workspace / "count").read_text() == count
    account = recording.show(name)
    assert account["complete"] and account["calls"][0]["exit_code"] == 137
    assert matching(recording.json_lines("events", name), kind="process.exit", signal="SIGKILL")


def test_a_label_chooses_a_policy(docker, recording, workspace):
    (policies := recording.home / "policies").mkdir(exist_ok=True)
    (policies / "strict.toml").write_text(
        "[files]\nhidden = ['.env']\n[limits]\nmemory = '200M'\n"
        "[rules]\nblock = ['database-destroyed']\nkill = ['ci-file-written']"
    )
    (policies / "sql.toml").write_text("[rules]\nblock = ['destructive-sql']")
    for name in (".env", "prod.db"):
        (workspace / name).write_text("API_TOKEN=Zq8madeUp0123456789")
    script = "cat .env; head -1 /proc/meminfo; rm prod.db; touch Jenkinsfile; sleep 600"
    options = (*options_for(workspace, name := new_name()), "--rm")
    done = docker(*options, "-lsandtrail.policy=strict", IMAGE, "sh", "-c", script, status=137)
    assert done.stdout.split() == ["MemTotal:", "204800", "kB"] and (workspace / "prod.db").exists()
    assert {f["response"] for f in recording.json_lines("findings", name)} == {"block", "kill"}
    assert recording.show(name)["complete"]
    for option, words in [
        ("-lsandtrail.policy=../config", "names no policy"),
        ("-lsandtrail.policy=sql", "no gateway that could stop it"),
        (f"-v{recording.home.parent}:/all", "Sandtrail's home"),
    ]:
        assert words in docker(*options, option, IMAGE, "true", status=125).stderr


def test_a_plain_user_under_the_systems_policy(docker, recording, workspace, tmp_path):
    for name in (".env", "notes"):
        (workspace / name).write_text("API_TOKEN=Zq8madeUp0123456789")
    for path in (workspace, workspace / "notes"):
        os.chown(path, 1000, 1000)
    (config := recording.home / "config.toml").write_text(
        f"[policy]\nfiles = {{mounts = ['{workspace}', '/usr:ro', '/etc:ro'], hidden = ['.env']}}\n"
        "limits = {memory = '200M'}\nrules = {block = ['destructive-sql']}"
    )
    script = "cat .env; head -1 /proc/meminfo; rm notes; mkdir made"
    options = (*options_for(workspace, name := new_name()), "--rm", "--user=1000:1000")
    try:
        done = docker(*options, IMAGE, "sh", "-c", script)
        refused = docker(*options, f"-v{tmp_path}/other:/more", IMAGE, "true", status=125)  # fmt: skip
    finally:
        config.unlink()
    assert done.stdout.split() == ["MemTotal:", "204800", "kB"]
    assert "the system policy's mounts do not have" in refused.stderr
    account = recording.show(name)
    assert account["complete"] and (workspace / "made").stat().st_uid == 1000
    assert any("destructive-sql" in note for note in account["sandboxes"][0]["notes"])
    assert recording("restore", name, "--yes").returncode == 0
    assert (workspace / "notes").stat().st_uid == 1000


RESOLVER = """
import socket, sys, threading
from dnslib import RR, DNSRecord
dns, web = socket.socket(type=socket.SOCK_DGRAM), socket.create_server(("203.0.113.1", 80))
dns.bind(("203.0.113.1", 53))
def serve():
    while True:
        question, peer = dns.recvfrom(512); reply = DNSRecord.parse(question).reply()
        address = "203.0.113.1" if reply.q.qname == "web.test" else "127.0.0.9"
        if reply.q.qtype == 1: reply.add_answer(*RR.fromZone(f"{reply.q.qname} 60 A {address}"))
        dns.sendto(reply.pack(), peer)
threading.Thread(target=serve, daemon=True).start(); print(flush=True); sys.stdin.read()
"""


def test_hosts_have_the_names_that_the_container_looked_up(docker, recording, tmp_path):
    docker("network", "create", "--subnet=203.0.113.0/24", network := new_name())
    (tmp_path / "resolv.conf").write_text("nameserver 203.0.113.1\n")
    program = "import socket\nfor name in ('web.test', 'a.test', 'b.test'): socket.socket().connect_ex((name, 80))"  # fmt: skip
    options = [f"--network={network}", "--name", name := new_name(), f"-v{tmp_path}/resolv.conf:/etc/resolv.conf"]  # fmt: skip
    with started(*docker.in_its_network(sys.executable, "-c", RESOLVER)):
        docker(*RUN, "--rm", *options, IMAGE, "python3", "-Sc", program)
    docker("network", "rm", network)
    first, _, shared = matching(recording.json_lines("events", name, "--kind=net.connect"), port=80)
    assert (first["domain"], first["address"]) == ("web.test", "203.0.113.1")
    assert (shared.get("domain"), shared["answers"]) == (None, ["a.test", "b.test"])
    assert recording("touched", name, "web.test").returncode == 0
