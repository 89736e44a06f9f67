import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from sandtrail_runner.backends.supervisor import Supervisor
from sandtrail_runner.host.cgroups import Cgroups
from tests.support import assert_one_clear_line, matching, require_root, wait_for


def limits_hit(run):
    return [event["limit"] for event in matching(run.events(), kind="sandbox.limit")]


def test_memory(each_backend):
    require_root()
    each_backend.python("b'x' * 50_000_000", "--memory", "200M")
    run = each_backend.python("b'x' * 600_000_000", "--memory", "200M", status=137)
    assert limits_hit(run) == ["memory"]
    assert "ended by the memory limit" in run.stderr
    assert "ended by the memory limit" in each_backend("show", run.name).stdout
    each_backend.assert_nothing_left()


def test_a_memory_kill_is_known_after_the_supervisor_has_removed_the_cgroup(tmp_path):
    require_root()
    (cgroups := Cgroups(os.urandom(10).hex(), tmp_path)).limit(50_000_000, None)
    launch = SimpleNamespace(
        folder=tmp_path, layout=SimpleNamespace(binds=[]), cgroups=cgroups, network_namespace=None
    )
    script = "python3 -c 'b\"x\" * 200_000_000'; touch killed; sleep 60"
    supervisor = Supervisor(["/bin/sh", "-c", script], launch)
    try:
        wait_for((tmp_path / "killed").exists)
    finally:
        supervisor.end()
        supervisor.connection.close()
    assert not any(folder.exists() for folder in cgroups.folders)
    assert cgroups.memory_kills() == 1


def test_cpu(each_backend):
    require_root()
    burn = ["sh", "-c", "while :; do :; done"]
    with each_backend.start(
        "run", f"--backend={each_backend.backend}", "--cpus=0.3", "--", *burn
    ) as process:

        def throttled():
            files = filter(Path.exists, (cgroup / "cpu.stat" for cgroup in each_backend.cgroups()))
            figures = [dict(map(str.split, file.read_text().splitlines())) for file in files]
            return any(int(figure.get("nr_throttled", 0)) > 20 for figure in figures)

        wait_for(throttled)
        process.terminate()
        assert process.wait() == 143
    each_backend.assert_nothing_left()


def test_processes(each_backend):
    program = """
import os, time
for started in range(50):
    try: child = os.fork()
    except BlockingIOError: print(started); raise SystemExit(1)
    if not child: time.sleep(60)
"""
    run = each_backend.python(program, "--pids", "10", status=1)
    assert run.stdout == "9\n"
    assert limits_hit(run) == ["pids"]
    assert "process limit" in run.stderr


def test_time(each_backend):
    run = each_backend.shell(
        "trap '' TERM; setsid sleep 600 & sleep 600", "--timeout=1.5", status=124
    )
    assert limits_hit(run) == ["time"]
    assert "ended by the time limit" in run.stderr
    assert run.account()["complete"]
    each_backend.assert_nothing_left()


@pytest.mark.parametrize("limit", ["--memory=128M", "--cpus=1"])
def test_a_limit_that_cannot_be_enforced_is_refused(plain_user, limit):
    done = plain_user("run", limit, "--", "touch", "ran")
    assert_one_clear_line(done, 125, "cannot be enforced", "sudo")
    assert not (plain_user.workspace / "ran").exists()
    plain_user.assert_nothing_left()


def test_a_plain_users_sandbox_is_stopped_past_the_quota(plain_user):
    growing = "for _ in $(seq 400); do head -c 1M /dev/zero; sleep 0.01; done; sleep 100"
    for opening in ("exec >>f", "exec >>f; rm f", "mkdir d; exec >>d/f; chmod 0 d"):
        run = plain_user.shell(f"{opening}; {growing}", "--disk=16M", "--timeout=60", status=137)
        assert "its workspace is over the quota of 16" in run.stderr
        assert "ended by the disk limit" in run.stderr
        (plain_user.workspace / "f").unlink(missing_ok=True)
