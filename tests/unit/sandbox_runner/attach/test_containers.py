import os
import subprocess
from pathlib import Path

import pytest

from sandtrail.model.errors import SandtrailError
from sandtrail.options.checks import MAX_LABELS
from sandtrail.protocol.control import Container
from sandtrail_runner.attach.containers import cgroup_of, identity_of

ID = "3f2a" + "9c" * 30


def cgroup(mount, path, *pids):
    (mount / path).mkdir(parents=True, exist_ok=True)
    (mount / path / "cgroup.procs").write_text("".join(f"{pid}\n" for pid in pids))
    return mount / path


@pytest.mark.parametrize(
    ("path", "container"),
    [
        (f"docker/{ID}", Container(ID, "docker://")),
        (f"system.slice/docker-{ID}.scope", Container("3F2A9c")),
        (f"machine.slice/libpod-{ID}.scope", Container(ID, "podman://")),
        (f"libpod_parent/libpod-{ID}", Container(ID, "podman://")),
        ("default/default", Container("default", "containerd://", cgroup="/default/default")),
        ("a.slice/own-web.scope", Container("web", "containerd://", cgroup="a.slice:own:web")),
        ("user/web", Container("web")),
    ],
)
def test_each_engines_cgroup(tmp_path, path, container):
    cgroup(tmp_path, f"machine.slice/libpod-conmon-{ID}.scope", os.getpid())
    folder = cgroup(tmp_path, path, os.getpid())
    cgroup(folder, folder.name, os.getpid())  # a container may make cgroups of its own
    assert cgroup_of(container, tmp_path) == folder


@pytest.mark.parametrize("name", ["docker", "init", "3f2"])
def test_a_name_that_no_engine_knows_is_not_taken_for_another_cgroup(tmp_path, name):
    for path in (f"docker/{ID}", "init.scope"):
        cgroup(tmp_path, path, os.getpid())
    with pytest.raises(SandtrailError, match=r"no running containers .*\(docker: down\)"):
        cgroup_of(Container(name, failures=["docker: down"]), tmp_path)


def test_a_container_of_another_machine(tmp_path):
    with pytest.raises(SandtrailError, match="docker://web has no cgroups on this machine"):
        cgroup_of(Container(ID, "docker://", "web"), tmp_path)


def test_gvisor_under_any_name_is_refused_and_a_workload_cannot_pose_as_it(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["runsc-sandbox", "-c", "echo; read x"], executable="sh", **pipes) as one:
        one.stdout.readline()
        folder = cgroup(tmp_path, ID, one.pid)
        for runtime in ("io.containerd.kata.v2", "secure"):
            with pytest.raises(SandtrailError, match="eBPF cannot see"):
                cgroup_of(Container(ID, runtime=runtime), tmp_path)
        assert cgroup_of(Container(ID, runtime="io.containerd.runc.v2"), tmp_path) == folder


def test_a_container_that_no_engine_describes_is_named_by_its_id():
    known = identity_of(Container("3f2a", failures=["docker: down"]), Path(f"crio-{ID}.scope"))
    assert (known.name, known.labels) == (ID[:12], {"container.id": ID})
    assert "docker: down" in known.note


def test_an_images_labels_are_bounded_and_cannot_pose_as_ours():
    labels = {f"a{n}": "" for n in range(100)} | {"com.docker.compose.service": "db"}
    labels = {"container.id": "x", "sandtrail.user": "root", "long": "x" * 2000} | labels
    name, kept, note = identity_of(Container(ID, "docker://", "a+b", labels=labels), Path(ID))
    assert (name, len(kept), note) == ("a_b", MAX_LABELS, "41 labels of the container left out")
    assert (kept["container.id"], kept["com.docker.compose.service"]) == (ID, "db")
    assert not kept.keys() & {"sandtrail.user", "long"}
