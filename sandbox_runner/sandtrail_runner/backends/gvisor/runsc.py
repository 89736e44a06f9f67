"""Finds runsc, and learns what this version of it can do."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import msgspec

from sandtrail.errors import SandtrailError
from sandtrail.home import Home
from sandtrail.settings.config import Config

HOST_STACK_CAUSE = "on this kernel, a runsc from before August 2024 refuses its own network stack"


class Runsc(msgspec.Struct):
    path: str
    version: str
    platform: str

    @property
    def knows_namespaces(self) -> bool:
        """Older ones take any namespace that shows net.core.rmem_default for the host's."""
        date = re.search(r"20\d{6}", self.version)
        return not date or date[0] >= "20240807"


def find_runsc(config: Config, home: Home) -> Runsc:
    path = shutil.which(config.runsc or "runsc")
    if path is None:
        missing = f"{config.runsc} is not a program" if config.runsc else "runsc is not on PATH"
        raise SandtrailError(
            f"{missing}; install gVisor (`apt install runsc`) or point SANDTRAIL_RUNSC at it"
        )
    status = os.stat(path)
    # Asking takes as long as a third of a sandbox's start.
    remembered = home.cache / f"runsc-{status.st_ino}-{status.st_ctime_ns}.json"
    try:
        known = msgspec.json.decode(remembered.read_bytes(), type=Runsc)
        return Runsc(path, known.version, known.platform)
    except (OSError, msgspec.DecodeError):
        runsc = _examine(path)
        with home.owner.acting():
            remembered.write_bytes(msgspec.json.encode(runsc))
        return runsc


def _examine(path: str) -> Runsc:
    version = _ask(path, "--version").partition("\n")[0]
    if not version.startswith("runsc version "):
        raise SandtrailError(f"{path} is not gVisor's runsc; install it with `apt install runsc`")
    if "-pod-init-config" not in (flags := _ask(path, "flags")):
        raise SandtrailError(f"{version} cannot trace; install one from December 2022 or later")
    # Not kvm: it needs /dev/kvm, and in a virtual machine it is the slowest.
    platform = "systrap" if "systrap" in flags else "ptrace"
    return Runsc(path, version.removeprefix("runsc version "), platform)


def _ask(path: str | Path, question: str) -> str:
    try:
        done = subprocess.run([path, question], capture_output=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SandtrailError(f"cannot run {path} ({error}); install gVisor again") from error
    return (done.stdout + done.stderr).decode(errors="replace")
