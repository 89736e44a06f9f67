"""A real containerd in namespaces of its own, driven through its CRI as a kubelet does."""

import contextlib
import json
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import grpc
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from tests.support import new_name, require, require_root, wait_for
from tests.system.containers.engine import PROGRAMS, bare_root, remove_the_cgroup
from tests.system.containers.saved_images import layer, saved_image

IMAGE = "docker.io/library/bare:1"
CNI = Path("/usr/lib/cni")
GATEWAY = "203.0.113.1"
_EXITED = 2
_SETTINGS = """
root = "{folder}/data"
state = "{folder}/run"
{runtime}
[grpc]
address = "{folder}/sock"
[plugins."io.containerd.internal.v1.opt"]
path = "{folder}/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{image}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{bin_dir = "{cni}", conf_dir = "{folder}/cni"}}
[plugins."io.containerd.grpc.v1.cri".containerd]
snapshotter = "native"
default_runtime_name = "sandtrail"
"""


def encoded(fields):
    """A protobuf message from {field number: value}. A list is a repeated field."""

    def varint(n):
        return bytes([n & 127 | 128]) + varint(n >> 7) if n > 127 else bytes([n])

    def one(number, value):
        if isinstance(value, int):
            return varint(number << 3) + varint(value)
        data = encoded(value) if isinstance(value, dict) else str(value).encode()
        return varint(number << 3 | 2) + varint(len(data)) + data

    values = ((n, v if isinstance(v, list) else [v]) for n, v in fields.items())
    return b"".join(one(number, each) for number, many in values for each in many)


def decoded(data):
    return {each.field_number: each.data for each in UnknownFieldSet(Empty.FromString(data))}


def _pairs(mapping):
    return [{1: key, 2: value} for key, value in dict(mapping).items()]


@dataclass
class Containerd:
    folder: Path
    cgroup: str
    pid: int = 0

    def __call__(self, method, fields):
        with grpc.insecure_channel(f"unix://{self.folder}/sock") as channel:
            call = channel.unary_unary(f"/runtime.v1.RuntimeService/{method}")
            return decoded(call(encoded(fields), timeout=60))

    def ctr(self, *arguments, **options):
        command = [PROGRAMS / "bin/ctr", f"-a={self.folder}/sock", "-n=k8s.io", *arguments]
        inside = ["nsenter", f"--target={self.pid}", "--mount", "--net", *command]
        return subprocess.run(inside, capture_output=True, timeout=120, **options)

    @contextlib.contextmanager
    def pod(self, labels=(), annotations=()):
        name = new_name()
        config = {
            1: {1: name, 2: f"uid-{name}", 3: "team"}, 2: name, 3: f"{self.folder}/logs/{name}",
            4: {1: GATEWAY}, 6: _pairs(labels), 7: _pairs(annotations),
            8: {1: f"/{self.cgroup}/{name}"},
        }  # fmt: skip
        Path(config[3]).mkdir(parents=True)
        pod_id = self("RunPodSandbox", {1: config, 2: "sandtrail"})[1].decode()
        try:
            yield Pod(self, pod_id, config, f"team.{name}")
        finally:
            self("StopPodSandbox", {1: pod_id})
            self("RemovePodSandbox", {1: pod_id})


@dataclass
class Pod:
    cri: Containerd
    id: str
    config: dict
    name: str
    attempts: list = field(default_factory=list)

    def create(self, name, *command, volumes=(), shares_pids=False, uid=0, terminal=False):
        lent = [{1: path, 2: path, 3: 1} for path in ("/usr", "/etc/alternatives")]
        config = {
            1: {1: name, 2: self.attempts.count(name)}, 2: {1: IMAGE}, 3: list(command),
            5: next(iter(volumes), "/"), 6: _pairs({"LANG": "C.UTF-8"}), 7: lent + _pairs(volumes),
            11: f"{name}.log", 12: terminal, 14: terminal,
            15: {2: {1: {2: "ALL"}, 3: {2: not shares_pids}, 5: {1: uid}}},
        }  # fmt: skip
        self.attempts.append(name)
        return self.cri("CreateContainer", {1: self.id, 2: config, 3: self.config})[1].decode()

    def start(self, *arguments, **options):
        self.cri("StartContainer", {1: (container := self.create(*arguments, **options))})
        return container

    def exec(self, container, *command):
        answer = self.cri("ExecSync", {1: container, 2: list(command)})
        return answer.get(3, 0), answer.get(1, b"").decode()

    def wait(self, container):
        def status():
            return decoded(self.cri("ContainerStatus", {1: container})[1])

        wait_for(lambda: status().get(3) == _EXITED)
        return status().get(7, 0)

    def log(self, name):
        lines = Path(self.config[3], f"{name}.log").read_text().splitlines()
        return [line.split(" ", 3)[3] for line in lines]


@contextlib.contextmanager
def running_containerd(runtime):
    """`runtime` has the settings that `sandtrail runtime` printed."""
    require_root()
    require((PROGRAMS / "bin/containerd").exists(), "needs containerd; run scripts/fetch-docker")
    require(CNI.exists(), "needs containernetworking-plugins")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        cri = Containerd(folder := Path(name), f"pods-{new_name()}")
        settings = _SETTINGS.format(folder=name, runtime=runtime, image=IMAGE, cni=CNI)
        (folder / "config.toml").write_text(settings)
        addresses = {"type": "host-local", "subnet": "203.0.113.0/24", "dataDir": f"{name}/ipam"}
        network = {"type": "bridge", "isGateway": True, "ipam": addresses}
        (folder / "cni").mkdir()
        (folder / "cni/pods.conf").write_text(json.dumps({"cniVersion": "0.4.0", "name": "pods"} | network))  # fmt: skip
        own = "for own in /run /var/lib; do mount -t tmpfs none $own; done; ip link set lo up"
        command = ["unshare", "--net", "--mount", "sh", "-ec", f"{own}; exec containerd -c {name}/config.toml"]  # fmt: skip
        with (folder / "log").open("w") as log:
            path = {"PATH": f"{PROGRAMS}/bin:/usr/sbin:/usr/bin"}
            daemon = subprocess.Popen(command, env=path, stdout=log, stderr=log)
        cri.pid = daemon.pid
        try:
            wait_for(lambda: daemon.poll() is not None or "booted" in (folder / "log").read_text())
            assert daemon.poll() is None, (folder / "log").read_text()
            cri.ctr("images", "import", "--snapshotter=native", "-", input=_image(), check=True)
            wait_for(lambda: "ImageUpdate" in (folder / "log").read_text())
            yield cri
        finally:
            daemon.terminate()
            daemon.wait()
            remove_the_cgroup(cri.cgroup)


def _image():
    """Its own command serves as the pause container's."""
    layers = [bare_root(), layer({"busybox": Path(shutil.which("busybox")).read_bytes()})]
    return saved_image(IMAGE, layers, Cmd=["/busybox", "sleep", "9999"], Env=["PATH=/usr/bin"])
