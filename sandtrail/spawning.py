"""Starts Sandtrail's other processes so that they import nothing that a sandbox wrote."""

import os
import subprocess
import sys
from typing import Any

from sandtrail.home import Home


def python_module(module: str, *arguments: str) -> list[str]:
    # -P and -E keep the working directory and PYTHONPATH off the import path.
    return [sys.executable, "-P", "-E", "-m", module, *arguments]


def child_environment(home: Home) -> dict[str, str]:
    environment = {**os.environ, "SANDTRAIL_HOME": str(home.path)}
    environment["SANDTRAIL_CONFIG"] = str(home.config)
    environment.pop("SANDTRAIL_SYSTEM", None)
    search_path = environment.get("PATH", os.defpath).split(os.pathsep)
    environment["PATH"] = os.pathsep.join(filter(os.path.isabs, search_path))
    for name in ("SANDTRAIL_RUNSC", "SANDTRAIL_FIRECRACKER", "SANDTRAIL_GUEST"):
        if (value := environment.get(name)) and ("/" in value or name == "SANDTRAIL_GUEST"):
            environment[name] = os.path.abspath(value)
    return environment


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


def as_owner(home: Home) -> dict[str, Any]:
    owner = home.owner
    return {"user": owner.uid, "group": owner.gid, "extra_groups": []} if owner.behind_sudo else {}
