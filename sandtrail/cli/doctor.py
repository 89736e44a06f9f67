"""What works on this machine, and the cure for what does not. Each answer comes from trying."""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from typing import Final

from sandtrail.cli import output
from sandtrail.cli.arguments import JSON, takes
from sandtrail.home.config import Config, load_config
from sandtrail.home.daemon_control import settings_conflict
from sandtrail.home.layout import Home, Owner
from sandtrail.home.spawning import child_environment, own_runsc_folders, python_module
from sandtrail.model.backends import BACKENDS, DEFAULT_BACKEND
from sandtrail.model.errors import SandtrailError
from sandtrail.model.text import count
from sandtrail.options.sandbox import checked_options
from sandtrail.protocol import control
from sandtrail.protocol.client import Link, ask, start_sandbox
from sandtrail.sdk.call_account import account_of_call
from sandtrail.sdk.client import Client
from sandtrail.sdk.transport import running_daemon

_LOW_DISK_BYTES: Final = 2**30
Finding = tuple[str, str, str]  # subject; ok, limited or broken; detail


@takes(JSON)
def doctor(arguments: argparse.Namespace) -> int:
    findings = list(_examine())
    if arguments.json:
        for subject, status, detail in findings:
            output.print_json({"check": subject, "status": status, "detail": detail})
    else:
        output.print_table([(status, subject, detail) for subject, status, detail in findings])
    return 2 if any(status == "broken" for _, status, _ in findings) else 0


def _examine() -> Iterator[Finding]:
    try:
        home = Home.open()
        config = load_config(home.config)
    except SandtrailError as error:
        yield "home", "broken", str(error)
        return
    free = shutil.disk_usage(home.path).free
    detail = f"{home.path}, {free / 2**30:.1f} GiB free"
    if free < _LOW_DISK_BYTES:
        yield "home", "limited", f"{detail}; a full disk stops sandboxes, so free some space"
    else:
        yield "home", "ok", detail
    yield from examine_sandboxes(home, config)
    if skopeo := shutil.which("skopeo"):
        yield "images", "ok", f"{skopeo} pulls them"
    else:
        yield "images", "limited", "only files and a local engine's; `apt install skopeo` to pull"
    if home.system:
        yield _attempt("system mode", lambda: _ask_the_system(home))
        return
    yield _attempt("database", _ask_the_database)
    try:
        daemon = running_daemon(home)
    except SandtrailError as error:
        yield "daemon", "broken", str(error)
        return
    if problem := settings_conflict(home, config) or (daemon and daemon.export_problem):
        yield "export", "broken", problem
    elif daemon and daemon.export_lag_seconds is not None:
        yield "export", "ok", "on, and no batch has failed"
    for subject, warning in daemon.warnings.items() if daemon else ():
        yield subject, "broken", warning


def examine_sandboxes(home: Home, config: Config) -> Iterator[Finding]:
    host = subprocess.run(
        python_module("sandtrail_runner.checkup"),
        env=child_environment(home),
        cwd="/",
        stdout=subprocess.PIPE,
    )
    yield from map(json.loads, host.stdout.splitlines())
    for backend in BACKENDS:
        _, status, detail = try_backend(backend, config, home)
        is_optional = status == "broken" and backend != DEFAULT_BACKEND
        yield backend, "limited" if is_optional else status, detail


def try_backend(backend: str, config: Config, home: Home) -> Finding:
    return _attempt(backend, lambda: _record_a_command(backend, config, home))


def _attempt(subject: str, check: Callable[[], str]) -> Finding:
    try:
        return subject, "ok", check()
    except SandtrailError as error:
        return subject, "broken", str(error).removesuffix("; try `sandtrail doctor`")


def _record_a_command(backend: str, config: Config, real_home: Home) -> str:
    """Record a test command in a scratch home, so that it leaves no record."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as workspace:
        owner = Owner.current()
        os.chown(scratch, owner.uid, owner.gid)
        home = Home.open(scratch)
        own_runsc_folders(home)[1].symlink_to(own_runsc_folders(real_home)[1])
        guest = config.guest or str(real_home.cache / "guest")
        places = {"runsc": config.runsc, "firecracker": config.firecracker, "guest": guest}
        home.config.write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in places.items() if v))
        options = checked_options(workspace=workspace, backend=backend)
        sandbox, link = start_sandbox(home, control.Start(options))
        with link:
            request = control.Exec(argv=[b"sh", b"-c", b": > made; mv made moved"])
            with Link.to(home, sandbox.name, request) as call:
                account = account_of_call(home, call.reply(control.CallResult))
            ask(home, sandbox.name, control.Stop())
    if not account.complete or account.effects.created != ["/workspace/moved"]:
        raise SandtrailError("a test command was not recorded correctly; use a tested runtime")
    return f"{sandbox.runtime} recorded a test command"


def _ask_the_system(home: Home) -> str:
    Client().sandboxes(1)
    return (
        f"the daemon at {home.system} records for you; the lines above are for a home of your own"
    )


def _ask_the_database() -> str:
    (row,) = Client().sql("SELECT version() AS version, count() AS events FROM events")
    return f"ClickHouse {row['version']}, {count(row['events'], 'event')}"
