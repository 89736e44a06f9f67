"""`sandtrail run -- true`, start to exit, against `runsc run` of `true` with the same mounts."""

import json
import shutil
import subprocess
from pathlib import Path

from benchmarks.measuring import SANDTRAIL, new_home, spread, timed
from sandtrail import Sandbox
from sandtrail.home.config import load_config
from sandtrail.home.layout import Home
from sandtrail_runner.backends.gvisor.runsc import find_runsc
from sandtrail_runner.host import private_mounts

PAIRS = 15


def bare_command(home: Home, workspace: Path) -> list[str]:
    (bundle := workspace.with_name("bundle")).mkdir()
    with Sandbox(workspace, record="none") as box:
        spec = json.loads((home.live / box.name / "config.json").read_text())
        shutil.copytree(spec["root"]["path"], bundle / "root", symlinks=True)
    spec["root"]["path"], spec["process"]["args"] = str(bundle / "root"), ["/usr/bin/true"]
    spec["mounts"] = [m for m in spec["mounts"] if not m["destination"].startswith("/.sandtrail")]
    for mount in [mount for mount in spec["mounts"] if "ro" in mount["options"]]:
        mount["source"] = mount["destination"]
        if not Path(mount["source"]).exists():  # settings that were written for that sandbox
            spec["mounts"].remove(mount)
    (bundle / "config.json").write_text(json.dumps(spec))
    runsc = find_runsc(load_config(home.config), home)
    options = [f"--root={bundle}/state", f"--platform={runsc.platform}", "--ignore-cgroups"]
    options += ["--network=none", "--overlay2=root:memory"]
    return [runsc.path, *options, "run", f"--bundle={bundle}", "bare"]


def seconds(command: list[str], folder: Path) -> float:
    quiet = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return timed(lambda: subprocess.run(command, cwd=folder, check=True, **quiet))


def main() -> None:
    with new_home() as (home, workspace):
        bare, ours = bare_command(Home.open(home), workspace), [*SANDTRAIL, "run", "--", "true"]
        subprocess.run([*SANDTRAIL, "ls"], capture_output=True)  # or its start is measured
        pairs = [(seconds(ours, workspace), seconds(bare, workspace)) for _ in range(PAIRS)]
        private_mounts.unmount(
            workspace.with_name("bundle") / "state/null-netns"
        )  # a newer runsc's
    times = [spread([1000 * t for t in side], "{:.0f}") for side in zip(*pairs, strict=True)]
    print(f"run -- true: {spread([a / b for a, b in pairs])}; {times[0]} ms against {times[1]}")


if __name__ == "__main__":
    main()
