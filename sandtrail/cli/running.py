"""Commands that start sandboxes and run things in them."""

import argparse
import contextlib
import os
import sys

import msgspec

from sandtrail import control, daemon_control
from sandtrail.cli import output, stdio
from sandtrail.control import CallResult
from sandtrail.errors import SandtrailError
from sandtrail.home import Home
from sandtrail.options import SandboxOptions, checked_command, checked_options, checked_seconds
from sandtrail.recorder_link import Link, start_sandbox
from sandtrail.records import SandboxRecord
from sandtrail.tracecontext import TraceContext


def run(arguments: argparse.Namespace) -> int:
    home, options, request = Home.open(), _sandbox_options(arguments), _exec_request(arguments)
    sandbox, owner = start_sandbox(home, options)
    with owner:
        result = _execute(home, sandbox.name, request)
        with (
            contextlib.suppress(SandtrailError),
            Link.to(home, sandbox.name, control.Stop()) as link,
        ):
            result = msgspec.structs.replace(result, sandbox=link.reply(SandboxRecord))
    # Last, so that it takes no time from the command. The record does not depend on it.
    with contextlib.suppress(OSError):
        daemon_control.start_unless_running(home)
    return _report(home, result, arguments)


def _execute(home: Home, name: str, request: control.Exec) -> CallResult:
    with Link.to(home, name, request) as link:
        return stdio.relay(link, on_terminal=request.terminal is not None)


def _report(home: Home, result: CallResult, arguments: argparse.Namespace) -> int:
    from sandtrail.account.render import render_summary
    from sandtrail.call_account import account_of_call

    if not arguments.quiet or not result.sandbox.complete:
        account = account_of_call(home, result)
        if not arguments.quiet or account.effects.gaps:
            output.say_lines(render_summary(account, output.width_of(sys.stderr)))
    return result.call.exit_code or 0


def _sandbox_options(arguments: argparse.Namespace) -> SandboxOptions:
    if missing := [pair for pair in arguments.label if "=" not in pair]:
        raise SandtrailError(f"--label takes KEY=VALUE, not {missing[0]!r}")
    return checked_options(
        workspace=arguments.workspace,
        backend=arguments.backend,
        name=arguments.name,
        labels=dict(pair.split("=", 1) for pair in arguments.label),
        mounts=arguments.mount,
        image=arguments.image,
        env=_variables(arguments.env),
        memory=arguments.memory,
        cpus=arguments.cpus,
        pids=arguments.pids,
        record=arguments.record,
        redact=arguments.redact,
        allow_broad_mount=arguments.allow_broad_mount,
    )


def _variables(pairs: list[str]) -> dict[str, str]:
    variables = {}
    for name, has_value, value in (pair.partition("=") for pair in pairs):
        if not has_value and name not in os.environ:
            raise SandtrailError(f"--env {name}: it is not set here; give NAME=VALUE")
        variables[name] = value if has_value else os.environ[name]
    return variables


def _exec_request(arguments: argparse.Namespace) -> control.Exec:
    terminal = None if arguments.no_tty else stdio.terminal_size()
    term = {b"TERM": os.environb.get(b"TERM", b"xterm")}
    return control.Exec(
        argv=checked_command(arguments.command),
        timeout=checked_seconds(arguments.timeout, "--timeout"),
        traceparent=_traceparent(arguments.traceparent),
        terminal=terminal,
        env={} if terminal is None else term,
    )


def _traceparent(given: str | None) -> str | None:
    form = "00-<32 hex digits>-<16 hex digits>-01, in lower case"
    if given is not None and not TraceContext.parse(given):
        raise SandtrailError(f"--traceparent {given!r} is not of the form {form}")
    inherited = os.environ.get("TRACEPARENT")
    if given is None and inherited and not TraceContext.parse(inherited):
        output.say(f"ignoring $TRACEPARENT, which is not of the form {form}")
        return None
    return given or inherited or None
