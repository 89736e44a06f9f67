"""Each container of a gVisor pod gets its own record, under its own name."""

import contextlib
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support import (
    assert_one_clear_line,
    journal_events,
    matching,
    new_name,
    require_root,
    wait_for,
)
from tests.system.deploy.pods import Pod, listening, runsc_command, write_bundle

OPENING_GAPS = 2  # what `listen` can never see


@pytest.fixture
def node(sandtrail, tmp_path):
    """The arguments of `listen`, and a runsc that reports to it."""
    require_root()
    with tempfile.TemporaryDirectory() as short:
        listen = ["listen", "--socket", f"{short}/s", "--bundles", tmp_path / "bundles"]
        (tmp_path / "pod.json").write_text(sandtrail(*listen, "--config").stdout)
        yield listen, runsc_command(sandtrail, f"{short}/state", tmp_path / "pod.json")
        for line in Path("/proc/mounts").read_text().splitlines():
            if (mount := line.split()[1]).startswith(f"{short}/"):
                subprocess.run(["umount", mount], check=True)
    sandtrail.assert_nothing_left()


@pytest.fixture
def runsc(sandtrail, node):
    listen, runsc = node
    with listening(sandtrail, *listen, "--label", "cluster=test"):
        yield runsc


def records_of(sandtrail, pod):
    """By container id, each with its events, once all have ended."""
    wait_for(lambda: not sandtrail.processes("sandtrail_runner"))
    return {
        record["labels"]["container.id"]: record
        | {"events": journal_events(sandtrail.home, record["id"])}
        for record in sandtrail.json_lines("ls", "--all")
        if record["labels"].get("k8s.pod.uid") == pod.uid
    }


def further_gaps(record):
    return [gap["reason"] for gap in matching(record["events"], kind="gap")[OPENING_GAPS:]]


def written(record):
    return [event["path"] for event in matching(record["events"], access="write")]


def flood(name):
    return f"for n in $(seq 300); do : > {name}-$n; done; echo ready; exec sleep 600"


def test_a_pod_with_several_containers(sandtrail, runsc, tmp_path):
    name, live = new_name(), sandtrail.home / "live"
    with Pod(runsc, tmp_path / "bundles", "team", name) as pod:
        tries = []
        for number in (1, 2):  # it fails, and is started again
            tries.append(pod.start("setup", f": > try-{number}; (sleep 600) & exit {number}"))
            pod.runsc("wait", tries[-1])
        agent, sidecar = pod.start("agent", flood("agent")), pod.start("sidecar", flood("sidecar"))
        lost = pod.start("lost", ": > lost", bundles=tmp_path / "elsewhere")
        for container in (agent, sidecar):
            pod.wait_until_ready(container)
        assert pod.runsc("exec", agent, "/bin/sh", "-c", ": > entered; exit 5").returncode == 5
        expected = {f"team.{name}.{container}" for container in ("POD", "agent", "sidecar")}
        wait_for(lambda: {folder.name for folder in live.iterdir()} == expected)
        for container in (agent, pod.id):  # the sidecar goes with the pod
            pod.runsc("kill", container, "KILL")
            pod.runsc("wait", container)
        records = records_of(sandtrail, pod)

    assert {container: record["name"] for container, record in records.items()} == {
        pod.id: f"team.{name}.POD",
        **dict.fromkeys(tries, f"team.{name}.setup"),
        agent: f"team.{name}.agent",
        sidecar: f"team.{name}.sidecar",
        lost: f"team.{name}.{lost[:12]}",
    }
    assert {container: written(record) for container, record in records.items()} == {
        pod.id: [],
        tries[0]: ["/data/try-1"],
        tries[1]: ["/data/try-2"],
        agent: [*(f"/data/agent-{n}" for n in range(1, 301)), "/data/entered"],
        sidecar: [f"/data/sidecar-{n}" for n in range(1, 301)],
        lost: ["/data/lost"],
    }
    for container, outcome in [
        (tries[0], {"exit_code": 1}),
        (tries[1], {"exit_code": 2}),
        (agent, {"signal": "SIGKILL"}),
        (pod.id, {"signal": "SIGKILL"}),
    ]:
        events = records[container]["events"]
        first = matching(events, kind="process.exec")[0]
        assert first["argv"][:2] == ["/bin/sh", "-c"]
        assert (first["pid"] == 1) == (container == pod.id)
        assert len(matching(events, kind="process.exit", process=first["process"], **outcome)) == 1
    assert {record["state"] for record in records.values()} == {"finished"}
    (unreported,) = further_gaps(records[agent])
    assert "kubectl exec" in unreported
    assert [further_gaps(record) for key, record in records.items() if key != agent] == [[]] * 5
    assert "does not name it" in records[lost]["notes"][0]
    assert records[agent]["labels"] == {
        "cluster": "test",
        "k8s.namespace.name": "team",
        "k8s.pod.name": name,
        "k8s.pod.uid": pod.uid,
        "k8s.container.name": "agent",
        "container.id": agent,
        "container.image.name": "busybox:1",
    }
    labels = ["--label", f"k8s.pod.name={name}", "--label", "k8s.container.name=sidecar"]
    found = sandtrail("search", "/data/", *labels, "--json").stdout
    assert f"team.{name}.sidecar" in found and f"team.{name}.agent" not in found


