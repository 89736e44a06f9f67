"""Runs a pod with real runsc, from bundles laid out and annotated as containerd's are."""

import contextlib
import json
import os
import shutil
import subprocess
import uuid
from pathlib import Path

from tests.support import IN_OWN_MOUNTS, require, wait_for

CRI = "io.kubernetes.cri."


def write_bundle(folder, command, annotations):
    require(Path("/bin/busybox").exists(), "needs busybox-static")
    for name in ("bin", "data"):
        (folder / "rootfs" / name).mkdir(parents=True)
    shutil.copy("/bin/busybox", folder / "rootfs/bin/sh")
    spec = {
        "ociVersion": "1.0.2",
        "root": {"path": "rootfs"},
        "mounts": [{"destination": "/proc", "type": "proc", "source": "proc"}],
        "process": {
            "args": command,
            "cwd": "/data",
            "env": ["PATH=/bin"],
            "user": {"uid": 0, "gid": 0},
        },
        "linux": {
            "namespaces": [{"type": kind} for kind in ("pid", "mount", "network", "ipc", "uts")]
        },
        "annotations": {CRI + key: value for key, value in annotations.items()},
    }
    (folder / "config.json").write_text(json.dumps(spec))


class Pod:
    def __init__(self, runsc, bundles, namespace, name):
        self._runsc, self._bundles = runsc, bundles
        self.id, self.uid = os.urandom(32).hex(), str(uuid.uuid4())
        self._annotations = {
            "sandbox-id": self.id,
            "sandbox-namespace": namespace,
            "sandbox-name": name,
            "sandbox-uid": self.uid,
        }

    def __enter__(self):
        pause = ["/bin/sh", "-c", "exec sleep 600"]
        self._start(self.id, self._bundles, pause, {"container-type": "sandbox"})
        return self

    def __exit__(self, *_):
        self.runsc("delete", "--force", self.id)
        listed = self.runsc("list", "--quiet").stdout.split()
        for container in listed:
            self.runsc("delete", "--force", container)

    def start(self, name, script, bundles=None):
        container = os.urandom(32).hex()
        own = {"container-type": "container", "container-name": name, "image-name": "busybox:1"}
        self._start(container, bundles or self._bundles, ["/bin/sh", "-c", script], own)
        return container

    def _start(self, container, bundles, command, annotations):
        folder = bundles / container
        write_bundle(folder, command, self._annotations | annotations)
        with (folder / "log").open("w") as log:  # a pipe would stay open as long as the pod
            for words in (["create", "--bundle", folder], ["start"]):
                streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
                done = subprocess.run([*self._runsc, *words, container], timeout=60, **streams)
                assert done.returncode == 0, (folder / "log").read_text()

    def wait_until_ready(self, container):
        wait_for(lambda: "ready" in (self._bundles / container / "log").read_text())

    def runsc(self, *words):
        return subprocess.run(
            [*self._runsc, *words], input="", capture_output=True, text=True, timeout=60
        )


def runsc_command(sandtrail, state, settings):
    flags = ["--network=none", "--ignore-cgroups", f"--pod-init-config={settings}"]
    return [*IN_OWN_MOUNTS, sandtrail.env["SANDTRAIL_RUNSC"], f"--root={state}", *flags]


@contextlib.contextmanager
def listening(sandtrail, *arguments):
    with sandtrail.start(*arguments) as listener:
        try:
            assert b"listening" in listener.stderr.readline()
            yield
        finally:
            listener.terminate()
