"""What the runtime adds to a container's start, beside plain runsc under the same Docker.

Usage, as root in the checkout: python -m benchmarks.containers
"""

import json
import os
import statistics
import subprocess

from benchmarks.measuring import SANDTRAIL, new_home, spread, timed
from tests.system.containers.engine import IMAGE, WITH_PROGRAMS, Docker, running_docker

PAIRS = 15


def report(docker: Docker, what: str, *options: str) -> None:
    def seconds(runtime: str) -> float:
        chosen = ("--rm", f"--runtime={runtime}", "--network=none", *WITH_PROGRAMS, *options)
        return timed(lambda: docker("run", *chosen, IMAGE, "true"))

    pairs = [(seconds("plain"), seconds("sandtrail")) for _ in range(PAIRS + 1)][1:]
    added = sorted(ours - plain for plain, ours in pairs)
    print(
        f"{what:<15} {statistics.median(added):.2f} s more ({added[0]:.2f} to {added[-1]:.2f}) "
        f"than {statistics.median(plain for plain, _ in pairs):.2f} s: "
        f"{spread([ours / plain for plain, ours in pairs])}"
    )


if __name__ == "__main__":
    with new_home() as (_, workspace):
        settings = json.loads(subprocess.check_output([*SANDTRAIL, "runtime", "--config=docker"]))
        # The host's stack, in the container's namespace, is the one that every runsc can start.
        plain = {"path": os.environ["SANDTRAIL_RUNSC"], "runtimeArgs": ["--network=host"]}
        settings["runtimes"]["plain"] = plain
        with running_docker(settings) as engine:
            report(engine, "no volume")
            report(engine, "with a volume", "-v", f"{workspace}:/workspace")
