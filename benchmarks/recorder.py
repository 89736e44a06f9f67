"""Events for each second of the recorder's own CPU, from the source to the journal; its memory."""

from benchmarks.measuring import events_of, megabytes, new_home, recorder_of, run_workload, spread
from sandtrail import Sandbox

ROUNDS = 3


def report(backend: str, workload: str) -> None:
    rates, idle = [], []
    for _ in range(ROUNDS):
        with (
            new_home() as (home, workspace),
            Sandbox(workspace, backend=backend, diff=False, allow_git_hooks=True) as box,
        ):
            recorder = recorder_of(box, home)
            idle.append(megabytes(recorder))
            before = sum(recorder.cpu_times()[:2])
            run_workload(box, workload)
            rates.append(events_of(box) / (sum(recorder.cpu_times()[:2]) - before))
    print(f"{backend}, {workload}: {spread(rates, '{:,.0f}')} events/s; idle {max(idle):.0f} MB")


def main() -> None:
    for backend in ("bubblewrap", "gvisor"):
        for workload in ("storm", "coding"):
            report(backend, workload)


if __name__ == "__main__":
    main()
