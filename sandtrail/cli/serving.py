"""Commands that run and stop the daemon."""

import argparse
import os
import time
from pathlib import Path

from sandtrail.cli import output
from sandtrail.cli.arguments import ADDRESS, argument, switch, takes
from sandtrail.home import daemon_control
from sandtrail.home.config import load_config
from sandtrail.home.layout import SYSTEM_HOME, SYSTEM_RUN, Home
from sandtrail.home.listening import Address
from sandtrail.home.spawning import become
from sandtrail.model.errors import SandtrailError
from sandtrail.options.policy import system_policy
from sandtrail.sdk.client import Client
from sandtrail.sdk.transport import ask_running_daemon, running_daemon

_STOP_SECONDS = 120


@takes(
    argument("--port", "listen on TCP too; clients need a token", type=int),
    argument("--e2b-port PORT", "serve E2B's API there, with a token as the key", type=int),
    argument("--feed DIR_OR_URL", "ship events and findings as OCSF"),
    switch("--system", "as root: record for every local user"),
    *ADDRESS,
)
def serve(arguments: argparse.Namespace) -> int:
    if arguments.feed is not None:
        is_url = "://" in arguments.feed
        os.environ["SANDTRAIL_FEED"] = arguments.feed if is_url else os.path.abspath(arguments.feed)
    options = [f"--system={_become_the_system()}"] if arguments.system else []
    (home := Home.open()).system = None
    if arguments.system:
        _check_only_root_can_change(home)
    for flag, port in (("--port", arguments.port), ("--e2b-port", arguments.e2b_port)):
        if port is None:
            continue
        options += [f"{flag}={word}" for word in Address.asked_in(arguments, flag).words()]
        if not (
            load_config(home.config).token
            or (home.tokens.exists() and Client(home=home.path).tokens())
        ):
            raise SandtrailError(
                f"{flag} needs a token for its clients; set SANDTRAIL_TOKEN, "
                "or run `sandtrail token create`"
            )
    with daemon_control.by_order(home, "serve"):
        lock, _ = _take_over(home, also_from_foreground=False)
    daemon_control.note_settings(lock, load_config(home.config))
    os.set_inheritable(lock, True)
    if home.owner.behind_sudo:
        os.setgroups([])
        os.setgid(home.owner.gid)
        os.setuid(home.owner.uid)
    become(home, "sandtrail_collector", *options)


def _become_the_system() -> Path:
    if os.geteuid():
        raise SandtrailError("--system records for every user, so it needs root; use sudo")
    os.environ.pop("SUDO_UID", None)
    os.environ["SANDTRAIL_HOME"] = os.environ.get("SANDTRAIL_HOME") or str(SYSTEM_HOME)
    return Path(os.environ.pop("SANDTRAIL_SYSTEM", "") or SYSTEM_RUN).absolute()


def _check_only_root_can_change(home: Home) -> None:
    if home.config.exists():
        status = home.config.stat()
        if status.st_uid or status.st_mode & 0o022:
            raise SandtrailError(
                f"only root may be able to change {home.config}; chown and chmod it"
            )
        system_policy(home)


@takes()
def down(_: argparse.Namespace) -> int:
    with daemon_control.by_order(home := Home.open(), "down"):
        lock, stopped_one = _take_over(home, also_from_foreground=True)
    os.close(lock)
    output.say("the daemon has stopped" if stopped_one else "no daemon was running")
    return 0


def _take_over(home: Home, *, also_from_foreground: bool) -> tuple[int, bool]:
    """The daemon's lock, and whether a daemon had to be stopped for it."""
    deadline, stopped_one = time.monotonic() + _STOP_SECONDS, False
    while (lock := daemon_control.take_lock(home)) is None:
        if daemon := running_daemon(home):
            if not (daemon.on_demand or also_from_foreground):
                raise SandtrailError(
                    f"`sandtrail serve` already runs here as pid {daemon.pid}; "
                    "`sandtrail down` stops it"
                )
            ask_running_daemon(home, "POST", "daemon/stop")
        if time.monotonic() > deadline:
            raise SandtrailError(f"the daemon does not stop; see {home.daemon_log}")
        stopped_one = True
        time.sleep(0.05)
    return lock, stopped_one
