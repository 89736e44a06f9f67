"""A real kube-apiserver and its etcd, in a network namespace that has only loopback."""

import contextlib
import subprocess

from tests.support import require_root, wait_for
from tests.system.deploy.tools import cluster_tool, make_certificate, run

_TOKEN = "made-up-for-this-test"


@contextlib.contextmanager
def api_server(folder):
    """Gives a function that runs kubectl against it."""
    require_root()
    etcd, server, client = map(cluster_tool, ("etcd", "kube-apiserver", "kubectl"))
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
        servers = [
            start(*inside, etcd, f"--data-dir={folder}/etcd"),
            start(*inside, server, *(f"--{name}={value}" for name, value in settings.items())),
        ]

        def kubectl(*words, stdin=""):
            access = ["--server=https://127.0.0.1:6443", f"--certificate-authority={certificate}"]
            own = {"HOME": str(folder), "PATH": "/usr/bin:/bin"}  # so none of the user's clusters
            return run(*inside, client, *access, f"--token={_TOKEN}", *words, stdin=stdin, env=own)

        def is_ready():
            assert all(s.poll() is None for s in servers), (folder / "log").read_text()
            return kubectl("get", "--raw=/readyz").returncode == 0

        wait_for(is_ready)
        yield kubectl
