"""Commands that start sandboxes and run things in them."""

import argparse
import contextlib
import importlib
import os
import sys

from sandtrail.cli import output, stdio
from sandtrail.cli.arguments import COMMAND, NAME, argument, choice, group, repeated, switch, takes
from sandtrail.cli.sandbox_flags import SANDBOX_FLAGS, options_in, variables_in
from sandtrail.home import daemon_control
from sandtrail.home.config import load_config
from sandtrail.home.layout import Home
from sandtrail.model.errors import NotFoundError, SandtrailError, UnreachableError
from sandtrail.model.findings import SEVERITIES, is_at_least
from sandtrail.model.records import SandboxRecord, lent_in_words
from sandtrail.model.text import count, printable
from sandtrail.model.tracecontext import FORM, TraceContext
from sandtrail.options.checks import (
    DEFAULT_IDLE_SECONDS,
    checked_command,
    checked_env,
    checked_seconds,
)
from sandtrail.options.sandbox import SandboxOptions
from sandtrail.protocol import control
from sandtrail.protocol.client import Link, ask, start_sandbox
from sandtrail.protocol.control import CallResult

EXIT_FINDING = 122
_CALL_FLAGS = group(
    "command",
    argument("--timeout SECONDS", "then kill it; exit 124", type=float),
    argument("--traceparent", "its trace (default: $TRACEPARENT, or a new one)"),
    choice("--fail-on", SEVERITIES, f"exit {EXIT_FINDING} on such a finding"),
    switch("--no-tty", "use pipes even on a terminal"),
    switch("-q --quiet", "no summary unless it has gaps"),
)


@takes(
    *SANDBOX_FLAGS,
    _CALL_FLAGS,
    argument("command", argparse.SUPPRESS, nargs=argparse.REMAINDER),
    usage="sandtrail run [OPTIONS] (-- CMD... | --agent NAME [-- ARGUMENTS...])",
)
def run(arguments: argparse.Namespace) -> int:
    home, options = Home.open(), options_in(arguments)
    if arguments.command[:1] == ["--"]:
        del arguments.command[0]
    if options.agent:
        from sandtrail.options.agents.setup import command_for

        arguments.command = command_for(options.agent, arguments.command)
    request = _exec_request(arguments)
    if arguments.fail_on and not options.recorded:
        raise SandtrailError("--fail-on needs findings, so it cannot go with --record none")
    _say_what_is_shared(options)
    start = control.Start(options, is_for_one_call=True)
    sandbox, owner = start_sandbox(home, start, meanwhile=_import_for_the_report)
    if load_config(home.config).sends_records:
        wake_daemon(home)
    if not arguments.quiet:
        _say_what_is_lent(sandbox)
    _say_notes(sandbox.notes)
    with owner:
        result = _execute(home, sandbox.name, request)
        with contextlib.suppress(SandtrailError):  # it has ended by itself
            result.sandbox = ask(home, sandbox.id, control.Stop())
    _say_notes([note for note in result.sandbox.notes if note not in sandbox.notes])
    return _report(home, result, arguments)


@takes(
    *SANDBOX_FLAGS,
    argument(
        "--idle-timeout SECONDS",
        "stop it after so long without a command (default: an hour; 0: never)",
        type=float,
        default=DEFAULT_IDLE_SECONDS,
    ),
)
def create(arguments: argparse.Namespace) -> int:
    home, options = Home.open(), options_in(arguments)
    idle_timeout = checked_seconds(arguments.idle_timeout or None, "--idle-timeout")
    _say_what_is_shared(options)
    sandbox, link = start_sandbox(home, control.Start(options, True, idle_timeout))
    with link:
        print(sandbox.name)
    _say_what_is_lent(sandbox)
    _say_notes(sandbox.notes)
    wake_daemon(home)
    return 0


@takes(
    NAME,
    _CALL_FLAGS,
    repeated("--env NAME[=VALUE]", "set a variable, or pass this one on"),
    argument("--cwd DIR", "default: the workspace", default=""),
    COMMAND,
    usage="sandtrail exec [OPTIONS] NAME -- CMD...",
)
def exec(arguments: argparse.Namespace) -> int:
    home, request = Home.open(), _exec_request(arguments)
    request.env |= checked_env(variables_in(arguments.env))
    request.cwd = os.fsencode(arguments.cwd)
    if load_config(home.config).sends_records:
        wake_daemon(home)
    result = _execute(home, arguments.name, request)
    _say_notes(result.notes)
    return _report(home, result, arguments)


