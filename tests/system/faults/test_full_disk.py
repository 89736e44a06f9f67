import contextlib
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import require, require_root
from tests.system.faults.counting import FILES, Counter


@pytest.fixture
def small_home(alone, bubblewrap, tmp_path):
    """All of it but the database is on a tmpfs, which only this test's commands see."""
    require_root()
    require(shutil.which("unshare") and shutil.which("nsenter"), "needs util-linux")
    alone.home.mkdir()
    (tmp_path / "database").mkdir()
    script = 'mount -t tmpfs -o size=4m,mode=700 tmpfs "$0" && ln -s "$1" "$0" && echo && read _'
    command = ["unshare", "--mount", "sh", "-c", script, alone.home, tmp_path / "database"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        inside = alone.but(
            program=("nsenter", f"--mount=/proc/{holder.pid}/ns/mnt", *alone.program)
        )
        from_outside = Path(f"/proc/{holder.pid}/root{alone.home}")
        (alone.home / "daemon.sock").symlink_to(from_outside / "daemon.sock")
        yield inside, from_outside / "ballast"
        inside("down")


def test_a_home_that_fills_up_stops_its_sandboxes_and_works_again_with_room(small_home):
    (sandtrail, ballast), chance = small_home, random.Random(5)
    counters = [Counter(sandtrail.but(backend=name)) for name in ("gvisor", "bubblewrap")]
    sandtrail.json_lines("ls")
    for counter in counters:
        counter.reach(chance.randint(1, FILES // 2))
    with contextlib.suppress(OSError):
        ballast.write_bytes(bytes(4 * 2**20))
    statuses = [counter.finish() for counter in counters]
    ballast.unlink()
    assert 125 in statuses  # the first to end frees some room, which may do for the other
    for counter, status in zip(counters, statuses, strict=True):
        assert counter.is_complete() == (status == 0)
        assert status == 0 or b"incomplete" in counter.stderr
    later = Counter(sandtrail)
    assert later.finish() == 0 and later.is_complete()
