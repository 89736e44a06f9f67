"""Finds runsc, and learns what this version of it can do."""

import os
import re
import shutil
import subprocess
from typing import ClassVar, Final

import msgspec

from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail.home.spawning import own_runsc_folders
from sandtrail.model.errors import SandtrailError
from sandtrail_probes.state.syscall_table import ON_ARM

HOST_STACK_CAUSE: Final = (
    "on this kernel, a runsc from before August 2024 refuses its own network stack"
)
# The first whose stat syscalls all take AT_NO_AUTOMOUNT (gVisor's 7a0c4b574 and 2df63d779).
OLDEST_RELEASE: Final = "20231030"


class Runsc(msgspec.Struct):
    path: str
    version: str
    syscalls: list[int]  # the numbers of those that it implements
    platform: ClassVar[str] = "systrap"  # kvm needs /dev/kvm, and is slowest in a virtual machine

    @property
    def knows_namespaces(self) -> bool:
        """Older ones take any namespace that shows net.core.rmem_default for the host's."""
        return not self.predates("20240807")

    @property
    def caches_by_mount(self) -> bool:
        """Whether a mount takes the option dcache (gVisor's 4583d9fc4)."""
        return not self.predates("20240422")

    def predates(self, release: str) -> bool:
        """A build from source has no date, and is taken to be new."""
        date = re.search(r"\b(20\d{6})\.", self.version)
        return date is not None and date[1] < release


def find_runsc(config: Config, home: Home) -> Runsc:
    """The configured one, or else the first usable one: `sandtrail setup`'s, then those on PATH."""
    if config.runsc:
        names, missing = [config.runsc], f"{config.runsc} is not a program"
        cure = f"unset SANDTRAIL_RUNSC (or `runsc` in {home.config}) and run `sandtrail setup`"
    else:
        folders = (*own_runsc_folders(home), *filter(os.path.isabs, os.get_exec_path()))
        names, missing = [f"{folder}/runsc" for folder in folders], "runsc is not installed"
        cure = "run `sandtrail setup`, or point SANDTRAIL_RUNSC at one"
    refusals = []
    for path in filter(None, map(shutil.which, names)):
        try:
            return _checked(path, home)
        except SandtrailError as error:
            refusals.append(error)
    raise SandtrailError(f"{refusals[0] if refusals else missing}; {cure}")


def _checked(path: str, home: Home) -> Runsc:
    status = os.stat(path)
    # Asking takes as long as a third of a sandbox's start.
    remembered = home.cache / f"runsc-{status.st_ino}-{status.st_ctime_ns}.json"
    try:
        runsc = msgspec.json.decode(remembered.read_bytes(), type=Runsc)
        runsc.path = path
    except (OSError, msgspec.DecodeError):
        runsc = Runsc(path, _version_of(path), _syscalls_of(path))
        with home.owner.acting():
            remembered.write_bytes(msgspec.json.encode(runsc))
    if runsc.predates(OLDEST_RELEASE):
        raise SandtrailError(
            f"{path} is too old: it is {runsc.version}, and ordinary programs fail in a runsc "
            f"from before release {OLDEST_RELEASE}"
        )
    return runsc


def flags_to_restore_other_mounts(path: str) -> list[str]:
    """A runsc from 2025 on refuses a mount that was writable and is not any more."""
    has_it = "-restore-spec-validation " in _ask(path, "flags", stderr=subprocess.STDOUT)
    return ["--restore-spec-validation=ignore"] * has_it


def _version_of(path: str) -> str:
    if not (said := re.match(r"runsc version (.+)", _ask(path, "--version"))):
        raise SandtrailError(f"{path} is not gVisor's runsc")
    return said[1]


def _syscalls_of(path: str) -> list[int]:
    answer = _ask(path, "help", "syscalls", "-format=json")
    try:
        table = msgspec.json.decode(answer)["linux"]["arm64" if ON_ARM else "amd64"]["syscalls"]
        return [int(number) for number, row in table.items() if row["support"] != "Unimplemented"]
    except (ValueError, LookupError, TypeError, msgspec.DecodeError) as error:
        raise SandtrailError(f"{path} does not list its system calls in a known form") from error


def _ask(*command: str, stderr: int = subprocess.DEVNULL) -> str:
    try:
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=stderr, timeout=30)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SandtrailError(f"cannot run {command[0]} ({error})") from error
    return done.stdout.decode(errors="replace")
