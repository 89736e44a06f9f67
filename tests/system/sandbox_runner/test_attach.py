"""Workloads that something else launches: cgroups, a runc container, plain runsc."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from sandtrail_runner.host.cgroups import hierarchy_of
from tests.support import (
    IN_OWN_MOUNTS,
    assert_one_clear_line,
    matching,
    new_name,
    new_trace,
    require,
    require_ebpf,
    require_root,
    wait_for,
)
from tests.system.probes.test_ebpf import build_blind_spots

NO_ENGINES = "/nonexistent"  # as PATH, so that no engine of this machine is asked


@pytest.fixture
def cgroup():
    require_ebpf()
    folder = hierarchy_of(None).own / new_name()
    (folder / "below").mkdir(parents=True)
    yield folder
    (folder / "cgroup.kill").write_text("1")
    wait_for(lambda: "populated 0" in (folder / "cgroup.events").read_text())
    (folder / "below").rmdir()
    folder.rmdir()


def start_in(cgroup, *command, **options):
    enter = f'echo 0 > {cgroup}/below/cgroup.procs && exec "$@"'
    return subprocess.Popen(
        ["sh", "-c", enter, "-", *command], stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options
    )


def attach(sandtrail, *target):
    name = new_name()
    done = sandtrail("attach", "--name", name, *target)
    assert done.returncode == 0, done.stderr
    return name


def bundle(folder, script, cgroup=None):
    require(Path("/bin/busybox").exists(), "needs busybox-static")
    for name in ("bin", "data/real"):
        (folder / "rootfs" / name).mkdir(parents=True)
    shutil.copy("/bin/busybox", folder / "rootfs/bin/sh")
    (folder / "rootfs/data/link").symlink_to("/data/real")
    (folder / "rootfs/data/real/old").touch()
    linux = {"namespaces": [{"type": kind} for kind in ("pid", "mount", "network", "ipc", "uts")]}
    spec = {
        "ociVersion": "1.0.2",
        "root": {"path": "rootfs"},
        "mounts": [{"destination": "/proc", "type": "proc", "source": "proc"}],
        "process": {
            "args": ["/bin/sh", "-c", script],
            "cwd": "/data",
            "env": ["PATH=/bin"],
            "user": {"uid": 0, "gid": 0},
        },
        "linux": linux | ({"cgroupsPath": cgroup} if cgroup else {}),
    }
    (folder / "config.json").write_text(json.dumps(spec))


def test_a_running_runc_container(sandtrail, tmp_path):
    require_ebpf()
    require(shutil.which("runc"), "needs runc")
    container = os.urandom(32).hex()
    bundle(
        tmp_path,
        "touch before; echo; read go; touch link/new; rm link/old; echo; read go",
        f"docker-{container}.scope",
    )
    runc = ["runc", "--root", tmp_path / "state"]
    trace_id, parent = new_trace()
    with subprocess.Popen(
        [*runc, "run", container], cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        name = attach(sandtrail.with_env(PATH=NO_ENGINES), "--container", container[:12])
        process.stdin.write(b"\n")
        process.stdin.flush()
        process.stdout.readline()
        inside = [
            "exec",
            "--env",
            f"TRACEPARENT={parent(1)}",
            container,
            "/bin/sh",
            "-c",
            ": > entered",
        ]
        subprocess.run([*runc, *inside], check=True, stdin=subprocess.DEVNULL)
        assert_one_clear_line(sandtrail("exec", name, "--", "true"), 125, "did not launch")
    wait_for(lambda: sandtrail.show(name)["sandboxes"][0]["end_reason"] == "its cgroup was removed")

    first, *events = sandtrail.json_lines("events", name)
    assert (first["operation"], first["pid"], first["exe"], first["cwd"]) == (
        "already running",
        1,
        "/bin/sh",
        "/data",
    )
    assert matching(
        events, kind="file.open", path="/data/real/new", created=True, ppid=1, attribution="none"
    )
    assert matching(events, kind="file.delete", path="/data/real/old", flags=[])
    assert matching(events, path="/data/entered", trace_id=trace_id, attribution="claimed")
    assert matching(events, kind="process.exit", pid=1)
    assert not matching(events, path="/data/before")
    assert "nothing before it" in sandtrail("show", name).stdout
    sandtrail.assert_nothing_left()


def test_io_uring_and_32_bit_calls_are_gaps(sandtrail, cgroup, tmp_path):
    name = attach(sandtrail, "--cgroup", cgroup)
    assert start_in(cgroup, build_blind_spots(tmp_path)).communicate()[0] == b"1 1\n"
    sandtrail("stop", name)
    first, second = (gap["reason"] for gap in sandtrail.json_lines("events", name, "--kind", "gap"))
    assert "32-bit" in first and "io_uring" in second


def test_stored_and_lost_add_up_to_what_was_produced(sandtrail, cgroup, tmp_path):
    path = tmp_path.joinpath(*["d" * 250] * 4, "flood")
    path.parent.mkdir(parents=True)
    program = f"""
