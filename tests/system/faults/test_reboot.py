"""The power fails: every process of a home dies at once, and what was not synced is lost."""

import random
import shutil

import psutil
import pytest

from tests.support import Sandtrail, require, require_ebpf, runsc_under_test, wait_for
from tests.system.faults.counting import FILES, Counter, kill

# What is left of a journal, given the part that had reached the disk and all that was written.
HARMS = {
    "whole": lambda synced, written: written,
    "cut": lambda synced, written: synced,
    "zero-filled": lambda synced, written: synced.ljust(len(written), b"\0"),
    "empty": lambda synced, written: b"",
}


@pytest.fixture(scope="module")
def rebooted(tmp_path_factory):
    """A sandbox for each harm. The database had loaded more than their journals now hold."""
    require_ebpf()
    require(shutil.which("bwrap"), "needs bubblewrap")
    folder, chance = tmp_path_factory.mktemp("reboot"), random.Random(7)
    sandtrail = Sandtrail(folder / "home", folder, {"SANDTRAIL_RUNSC": runsc_under_test()})
    backends = ["gvisor", "bubblewrap"] * len(HARMS)
    counters = {harm: Counter(sandtrail.but(backend=backends.pop())) for harm in HARMS}
    for counter in counters.values():
        counter.reach(FILES // 2)
    halfway = f"SELECT sandbox, sandbox_id FROM events WHERE path = '/workspace/{FILES // 2}'"
    wait_for(lambda: len(sandtrail.json_lines("sql", halfway)) == len(counters))
    ids = {row["sandbox"]: row["sandbox_id"] for row in sandtrail.json_lines("sql", halfway)}
    for counter in counters.values():
        counter.reach(chance.randint(FILES // 2 + 1, FILES))

    roots = sandtrail.processes("sandtrail_runner") + sandtrail.processes("sandtrail_collector")
    below = [child.pid for pid in roots for child in psutil.Process(pid).children(recursive=True)]
    kill([*(counter.process.pid for counter in counters.values()), *roots, *below])
    wait_for(lambda: not sandtrail.runtime_processes() + sandtrail.processes("sandtrail_collector"))
    for harm, counter in counters.items():
        counter.finish()
        journal = sandtrail.home / "journals" / f"{ids[counter.name]}.journal"
        written = journal.read_bytes()
        journal.write_bytes(HARMS[harm](written[: chance.randrange(1000, 2000)], written))
    (sandtrail.home / "journals" / "unborn.draft").write_bytes(written[:100])
    yield sandtrail, counters
    sandtrail.shell("true")  # which removes the cgroups, as a real reboot would have
    sandtrail("down")


@pytest.mark.parametrize("harm", HARMS)
def test_the_record_says_that_it_is_short(rebooted, harm):
    sandtrail, counters = rebooted
    assert not counters[harm].is_complete()
    states = {row["name"]: row["state"] for row in sandtrail.json_lines("ls")}
    assert states[counters[harm].name] == "crashed"


def test_stale_folders_sockets_locks_and_drafts_hold_nothing_up(rebooted):
    sandtrail, counters = rebooted
    name = counters["whole"].name
    assert (sandtrail.home / "live" / name).exists()
    assert sandtrail("exec", name, "--", "true").returncode == 125
    assert sandtrail("create", "--name", name).returncode == 0
    assert sandtrail("stop", name).returncode == 0
    assert sandtrail.show(name)["complete"]
    assert not list((sandtrail.home / "switches").iterdir())
    sandtrail.assert_nothing_left()
