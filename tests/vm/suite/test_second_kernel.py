"""Bubblewrap on the emulated host, which has another kernel and only cgroup v2."""

from pathlib import Path

from sandtrail import Sandbox
from tests.support import Sandtrail, W, require, require_ebpf


def test_recording_limits_and_pause(tmp_path, workspace):
    require_ebpf()
    require(Path("/sys/fs/cgroup/cgroup.controllers").exists(), "needs pure cgroup v2")
    limits = {"memory": "100M", "cpus": 0.9, "pids": 10}
    with Sandbox(workspace, backend="bubblewrap", home=tmp_path / "home", **limits) as box:
        effects = box.run("mkdir d; echo a > d/a; mv d/a b; ln -s b l; cat l; rmdir d").effects
        assert (effects.complete, effects.created) == (True, [f"{W}/b", f"{W}/l"])
        assert box.run(["python3", "-Sc", "b'x' * 300_000_000"]).effects.limits == ["memory"]
        (cgroup,) = Path("/sys/fs/cgroup").glob(f"**/sandtrail-{box.id}-????????")
        assert (cgroup / "cpu.max").read_text() == "90000 100000\n"
        box.pause()
        assert "frozen 1" in (cgroup / "cgroup.events").read_text()
        box.resume()
        assert box.run("for n in $(seq 20); do sleep 600 & done").effects.limits == ["pids"]
    Sandtrail(tmp_path / "home", workspace).assert_nothing_left()
