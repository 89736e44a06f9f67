"""Runs docker, podman, skopeo and credential helpers: as the home's owner, and never as root on
that user's behalf."""

import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from typing import Any, Final

from sandtrail.home.layout import Owner
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import is_within
from sandtrail.model.text import printable, shorten

_MACHINE: Final = os.uname().machine
ARCHITECTURE: Final = {"x86_64": "amd64", "aarch64": "arm64"}.get(_MACHINE, _MACHINE)
_NO_LOGINS: Final = (
    "PATH",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
)
_SYSTEM_PROGRAMS: Final = ("/bin", "/usr/bin", "/usr/local/bin")


class ToolError(SandtrailError):
    """A program failed. The message is its own last word."""


class Tools:
    """`writable` are the folders where an earlier sandbox may have planted a program."""

    def __init__(self, owner: Owner, writable: Iterable[str], *, has_logins: bool) -> None:
        self.owner, self.has_logins = owner, has_logins
        self.env = {k: v for k, v in os.environ.items() if has_logins or k.upper() in _NO_LOGINS}
        self.env["PATH"] = os.pathsep.join(_trusted_folders(list(writable)))
        for name in ("DOCKER_CONFIG", "DOCKER_CERT_PATH", "REGISTRY_AUTH_FILE"):
            if self.env.get(name):
                self.env[name] = os.path.abspath(self.env[name])
        self._rights: dict[str, Any] = {}
        if owner.behind_sudo:
            groups = os.getgrouplist(owner.name, owner.gid)  # `docker` may be among them
            self._rights = {"user": owner.uid, "group": owner.gid, "extra_groups": groups}
            self.env |= {"HOME": str(owner.folder), "USER": owner.name, "LOGNAME": owner.name}
            self.env.pop("XDG_RUNTIME_DIR", None)
            if os.path.isdir(runtime := f"/run/user/{owner.uid}"):
                self.env["XDG_RUNTIME_DIR"] = runtime

    def has(self, program: str) -> bool:
        return bool(shutil.which(program, path=self.env["PATH"]))

    def start(self, *command: str, **options: Any) -> "subprocess.Popen[bytes]":
        usual = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        chosen: dict[str, Any] = usual | {"env": self.env, "cwd": "/"} | self._rights | options
        try:
            return subprocess.Popen(command, **chosen)
        except OSError as error:
            raise ToolError(f"cannot run {command[0]}: {error.strerror}") from error

    def run(
        self, *command: str, seconds: float | None, question: bytes = b"", **options: Any
    ) -> bytes:
        """Its output."""
        with self.start(*command, stdin=subprocess.PIPE, **options) as process:
            try:
                stdout, stderr = process.communicate(question, seconds)
            except subprocess.TimeoutExpired as error:
                raise ToolError(f"{command[0]} gave no answer in {seconds} s") from error
            finally:
                process.kill()
        if process.returncode:
            raise failure_of(command[0], stderr or stdout or b"")
        return stdout


def failure_of(program: str, said: bytes) -> ToolError:
    line = said.decode(errors="replace").strip().rpartition("\n")[2]
    if ' msg="' in line:  # Go's structured logs
        line = line.partition(' msg="')[2].removesuffix('"').replace("\\n", " ").replace("\\", "")
    return ToolError(printable(shorten(line.strip(), 600)) or f"{program} failed without a word")


def check_platform(platform: str) -> None:
    if platform != f"linux/{ARCHITECTURE}":
        raise SandtrailError(f"it is for {shorten(platform, 60)}, not linux/{ARCHITECTURE}")


def say(message: str) -> None:
    with contextlib.suppress(OSError):
        print(f"sandtrail: {printable(message)}", file=sys.stderr, flush=True)


def _trusted_folders(writable: list[str]) -> list[str]:
    def is_trusted(folder: str) -> bool:
        places = (os.path.normpath(folder), os.path.realpath(folder))
        is_exposed = any(is_within(place, other) for place in places for other in writable)
        return folder in _SYSTEM_PROGRAMS or (os.path.isabs(folder) and not is_exposed)

    return list(filter(is_trusted, os.get_exec_path())) or [os.devnull]
