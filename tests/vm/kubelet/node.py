"""A cluster of one node. A kubelet changes its host, so this is for the emulated machine only."""

import json
import os
import subprocess
import time
from pathlib import Path

from tests.support import CHECKOUT, require
from tests.system.deploy.cluster import control_plane, kubectl_command
from tests.system.deploy.tools import cluster_tool
from tests.vm.kubelet import images

NAME = "node-1"  # not the machine's host name
ADDRESS = "192.0.2.1"
HOME = Path("/var/lib/sandtrail-node")
_SECONDS = 600
_PREPARE = f"""
mkdir -p /tmp/log /var/log
mount --bind /tmp/log /var/log; mount --make-rshared /
ip address add {ADDRESS}/32 dev lo
"""
_CONTAINERD = """version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "pause:1"
disable_apparmor = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{folder}/cni" }}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
base_runtime_spec = "{folder}/lending.json"
options = {{ SystemdCgroup = true }}
"""
_NETWORK = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "plugins": [
        {
            "type": "ptp",
            "ipam": {
                "type": "host-local",
                "subnet": "203.0.113.0/24",
                "routes": [{"dst": "0.0.0.0/0"}],
            },
        }
    ],
}
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupDriver": "systemd",
    "clusterDNS": [ADDRESS],
    "resolvConf": "",
    "makeIPTablesUtilChains": False,
    "localStorageCapacityIsolation": False,
    "runtimeRequestTimeout": "10m",
}


def eventually(condition):
    """It asks seldom, as asking takes the emulator's one processor from the answer."""
    deadline = time.monotonic() + _SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not come about"
        time.sleep(3)
    return result


class Node:
    """Its processes end with the machine. Each has a log in `folder`."""

    def __init__(self, folder):
        require(os.environ.get("SANDTRAIL_TEST_RIG"), "run it with tests/vm/kubelet/run")
        self.folder = folder
        os.environ["PATH"] += f":{CHECKOUT}/.tools/docker/usr/bin"

    def boot(self, lent):
        """Containers under runc, and only those, see the `lent` folders."""
        subprocess.run(["sh", "-ec", _PREPARE], check=True)
        etcd, server = control_plane(self.folder)
        self._start(*etcd)
        self._start(*server, "--kubelet-preferred-address-types=InternalIP")
        spec = json.loads(subprocess.check_output(["ctr", "oci", "spec"]))
        del spec["process"]["rlimits"]
        for path in map(str, lent):
            spec["mounts"] += [{"destination": path, "source": path, "options": ["rbind", "ro"]}]
        self._write("lending.json", json.dumps(spec))
        self._write("cni/pods.conflist", json.dumps(_NETWORK))
        self.start_containerd()
        self.load(images.busybox("pause:1", "sleep", "inf"))
        eventually(lambda: self.kubectl("get", "--raw=/readyz", check=False) == "ok")
        access = f"--kubeconfig={self.folder}/kubeconfig"
        alone = [access, "--leader-elect=false", "--secure-port=0"]
        controllers = "--controllers=daemonset,serviceaccount,root-ca-cert-publisher"
        self._start(cluster_tool("kube-controller-manager"), *alone, controllers)
        self._start(cluster_tool("kube-scheduler"), *alone)
        settings = self._write("kubelet.json", json.dumps(_KUBELET))
        identity = [f"--hostname-override={NAME}", f"--node-ip={ADDRESS}"]
        self._start(cluster_tool("kubelet"), access, f"--config={settings}", *identity)
        eventually(lambda: " Ready " in self.kubectl("get", "nodes"))
        # The controller that would do this is not running.
        self.kubectl("taint", "node", NAME, "node.kubernetes.io/not-ready-")

    def start_containerd(self, more_settings=""):
        """Containers outlive the one that ran before."""
        if (pid_file := self.folder / "containerd.pid").exists():
            os.kill(int(pid_file.read_text()), 9)
        text = _CONTAINERD.format(folder=self.folder)
        text += more_settings.replace("version = 2\n", "")
        process = self._start("containerd", "--config", self._write("containerd.toml", text))
        pid_file.write_text(str(process.pid))
        eventually(lambda: not subprocess.run(["ctr", "version"], capture_output=True).returncode)

    def load(self, image):
        subprocess.run(["ctr", "-n", "k8s.io", "images", "import", "-"], input=image, check=True)

    def kubectl(self, *words, stdin="", check=True):
        command = [*kubectl_command(self.folder), *words]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=900)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done.stdout

    def _write(self, name, text):
        (path := self.folder / name).parent.mkdir(exist_ok=True)
        path.write_text(text)
        return path

    def _start(self, program, *words):
        with (self.folder / f"{Path(program).name}.log").open("a") as log:
            return subprocess.Popen([program, *words], stdout=log, stderr=log, cwd=self.folder)
