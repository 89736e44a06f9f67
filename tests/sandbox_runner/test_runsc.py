"""Which runsc is used, and which is refused."""

import os

import pytest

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