import os
print(flush=True); input()
for n in range(40000): os.close(os.open({str(path)!r}, os.O_CREAT))
print(flush=True); input()
"""
    with start_in(cgroup, "/usr/bin/python3", "-c", program) as flood:
        flood.stdout.readline()
        name = attach(sandtrail, "--pid", str(flood.pid))
        (recorder,) = sandtrail.processes("sandtrail_runner")
        os.kill(recorder, signal.SIGSTOP)
        flood.stdin.write(b"\n")
        flood.stdin.flush()
        flood.stdout.readline()
        os.kill(recorder, signal.SIGCONT)
        sandtrail("stop", name)
        flood.kill()
    query = f"SELECT countIf(path LIKE '%/flood') AS stored, sum(lost) AS lost FROM events WHERE sandbox = '{name}'"
    (counts,) = sandtrail.json_lines("sql", query)
    assert counts["lost"] > 0
    assert counts["stored"] + counts["lost"] == 40000


def test_what_cannot_be_attached_to(sandtrail, tmp_path):
    require_ebpf()
    for target, words in [
        (["--cgroup", hierarchy_of(None).mount], "root cgroup"),
        (["--cgroup", "/"], "root cgroup"),
        (["--cgroup", tmp_path], "no version 2 cgroup"),
        (["--pid", "4194305"], "no process"),
        (["--container", "0123456789abcdef"], "no running containers"),
    ]:
        assert_one_clear_line(sandtrail.with_env(PATH=NO_ENGINES)("attach", *target), 2, words)
    sandtrail.assert_nothing_left()


def test_sandboxes_that_plain_runsc_launches(sandtrail, tmp_path):
    require_root()
    bundle(tmp_path, "echo > made; rm real/old; /bin/absent; (exec /bin/sh -c 'exit 4'); exit 3")
    with tempfile.TemporaryDirectory() as short:
        socket = ["--socket", f"{short}/s"]
        printed = sandtrail("listen", *socket, "--config")
        assert "runsc install" in printed.stderr and "io.containerd.runsc.v1" in printed.stderr
        (tmp_path / "pod.json").write_text(printed.stdout)
        runsc = [
            *IN_OWN_MOUNTS,
            sandtrail.env["SANDTRAIL_RUNSC"],
            f"--root={short}/state",
            "--network=none",
            "--ignore-cgroups",
        ]
        runsc += ["--overlay2=root:memory", f"--pod-init-config={tmp_path}/pod.json", "run"]
        with sandtrail.start("listen", *socket) as listener:
            try:
                assert b"listening" in listener.stderr.readline()
                assert_one_clear_line(sandtrail("listen", *socket), 2, "already")
                names = [new_name(), new_name()]
                quiet = {
                    "stdin": subprocess.PIPE,
                    "stdout": subprocess.PIPE,
                    "stderr": subprocess.STDOUT,
                }
                runs = [subprocess.Popen([*runsc, name], cwd=tmp_path, **quiet) for name in names]
                assert [(run.communicate(), run.returncode)[1] for run in runs] == [3, 3]
                sandtrail.assert_nothing_left()
            finally:
                listener.terminate()
    for name in names:
        events = sandtrail.json_lines("events", name)
        assert (
            len(
                matching(events, kind="file.open", path="/data/made", access="write", exe="/bin/sh")
            )
            == 1
        )
        (absent,) = matching(events, kind="process.exec", path="/bin/absent")
        assert absent["error"] in ("ENOENT", "UNKNOWN")  # a current runsc does not say why
        assert matching(
            events, kind="process.exec", argv=["/bin/sh", "-c", "exit 4"], cwd="/data", ppid=1
        )
        assert [event["exit_code"] for event in matching(events, kind="process.exit")][-2:] == [
            4,
            3,
        ]
        assert len(gaps := matching(events, kind="gap")) == 2 and "file.delete" in gaps[0]["kinds"]
        answers = [
            sandtrail("touched", name, path).returncode for path in ("/data/made", "/data/real/old")
        ]
        assert answers == [0, 3]
