"""A workload whose files on the host say how far it came, and the promise about its record."""

import contextlib
import os
import signal

from sandtrail import Client
from tests.support import W, new_name, wait_for

FILES = 1000


class Counter:
    """Makes the files 1, 2, … in a workspace of its own. It waits for a line before the second
    half and before it ends, so that a fault cannot come too late."""

    def __init__(self, sandtrail, *options):
        self.name = new_name()
        self.workspace = sandtrail.workspace / self.name
        self.workspace.mkdir()
        self.sandtrail = sandtrail
        half = f"for _ in $(seq {FILES // 2}); do n=$((n+1)); : > $n; done; read _"
        chosen = [
            "--backend",
            sandtrail.backend,
            "--name",
            self.name,
            "--workspace",
            self.workspace,
        ]
        self.process = sandtrail.start(
            "run", *chosen, *options, "--", "sh", "-c", f"{half}; {half}; true"
        )

    def go_on(self):
        with contextlib.suppress(BrokenPipeError):
            os.write(self.process.stdin.fileno(), b"\n")

    def reach(self, count):
        if count > FILES // 2:
            self.go_on()
        wait_for((self.workspace / str(count)).exists)

    def finish(self):
        _, self.stderr = self.process.communicate(b"\n\n", timeout=120)
        return self.process.returncode

    def is_complete(self):
        """Fails unless each file is in the record once, or the record admits that it is short."""
        client = Client(home=self.sandtrail.home)
        events = list(client.events(self.name))
        assert [event.seq for event in events] == list(range(1, len(events) + 1))
        opens = [event for event in events if event.kind == "file.open" and event.created]
        made = [f"{W}/{n}" for n in range(1, len(os.listdir(self.workspace)) + 1)]
        if opens and "unconfirmed" in opens[-1].flags and opens[-1].path not in made:
            opens.pop()  # it was killed within that open, and the record says so
        stored = [event.path for event in opens]
        assert stored == made[: len(stored)]
        if client.account(self.name).complete:
            assert stored == made
            return True
        assert "gap" in {event.kind for event in events}
        if stored != made:
            verdict = client.touched(self.name, made[-1])
            by_the_diff = [f"the diff has a change to {made[-1].removeprefix(f'{W}/')}"]
            assert (verdict.answer, verdict.reasons) in (("unknown", []), ("yes", by_the_diff))
            assert client.touched(self.name, "never-made").answer == "unknown"
        return False


def kill(pids):
    """All are stopped first, so that none can react to another's death."""
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
