import random
import shutil
import subprocess
from pathlib import Path

from tests.support import require
from tests.system.faults.counting import FILES, Counter

DAY = 86_400


def test_a_clock_step_loses_nothing_and_fires_no_timeout(alone, bubblewrap, tmp_path):
    require(shutil.which("gcc"), "needs gcc")
    shim, step, chance = tmp_path / "clock.so", tmp_path / "step", random.Random(6)
    source = Path(__file__).with_name("stepped_clock.c")
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", shim, source], check=True)
    stepped = alone.with_env(LD_PRELOAD=str(shim), CLOCK_STEP=str(step))
    stepped.json_lines("ls")  # the daemon lives through the steps too
    counters = [
        Counter(stepped.but(backend=name), "--timeout=3600") for name in ("gvisor", "bubblewrap")
    ]
    for seconds, low, high in [(DAY, 1, FILES // 2), (-DAY, FILES // 2 + 1, FILES)]:
        for counter in counters:
            counter.reach(chance.randint(low, high))
        (tmp_path / "next").symlink_to(str(seconds))
        (tmp_path / "next").replace(step)
    for counter in counters:
        assert counter.finish() == 0
        assert counter.is_complete()
        account = stepped.show(counter.name)
        assert len(account["effects"]["created"]) == FILES
        (call,) = account["calls"]
        assert call["ended_ns"] < call["started_ns"]  # so the recorder did see the steps