@takes(NAME)
def pause(arguments: argparse.Namespace) -> int:
    return _order(arguments.name, control.Pause(is_by_hand=True))


@takes(NAME)
def resume(arguments: argparse.Namespace) -> int:
    return _order(arguments.name, control.Resume(is_by_hand=True))


@takes(NAME)
def stop(arguments: argparse.Namespace) -> int:
    return _order(arguments.name, control.Stop(is_by_hand=True))


@takes(NAME)
def sync(arguments: argparse.Namespace) -> int:
    notes = ask(Home.open(), arguments.name, control.Sync()).notes
    _say_notes(notes or ["the workspace has the sandbox's changes"])
    return 2 if notes else 0


def _say_what_is_shared(options: SandboxOptions) -> None:
    if options.agent:
        output.say(options.agent.shares[0])
        output.say_lines(map(printable, options.agent.shares[1:]))


def _say_what_is_lent(sandbox: SandboxRecord) -> None:
    if sandbox.lent:
        output.say(f"lent {lent_in_words(sandbox)}; --no-lend lends nothing")


def _say_notes(notes: list[str]) -> None:
    for note in notes:
        output.say(note)


def _order(name: str, request: control.Request) -> int:
    try:
        sandbox = ask(home := Home.open(), name, request)
    except NotFoundError:
        if not (home.system or home.fleet.exists() or load_config(home.config).url):
            raise
        from sandtrail.sdk.client import Client  # it runs on another host, or is another's

        sandbox = Client().order(name, type(request).__name__.lower())
    _say_notes(sandbox.notes if isinstance(request, control.Stop) else [])
    output.say(f"{sandbox.name} is {sandbox.state}, with {count(sandbox.events, 'event')} recorded")
    return 0


def wake_daemon(home: Home) -> None:
    """Start the daemon, after the command so as not to slow it. The record does not need it."""
    with contextlib.suppress(OSError, SandtrailError):
        if not daemon_control.start_unless_running(home):
            output.warn_of_conflict(home)


def _execute(home: Home, name: str, request: control.Exec) -> CallResult:
    with Link.to(home, name, request) as link:
        return stdio.relay(link, on_terminal=request.terminal is not None)


def _import_for_the_report() -> None:
    importlib.import_module("sandtrail.summary.render_account")
    importlib.import_module("sandtrail.sdk.call_account")


def _report(home: Home, result: CallResult, arguments: argparse.Namespace) -> int:
    from sandtrail.sdk.call_account import account_of_call
    from sandtrail.summary.render_account import render_ending

    wake_daemon(home)
    status, threshold = result.call.exit_code or 0, arguments.fail_on
    if arguments.quiet and result.sandbox.complete and not (threshold or result.sandbox.children):
        return status
    try:
        account = account_of_call(home, result)
    except UnreachableError as error:  # in system mode, the summary comes from the daemon
        if threshold:
            raise
        output.say(f"there is no summary, because {error}")
        return status
    if not arguments.quiet or account.effects.gaps:
        output.say_lines(render_ending(account, output.width_of(sys.stderr)))
    if not threshold:
        return status
    failing = [f.message for f in account.findings if is_at_least(f.severity, threshold)]
    if not (failing or account.complete):
        failing.append("the record is incomplete, and could hide a finding")
    for message in failing[:10]:
        output.say(f"--fail-on {threshold}: {message}")
    return EXIT_FINDING if failing and not status else status


def _exec_request(arguments: argparse.Namespace) -> control.Exec:
    terminal = None if arguments.no_tty else stdio.terminal_size()
    term = {b"TERM": os.environb.get(b"TERM", b"xterm")}
    return control.Exec(
        argv=checked_command(arguments.command),
        timeout=checked_seconds(arguments.timeout, "--timeout"),
        traceparent=_traceparent(arguments.traceparent),
        terminal=terminal,
        redirected=_redirected(),
        env={} if terminal is None else term,
    )


def _redirected() -> dict[str, bytes]:
    """The files that the command reads or writes through us, which no event will name."""
    found = {}
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        if os.path.isfile(link := b"/proc/self/fd/%d" % fd):
            found[name] = os.readlink(link)
    return found


def _traceparent(given: str | None) -> str | None:
    if given is not None and not TraceContext.parse(given):
        raise SandtrailError(f"--traceparent {given!r} is not of the form {FORM}")
    inherited = os.environ.get("TRACEPARENT")
    if given is None and inherited and not TraceContext.parse(inherited):
        output.say(f"ignoring $TRACEPARENT, which is not of the form {FORM}")
        return None
    return given or inherited or None
