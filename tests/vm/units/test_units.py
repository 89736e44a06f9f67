"""The units of deploy/, unchanged, under the emulated host's systemd."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import (
    CHECKOUT,
    PLAIN_USER,
    Sandtrail,
    W,
    journal_events,
    matching,
    require,
    runsc_under_test,
    wait_for,
)
from tests.system.deploy.pods import Pod, runsc_command

UNITS = ["sandtrail.service", "sandtrail-listen.service"]
HOME = Path("/var/lib/sandtrail")


def systemctl(*words):
    return subprocess.check_output(["systemctl", *words], text=True)


def restarts_of(unit):
    return int(systemctl("show", "--value", "--property=NRestarts", unit))


@pytest.fixture(scope="module")
def service():
    is_emulated = os.environ.get("SANDTRAIL_TEST_RIG") and Path("/run/units").is_dir()
    require(is_emulated, "it installs units, so run it with tests/vm/run --systemd")
    Path("/opt").mkdir(exist_ok=True)
    Path("/opt/sandtrail").symlink_to(sys.prefix)
    for unit in UNITS:
        shutil.copy(CHECKOUT / "deploy/systemd" / unit, "/run/units")
    systemctl("daemon-reload")
    systemctl("start", *UNITS)
    service = Sandtrail(HOME, Path("/tmp"))
    yield service
    systemctl("stop", *UNITS)
    service.assert_nothing_left()


@pytest.fixture
def user():
    (workspace := Path("/tmp/project")).mkdir()
    os.chown(workspace, PLAIN_USER, PLAIN_USER)
    unset = {"SANDTRAIL_HOME": "", "HOME": str(workspace)}
    return Sandtrail(HOME, workspace, unset, backend="bubblewrap", user=PLAIN_USER)


def test_a_users_sandbox_outlives_a_restart_and_a_crash_of_the_daemon(service, user):
    wait_for(Path("/run/sandtrail/launch.sock").exists, 300)
    with user.created("--memory=200M", "--cpus=0.9") as name:
        assert user("exec", name, "--", "touch", "before").returncode == 0
        systemctl("daemon-reload")
        systemctl("restart", "sandtrail")
        assert user("exec", name, "--", "touch", "between").returncode == 0
        systemctl("kill", "--kill-whom=main", "--signal=KILL", "sandtrail")
        wait_for(lambda: restarts_of("sandtrail") == 1)
        assert user("exec", name, "--", "touch", "after").returncode == 0
        limits = Path("/sys/fs/cgroup").glob("**/sandtrail-*/memory.max")
        assert f"{200 * 2**20}\n" in [limit.read_text() for limit in limits]
        wait_for(lambda: user("ls").returncode == 0, 300)
    account = user.show(name)
    assert account["complete"]
    assert account["effects"]["created"] == [f"{W}/{n}" for n in ("after", "before", "between")]


def test_a_pods_record_outlives_a_restart_of_the_listener(service, tmp_path):
    service = service.with_env(SANDTRAIL_RUNSC=runsc_under_test())
    settings = service("listen", "--config", "--socket=/run/sandtrail-listen/seccheck.sock").stdout
    (tmp_path / "pod.json").write_text(settings)
    runsc = runsc_command(service, "/run/runsc", tmp_path / "pod.json")
    earlier = set(HOME.glob("journals/*.journal"))
    with Pod(runsc, tmp_path, "team", "pod") as pod:
        systemctl("restart", "sandtrail-listen")
        pod.runsc("wait", pod.start("late", ": > after-the-restart"))
    wait_for(lambda: not service.processes("sandtrail_runner"))
    journals = set(HOME.glob("journals/*.journal")) - earlier
    events = [event for journal in journals for event in journal_events(HOME, journal.stem)]
    assert matching(events, access="write", path="/data/after-the-restart")
    assert restarts_of("sandtrail-listen") == 0
