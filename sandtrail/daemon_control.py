"""Starts and stops the home's daemon.

Whoever takes the lock hands it down to the daemon that it starts, so there is never a second one.
"""

import fcntl
import os
import subprocess
import threading
from typing import Any

from sandtrail.home import Home
from sandtrail.spawning import python_module, start_detached


def take_lock(home: Home) -> int | None:
    """A descriptor that holds the daemon's lock, or None if a daemon has it."""
    with home.owner.acting():
        lock = os.open(home.daemon_lock, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        return None
    return lock


def start_unless_running(home: Home) -> subprocess.Popen[bytes] | None:
    """Returns at once, with the new daemon if one was started."""
    if (lock := take_lock(home)) is None:
        return None
    try:
        daemon = start_detached(
            home,
            python_module("sandtrail_collector", "--on-demand"),
            log_name=home.daemon_log.name,
            stdin=subprocess.DEVNULL,
            pass_fds=[lock],
            **_as_owner(home),
        )
    finally:
        os.close(lock)
    threading.Thread(target=daemon.wait, daemon=True).start()
    return daemon


def _as_owner(home: Home) -> dict[str, Any]:
    owner = home.owner
    return {"user": owner.uid, "group": owner.gid, "extra_groups": []} if owner.behind_sudo else {}
