import random

import psutil
import pytest

from tests.support import wait_for
from tests.system.faults.counting import FILES, Counter, kill


def recorder_of(counter):
    (recorder,) = counter.sandtrail.processes("sandtrail_runner")
    return psutil.Process(recorder)


def sandbox_of(counter):
    (supervisor,) = [
        child for child in recorder_of(counter).children() if child.name() == "supervisor"
    ]
    return supervisor.children(recursive=True)


@pytest.mark.parametrize("victim", ["recorder", "sandbox"])
def test_a_kill_at_a_random_moment_marks_the_record(backend, victim):
    counter = Counter(backend)
    counter.reach(1)
    doomed = [recorder_of(counter)] if victim == "recorder" else sandbox_of(counter)
    counter.reach(random.Random(f"{victim} {backend.backend}").randint(1, FILES))
    kill([process.pid for process in doomed])
    assert counter.finish() != 0
    wait_for(lambda: not backend.runtime_processes() + backend.processes("sandtrail_runner"))
    assert not counter.is_complete()
    if victim == "recorder":
        backend.shell("true")  # the next sandbox clears up
    assert not list((backend.home / "live").iterdir())


def test_a_daemon_killed_while_sandboxes_run_loses_and_repeats_nothing(alone, bubblewrap):
    chance = random.Random(3)
    counters = [Counter(alone), Counter(alone.but(backend=bubblewrap.backend))]
    for low, high in [(1, FILES // 2), (FILES // 2 + 1, FILES)]:
        alone.json_lines("ls")
        for counter in counters:
            counter.reach(chance.randint(low, high))
        (daemon,) = alone.processes("sandtrail_collector")
        with alone.start("ls") as loading:  # which makes the daemon read the journals
            kill([daemon])
            loading.communicate()
    for counter in counters:
        assert counter.finish() == 0
        assert counter.is_complete()
        assert len(list(counter.workspace.iterdir())) == FILES
