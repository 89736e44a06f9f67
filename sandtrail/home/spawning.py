"""Starts Sandtrail's other processes so that they import nothing that a sandbox wrote."""

import contextlib
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Final, NoReturn

from sandtrail.home.installation import python_of_sandtrail
from sandtrail.home.layout import LAUNCH_SOCKET, Home, connect_to_the_system
from sandtrail.model.errors import SandtrailError

RECORDER_LOG: Final = "recorder.log"
_HEAD_START_SECONDS: Final = 60  # half of what a recorder waits for its request
_waiting: dict[Path, tuple[socket.socket, float]] = {}


def python_module(module: str, *arguments: str) -> list[str]:
    # -P and -E keep the working directory and PYTHONPATH off the import path.
    return [python_of_sandtrail(), "-P", "-E", "-m", module, *arguments]


def own_runsc_folders(home: Home) -> tuple[Path, Path]:
    """Where `sandtrail setup` puts runsc: with Sandtrail's code, or else in the hidden home."""
    return Path(sys.prefix, "lib/sandtrail-gvisor"), home.path / "gvisor"


def child_environment(home: Home) -> dict[str, str]:
    environment = {**os.environ, "SANDTRAIL_HOME": str(home.path)}
    environment["SANDTRAIL_CONFIG"] = str(home.config) if home.config != home.usual_config else ""
    environment.pop("SANDTRAIL_SYSTEM", None)
    search_path = environment.get("PATH", os.defpath).split(os.pathsep)
    environment["PATH"] = os.pathsep.join(filter(os.path.isabs, search_path))
    for name in ("SANDTRAIL_RUNSC", "SANDTRAIL_FIRECRACKER", "SANDTRAIL_GUEST"):
        if (value := environment.get(name)) and ("/" in value or name == "SANDTRAIL_GUEST"):
            environment[name] = os.path.abspath(value)
    return environment


def become(home: Home, module: str, *arguments: str) -> NoReturn:
    command, environment = python_module(module, *arguments), child_environment(home)
    os.chdir("/")
    os.execve(command[0], command, environment)


def start_detached(
    home: Home, command: list[str], *, log_name: str, **options: Any
) -> subprocess.Popen[bytes]:
    """Start a process that outlives its terminal and keeps none of the caller's pipes open."""
    with home.owner.acting():
        log = os.open(home.path / log_name, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    try:
        return subprocess.Popen(
            command,
            cwd="/",
            env=child_environment(home),
            stdout=log,
            stderr=log,
            start_new_session=True,
            **options,
        )
    finally:
        os.close(log)


def start_recorder(home: Home, handed_on: Sequence[int] = ()) -> socket.socket:
    """Start a recorder, and return the connection on which it waits for its request."""
    if os.uname().sysname != "Linux":
        raise SandtrailError(
            "sandboxes need Linux; use Sandbox(url=…) with a Linux machine's daemon"
        )
    if home.system:
        return connect_to_the_system(home.system / LAUNCH_SOCKET)
    if not handed_on and (waiting := _waiting.pop(home.path, None)):
        connection, since = waiting
        if time.monotonic() - since < _HEAD_START_SECONDS:
            return connection
        connection.close()  # it may have given up, as during a long pull
    ours, theirs = socket.socketpair()
    with theirs:
        command = python_module("sandtrail_runner")
        recorder = start_detached(
            home, command, log_name=RECORDER_LOG, stdin=theirs, pass_fds=handed_on
        )
    threading.Thread(target=recorder.wait, daemon=True).start()
    return ours


def give_a_recorder_a_head_start() -> None:
    """Start a recorder early, so that it loads its code while this process loads its own."""
    with contextlib.suppress(SandtrailError, OSError):  # asking for it will say what is wrong
        if not (home := Home.open()).system:
            _waiting[home.path] = start_recorder(home), time.monotonic()


def as_owner(home: Home) -> dict[str, Any]:
    owner = home.owner
    return {"user": owner.uid, "group": owner.gid, "extra_groups": []} if owner.behind_sudo else {}
