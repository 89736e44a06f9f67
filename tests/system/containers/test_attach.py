"""`attach --container` against a real Docker and a real containerd, both started here."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import (
    assert_one_clear_line,
    matching,
    new_name,
    new_trace,
    require,
    require_ebpf,
    wait_for,
)
from tests.system.containers.engine import IMAGE, PROGRAMS, WITH_PROGRAMS

CREATE, DESTROY = "echo rows > /root/app.db", "rm /root/app.db"


def with_clients(sandtrail, folder, clients, **variables):
    """Only these are on its PATH, so that no engine of this machine is asked."""
    require_ebpf()
    (folder / "clients").mkdir()
    for client in clients:
        (folder / "clients" / client).symlink_to(PROGRAMS / "bin" / client)
    nothing = {"DOCKER_CONTEXT": "", "CONTAINERD_NAMESPACE": ""}
    return sandtrail.with_env(**nothing | variables | {"PATH": str(folder / "clients")})


def attach(sandtrail, container, *options):
    done = sandtrail("attach", "--container", container, *options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_dockers_container_by_its_name_or_service(sandtrail, docker, tmp_path):
    asking = with_clients(sandtrail, tmp_path, ["docker"], **docker.env)
    name, service, (trace_id, parent) = new_name(), new_name(), new_trace()
    labels = {"com.docker.compose.service": service, "team": "a", "api_token": "made-up-Zq81xLm02"}
    options = [f"--label={key}={value}" for key, value in labels.items()]
    options += ["--detach", "--rm", f"--name={name}", "--network=none", *WITH_PROGRAMS]
    container = docker("run", *options, IMAGE, "sleep", "600").stdout.strip()
    docker("exec", name, "sh", "-c", CREATE)

    assert attach(asking, name, "--label=team=b") == name
    again = attach(asking, service)  # the name is taken by now
    assert again.startswith(f"{name}-")
    sandtrail("stop", again)
    docker("exec", "--env", f"TRACEPARENT={parent(1)}", name, "sh", "-c", DESTROY)
    docker("kill", name)
    wait_for(lambda: sandtrail.show(name)["sandboxes"][0]["end_reason"] == "its cgroup was removed")

    account = sandtrail.show(trace_id)
    (record,) = account["sandboxes"]
    assert (record["name"], record["image"]) == (name, IMAGE)
    assert record["attached_to"] == f"container docker://{name}"
    assert "made-up" not in record["labels"].pop("api_token")
    assert record["labels"] == {"container.id": container, "com.docker.compose.service": service, "team": "b"}  # fmt: skip
    assert matching(
        sandtrail.json_lines("events", trace_id), kind="file.delete", path="/root/app.db"
    )
    assert matching(sandtrail.json_lines("findings", trace_id), rule="database-destroyed")

    assert_one_clear_line(asking("attach", "--container", name), 2, "no running containers")
    down = asking.with_env(DOCKER_HOST=f"unix://{tmp_path}/absent")
    assert_one_clear_line(down("attach", "--container", name), 2, "docker: ", "absent")


@pytest.fixture
def containerd(tmp_path, docker):
    """Runs `ctr` against the containerd that our Docker started, in that one's mounts."""
    require(Path("/bin/busybox").exists(), "needs busybox-static")
    address, started = docker.folder / "run/containerd/containerd.sock", []
    (tmp_path / "root/bin").mkdir(parents=True)
    (tmp_path / "root/root").mkdir()
    shutil.copy("/bin/busybox", tmp_path / "root/bin/sh")

    def ctr(namespace, *arguments):
        command = ["nsenter", f"--mount=/proc/{docker.pid}/ns/mnt", PROGRAMS / "bin/ctr"]
        command += [f"--address={address}", f"--namespace={namespace}", *arguments]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
        assert done.returncode == 0, done.stderr

    def run(namespace, name, *options):
        started.append((namespace, name))
        options = ("--detach", "--null-io", *options, "--rootfs", tmp_path / "root")
        ctr(namespace, "run", *options, name, "/bin/sh", "-c", "sleep 600")

    ctr.address, ctr.run = address, run
    yield ctr
    for namespace, name in started:
        ctr(namespace, "tasks", "delete", "--force", name)
    for namespace, _ in started:  # containerd makes a cgroup for each, and leaves it
        for top in (*Path("/sys/fs/cgroup").glob(f"*/{namespace}"), f"/sys/fs/cgroup/{namespace}"):
            with contextlib.suppress(FileNotFoundError):
                os.rmdir(top)


def test_containerds_containers_in_their_namespaces(sandtrail, containerd, tmp_path):
    asking = with_clients(sandtrail, tmp_path, ["ctr"], CONTAINERD_ADDRESS=str(containerd.address))
    name, one, two = new_name(), new_name(), new_name()
    pod = {"pod.namespace": two, "pod.name": "web", "container.name": "app"}
    containerd.run(one, name, "--label=team=a")
    containerd.run(two, name, *(f"--label=io.kubernetes.{k}={v}" for k, v in pod.items()))

    both = (f"containerd://{namespace}/{name}" for namespace in (one, two))
    assert_one_clear_line(asking("attach", "--container", name), 2, *both)
    assert_one_clear_line(asking("attach", "--container", one), 2, "no running containers")
    assert attach(asking.with_env(CONTAINERD_NAMESPACE=one), name) == name
    of_a_pod = f"{two}.web.app"
    assert attach(asking, of_a_pod) == of_a_pod
    containerd(one, "tasks", "exec", "--exec-id=e", name, "/bin/sh", "-c", f"{CREATE}; {DESTROY}")
    for recording, deletes in ((name, 1), (of_a_pod, 0)):
        sandtrail("stop", recording)
        assert len(sandtrail.json_lines("events", recording, "--kind=file.delete")) == deletes
    assert sandtrail.show(name)["sandboxes"][0]["labels"] == {"container.id": name, "team": "a"}
    assert sandtrail.show(of_a_pod)["sandboxes"][0]["labels"]["k8s.pod.name"] == "web"
