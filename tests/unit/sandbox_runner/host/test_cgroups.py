from pathlib import Path

from sandtrail_runner.host.cgroups import Hierarchy, find_hierarchy


def test_finds_the_hierarchy_on_hybrid_and_unified_hosts():
    unified = "30 1 0:1 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate"
    hybrid = unified + "\n31 1 0:2 /outer /c/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct"
    root = Path("/sys/fs/cgroup")
    assert find_hierarchy("cpu", unified, "0::/a/b") == Hierarchy(2, root, root / "a/b")
    found = find_hierarchy("cpu", hybrid, "4:cpu,cpuacct:/outer/me\n0::/")
    assert (found.version, found.own) == (1, Path("/c/cpu,cpuacct/me"))
    assert find_hierarchy("memory", "", "0::/") is None