def test_records_that_are_cut_short_say_so(sandtrail, runsc, tmp_path):
    name, script = new_name(), "echo ready; exec sleep 600"
    with Pod(runsc, tmp_path / "bundles", "team", name) as pod:
        stopped, running = pod.start("stopped", script), pod.start("running", script)
        wait_for((sandtrail.home / f"live/team.{name}.running/control.sock").exists)
        assert sandtrail("stop", f"team.{name}.stopped").returncode == 0
        assert pod.runsc("exec", stopped, "/bin/sh", "-c", ": > unseen").returncode == 0
        done = pod.start("done", ": > seen")
        pod.runsc("wait", done)
        assert sandtrail("stop", f"team.{name}.POD").returncode == 0
        records = records_of(sandtrail, pod)
    cut = ["the record ends before its processes did"]
    assert {key: (further_gaps(record), written(record)) for key, record in records.items()} == {
        pod.id: (cut, []),
        stopped: (cut, []),
        running: (cut, []),
        done: ([], ["/data/seen"]),
    }


def test_listen_starts_again_while_a_pod_is_recorded(sandtrail, node, tmp_path):
    (listen, runsc), bundles = node, tmp_path / "bundles"
    with contextlib.ExitStack() as stack:
        with listening(sandtrail, *listen):
            old = stack.enter_context(Pod(runsc, bundles, "team", new_name()))
            assert_one_clear_line(sandtrail(*listen), 2, "listens on", "already")
        with listening(sandtrail, *listen):
            new = stack.enter_context(Pod(runsc, bundles, "team", new_name()))
        late = {pod: pod.start("late", ": > late") for pod in (old, new)}
        for pod, container in late.items():
            pod.runsc("wait", container)
    for pod, container in late.items():
        record = records_of(sandtrail, pod)[container]
        assert (further_gaps(record), written(record)) == ([], ["/data/late"])


_THREADS = r"""
#include <pthread.h>
#include <unistd.h>
static void *run(void *_) { execl("/bin/sh", "sh", "-c", ": > after; exit 6", NULL); return 0; }
int main(void) { pthread_t thread; pthread_create(&thread, 0, run, 0); pause(); }
"""


def test_pid_1_outlives_its_first_thread(sandtrail, runsc, tmp_path):
    name, folder = new_name(), tmp_path / "plain"
    write_bundle(folder, ["/bin/threads"], {})
    compile_it = ["cc", "-static", "-pthread", "-xc", "-", "-o", folder / "rootfs/bin/threads"]
    subprocess.run(compile_it, input=_THREADS, text=True, check=True)
    done = subprocess.run([*runsc, "run", name], cwd=folder, input=b"", capture_output=True)
    assert done.returncode == 6, done.stderr
    wait_for(lambda: not sandtrail.processes("sandtrail_runner"))
    events = sandtrail.json_lines("events", name)
    assert [(event["kind"], event.get("pid")) for event in events[OPENING_GAPS:]] == [
        ("process.exec", 1),
        ("process.exec", 1),
        ("file.open", 1),
        ("process.exit", 1),
    ]
    assert events[-1]["exit_code"] == 6
