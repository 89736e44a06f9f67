"""A real Docker engine in namespaces of its own, with no route out and no firewall rules."""

import contextlib
import io
import json
import os
import subprocess
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.support import CHECKOUT, new_name, require, require_root, wait_for

PROGRAMS = CHECKOUT / ".tools/docker/usr"
IMAGE = "bare:1"  # links and /etc alone; `WITH_PROGRAMS` lends it the host's /usr
WITH_PROGRAMS = ("-v", "/usr:/usr:ro", "-v", "/etc/alternatives:/etc/alternatives:ro")


@dataclass
class Docker:
    folder: Path
    pid: int  # in the engine's namespaces

    @property
    def env(self):
        return {
            "PATH": f"{PROGRAMS}/bin:{PROGRAMS}/sbin:/usr/sbin:/usr/bin",
            "DOCKER_HOST": f"unix://{self.folder}/docker.sock",
            "DOCKER_CONFIG": f"{self.folder}/client",
        }

    def start(self, *arguments, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [PROGRAMS / "bin/docker", *arguments]
        return subprocess.Popen(command, env=self.env, **pipes | options)

    def __call__(self, *arguments, stdin=b"", status=0):
        with self.start(*arguments) as process:
            try:
                stdout, stderr = process.communicate(stdin, timeout=120)
            finally:
                process.kill()
        assert status in (None, process.returncode), stderr
        texts = (stream.decode(errors="replace") for stream in (stdout, stderr))
        return subprocess.CompletedProcess(arguments, process.returncode, *texts)

    def in_its_network(self, *command):
        return ("nsenter", f"--net=/proc/{self.pid}/ns/net", *command)


@contextlib.contextmanager
def running_docker(settings=None):
    require_root()
    require((PROGRAMS / "sbin/dockerd").exists(), "needs Docker; run scripts/fetch-docker")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        folder, cgroup = Path(name), f"docker-{new_name()}"
        own = {
            "data-root": f"{name}/data", "exec-root": f"{name}/run", "pidfile": f"{name}/pid",
            "hosts": [f"unix://{name}/docker.sock"], "deprecated-key-path": f"{name}/key.json",
            "cgroup-parent": f"/{cgroup}", "exec-opts": ["native.cgroupdriver=cgroupfs"],
            "storage-driver": "vfs", "bridge": "none", "iptables": False, "ip-forward": False,
            "ip-masq": False, "shutdown-timeout": 1,
        }  # fmt: skip
        (folder / "daemon.json").write_text(json.dumps((settings or {}) | own))
        # With a /run of its own, it cannot find or disturb another engine.
        script = f"mount -t tmpfs none /run; ip link set lo up; exec dockerd --config-file {name}/daemon.json"
        docker = Docker(folder, 0)
        with (folder / "log").open("w") as log:
            command = ["unshare", "--net", "--mount", "sh", "-ec", script]
            daemon = subprocess.Popen(command, env=docker.env, stdout=log, stderr=log)
        docker.pid = daemon.pid
        try:
            wait_for(lambda: daemon.poll() is not None or not docker("version", status=None).returncode)  # fmt: skip
            assert daemon.poll() is None, (folder / "log").read_text()
            docker("import", "-", IMAGE, stdin=bare_root())
            yield docker
        finally:
            if left := docker("ps", "-aq", status=None).stdout.split():
                docker("rm", "-f", *left, status=None)
            daemon.terminate()
            daemon.wait()
            remove_the_cgroup(cgroup)


def remove_the_cgroup(name):
    for top in (*Path("/sys/fs/cgroup").glob(f"*/{name}"), f"/sys/fs/cgroup/{name}"):
        for below, _, _ in os.walk(top, topdown=False):
            os.rmdir(below)


def bare_root():
    users = b"root:x:0:0::/root:/bin/sh\nada:x:1000:1000::/tmp:/bin/sh\n"
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name in ("etc", "root", "tmp", "usr", "bin", "sbin", "lib", "lib64", "etc/passwd"):
            member = tarfile.TarInfo(name)
            if name == "etc/passwd":
                member.size = len(users)
            elif name in ("etc", "root", "tmp", "usr"):
                member.type, member.mode = tarfile.DIRTYPE, 0o1777 if name == "tmp" else 0o755
            else:
                member.type, member.linkname = tarfile.SYMTYPE, f"usr/{name}"
            archive.addfile(member, io.BytesIO(users))
    return packed.getvalue()
