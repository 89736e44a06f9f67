"""Starts the home's daemon, and tells whether it runs with other settings.

Whoever takes the lock hands it down to the daemon that it starts, so there is never a second one.
"""

import contextlib
import fcntl
import os
import subprocess
import threading
from collections.abc import Iterator
from typing import BinaryIO, Final, Literal

from sandtrail.home.config import Config, load_config
from sandtrail.home.layout import Home
from sandtrail.home.spawning import as_owner, python_module, start_detached
from sandtrail.model.errors import UnreachableError

_ORDER_BYTES: Final = 8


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


def note_settings(lock: int, config: Config) -> None:
    """Write a hash of the new daemon's settings into the lock file."""
    os.pwrite(lock, config.daemon_digest().encode(), 0)


def settings_conflict(home: Home, config: Config) -> str | None:
    """A warning if a daemon runs with other settings than this process has."""
    if home.system:
        return None
    if (lock := take_lock(home)) is not None:
        os.close(lock)
        return None
    # Without the variables, a command has no wish about export that could be in conflict.
    destinations = [config.otlp, config.webhook, config.clickhouse_url, config.hub, config.feed]
    others = [config.redact, config.dashboard_url, config.roles, not config.store_prompts]
    has_wishes = any([*destinations, *others])
    if not has_wishes or home.daemon_lock.read_text() in ("", config.daemon_digest()):
        return None
    return (
        "the running daemon started with other OTEL_EXPORTER_OTLP_* variables or settings, and "
        "keeps them; `sandtrail down`, and the next command starts one with these"
    )


@contextlib.contextmanager
def by_order(home: Home, command: Literal["serve", "down"]) -> Iterator[None]:
    """Meanwhile nobody starts a daemon on demand, and afterwards no unattended client does."""
    with _open_order(home) as order:
        fcntl.flock(order, fcntl.LOCK_SH)
        order.write(command.encode().ljust(_ORDER_BYTES))
        yield


def _open_order(home: Home) -> BinaryIO:
    with home.owner.acting():
        return open(os.open(home.daemon_order, os.O_RDWR | os.O_CREAT, 0o600), "r+b", 0)


def _lock_to_start(home: Home, *, unattended: bool) -> int | None:
    with _open_order(home) as order:
        try:
            fcntl.flock(order, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:  # `serve`, `down` or another start is under way
            return None
        if (lock := take_lock(home)) is None:
            return None
        if unattended and (command := order.read(_ORDER_BYTES).strip()):
            os.close(lock)
            why = (
                "`sandtrail down` stopped it"
                if command == b"down"
                else "`sandtrail serve` has ended"
            )
            raise UnreachableError(f"the daemon does not answer: {why}")
        order.truncate(0)
        return lock


def start_unless_running(home: Home, *, unattended: bool = False) -> subprocess.Popen[bytes] | None:
    """Returns at once, with the new daemon if one was started.

    An `unattended` caller, such as an open page, replaces no served daemon and undoes no `down`.
    """
    if home.system or (lock := _lock_to_start(home, unattended=unattended)) is None:
        return None
    try:
        note_settings(lock, load_config(home.config))
        daemon = start_detached(
            home,
            python_module("sandtrail_collector", "--on-demand"),
            log_name=home.daemon_log.name,
            stdin=subprocess.DEVNULL,
            pass_fds=[lock],
            **as_owner(home),
        )
    finally:
        os.close(lock)
    threading.Thread(target=daemon.wait, daemon=True).start()
    return daemon
