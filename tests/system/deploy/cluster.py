"""A real kube-apiserver and its etcd, in a network namespace that has only loopback."""

import contextlib
import json
import subprocess

from tests.support import require_root, wait_for
from tests.system.deploy.tools import cluster_tool, make_certificate, run

_TOKEN = "made-up-for-this-test"


def control_plane(folder):
    """The commands of etcd and the server. Their clients' settings are written to `kubeconfig`."""
    certificate, key = make_certificate(folder, "IP:127.0.0.1")
    (folder / "tokens").write_text(f"{_TOKEN},tester,1,system:masters\n")
    settings = {
        "etcd-servers": "http://127.0.0.1:2379",
        "bind-address": "127.0.0.1",
        "advertise-address": "192.0.2.1",  # it may not be loopback, and is never dialled
        "endpoint-reconciler-type": "none",
        "service-cluster-ip-range": "198.51.100.0/24",
        "tls-cert-file": certificate,
        "tls-private-key-file": key,
        "token-auth-file": folder / "tokens",
        "authorization-mode": "RBAC",
        "service-account-issuer": "test",
        "service-account-key-file": key,
        "service-account-signing-key-file": key,
    }
    cluster = {"server": "https://127.0.0.1:6443", "certificate-authority": str(certificate)}
    access = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": _TOKEN}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").write_text(json.dumps(access))
    return (
        [cluster_tool("etcd"), f"--data-dir={folder}/etcd"],
        [cluster_tool("kube-apiserver"), *(f"--{key}={value}" for key, value in settings.items())],
    )


def kubectl_command(folder):
    """It knows none of the user's clusters."""
    own = [f"--kubeconfig={folder}/kubeconfig", f"--cache-dir={folder}/cache"]
    return ["env", "-i", cluster_tool("kubectl"), *own]


@contextlib.contextmanager
def api_server(folder):
    """Gives a function that runs kubectl against it."""
    require_root()
    commands = control_plane(folder)
    with contextlib.ExitStack() as running:
        log = running.enter_context((folder / "log").open("w"))

        def start(*command, stdout=log):
            process = subprocess.Popen(command, stdout=stdout, stderr=log, cwd=folder)
            running.enter_context(process)
            running.callback(process.kill)
            return process

        hold = "ip link set lo up && echo up && exec sleep infinity"
        holder = start("unshare", "--net", "sh", "-c", hold, stdout=subprocess.PIPE)
        assert holder.stdout.readline() == b"up\n", (folder / "log").read_text()
        inside = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        servers = [start(*inside, *command) for command in commands]

        def kubectl(*words, stdin=""):
            return run(*inside, *kubectl_command(folder), *words, stdin=stdin)

        def is_ready():
            assert all(s.poll() is None for s in servers), (folder / "log").read_text()
            return kubectl("get", "--raw=/readyz").returncode == 0

        wait_for(is_ready)
        yield kubectl
