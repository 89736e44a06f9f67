"""Which runsc is used, and which is refused."""

import os
import subprocess

import pytest

from sandtrail.cli.installing import debian
from sandtrail_runner.host import user_namespaces
from tests.support import CHECKOUT, assert_one_clear_line, require, runsc_that_claims


@pytest.fixture
def runsc_of_2022():
    path = CHECKOUT / ".tools/runsc-2022"
    require(path.exists(), "needs Debian 12's runsc: run scripts/fetch-runsc")
    return path


def test_debian_12s_runsc_is_refused(alone, runsc_of_2022):
    old = alone.with_env(SANDTRAIL_RUNSC=str(runsc_of_2022))
    for _ in ("asked", "remembered"):
        done = old("run", "--", "touch", "ran")
        assert_one_clear_line(done, 125, "too old", "20221219", "unset", "`sandtrail setup`")
    assert os.listdir(alone.workspace) == os.listdir(alone.home / "journals") == []


@pytest.mark.parametrize(
    ("version", "status"),
    [
        ("0.0~20230807.0", 125),
        ("release-20231023.0-41-g2df63d779", 125),
        ("release-20231030.0", 0),
        ("VERSION_MISSING", 0),
        ("20191234abcd", 0),  # a commit
    ],
)
def test_the_oldest_release(sandtrail, tmp_path, version, status):
    claiming = sandtrail.with_env(SANDTRAIL_RUNSC=runsc_that_claims(version, tmp_path))
    assert ("too old" in claiming.run("true", status=status).stderr) == bool(status)


def test_a_plain_user_gets_a_runsc_for_their_home(plain_user):
    """The installation is root's, and this machine may have Debian 12's runsc or none."""
    newcomer = plain_user.but(env=plain_user.env | {"SANDTRAIL_RUNSC": "", "PATH": "/nowhere"})
    assert_one_clear_line(newcomer("run", "--", "true"), 125, "`sandtrail setup`")
    assert "only this home will have the runsc" in newcomer("setup").stderr
    assert newcomer.run("ls", ".").account()["complete"]


@pytest.mark.parametrize("folder", ["plain", 'a "b" {c}'])
def test_apparmors_restriction_is_named_with_a_profile(monkeypatch, tmp_path, folder):
    """The switch is made up. AppArmor's own parser, from Debian 13, checks the profile."""
    switches = {"kernel.apparmor_restrict_unprivileged_userns": "1"}
    monkeypatch.setattr(user_namespaces, "_sysctl", switches.get)
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    supervisor = tmp_path / folder / "supervisor"
    said = user_namespaces.explain("cannot write /proc/self/uid_map", supervisor)
    assert "AppArmor restricts user namespaces" in said
    printing = said.partition("`")[2].partition(" | sudo")[0]
    profile = subprocess.check_output(["sh", "-c", printing], text=True)
    assert profile == user_namespaces.apparmor_profile(supervisor)[1] + "\n"
    assert user_namespaces.explain("out of memory", supervisor) == "out of memory"

    debian.unpack(debian.SUITE, ["apparmor", "libc6"], tmp_path)
    libraries = tmp_path / f"usr/lib/{os.uname().machine}-linux-gnu"
    parser = [next(libraries.glob("ld-linux*")), "--library-path", libraries]
    parser += [tmp_path / "usr/sbin/apparmor_parser", "--config-file=/dev/null"]
    parser += [f"--base={tmp_path}/etc/apparmor.d", "--skip-kernel-load", "--skip-cache"]
    subprocess.run(parser, input=profile, text=True, check=True)
