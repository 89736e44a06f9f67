"""Tiny images, because unpacking the real one would take the emulator many minutes."""

import shutil
import sys
from pathlib import Path

from tests.system.containers.saved_images import layer, saved_image
from tests.system.deploy.tools import DEPLOY


def busybox(name, *command):
    files = {"bin/busybox": Path(shutil.which("busybox")).read_bytes()}
    links = {f"bin/{applet}": "busybox" for applet in ("sh", "sleep", "rm", "env", "wget")}
    return saved_image(name, [layer(files, links)], Env=["PATH=/bin"], Cmd=command)


def sandtrail(name, packed):
    """The Dockerfile's variables, user and commands. Its programs are links into lent folders."""
    files = {"sbin/install-runtime": (DEPLOY / "kubernetes/install-runtime").read_bytes()}
    links = {folder: f"usr/{folder}" for folder in ("bin", "lib", "lib64")}
    links |= {"opt/sandtrail": sys.prefix, "opt/sandtrail-node": str(packed)}
    variables = ["PATH=/opt/sandtrail/bin:/sbin:/usr/bin", "SANDTRAIL_HOME=/var/lib/sandtrail"]
    settings = {"User": "10001:10001", "Entrypoint": ["sandtrail"], "Cmd": ["serve"]}
    return saved_image(
        name, [layer(files, links)], Env=variables, Volumes={"/var/lib/sandtrail": {}}, **settings
    )
