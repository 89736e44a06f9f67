"""How far a response lags behind the act.

Usage: python benchmarks/answers.py [BACKEND...]
"""

import statistics
import sys
import tempfile
from pathlib import Path

from sandtrail import Sandbox

ROUNDS = 20
# It notes the time of the act, and then each further millisecond that it gets.
ACT = """
import os, time
log = os.open('log', os.O_CREAT | os.O_WRONLY | os.O_TRUNC); open('.env').close()
while True: os.write(log, b'%d\\n' % time.monotonic_ns()); time.sleep(0.001)
"""


def report_kill(folder: Path, backend: str) -> None:
    (workspace := folder / "small").mkdir()
    (workspace / ".env").write_text("API_TOKEN=Zq8madeUp0123456789")
    (policy := folder / "policy.toml").write_text("[rules]\nkill = ['credential-read']")
    lags = []
    for _ in range(ROUNDS):
        (workspace / "log").unlink(missing_ok=True)
        with Sandbox(workspace, backend=backend, home=folder / "home", policy=policy) as box:
            box.run(["python3", "-Sc", ACT], timeout=30)
        times = [int(line) for line in (workspace / "log").read_text().split()] or [0]
        lags.append((times[-1] - times[0]) / 1e6)
    typical = statistics.median(lags)
    print(f"{backend:<11} killed {typical:.0f} ms after the act (at most {max(lags):.0f})")


for chosen in sys.argv[1:] or ["gvisor", "bubblewrap"]:
    with tempfile.TemporaryDirectory() as name:
        report_kill(Path(name), chosen)
