"""Commands that list and answer the acts that a policy holds for a person."""

import argparse
import sys
import time
from typing import TYPE_CHECKING, Final

from sandtrail.cli import output
from sandtrail.cli.arguments import JSON, OPTIONAL_REF, argument, switch, takes
from sandtrail.home.config import load_config
from sandtrail.home.layout import Home
from sandtrail.model.api import ApprovalList
from sandtrail.model.approvals import Approval
from sandtrail.model.errors import SandtrailError
from sandtrail.model.text import count, printable, shorten, time_left
from sandtrail.protocol import control
from sandtrail.protocol.approvals import LIST_SECONDS, decide, typed_id, waiting_in

if TYPE_CHECKING:
    from sandtrail.sdk.client import Client

_ID: Final = argument("id ID", "as `sandtrail approvals` lists it")
_ALWAYS: Final = switch("--always", "and the like, for the rest of this sandbox")
_HINT_SECONDS: Final = 0.15
_COMMAND_CHARS: Final = 400


@takes(OPTIONAL_REF, JSON)
def approvals(arguments: argparse.Namespace) -> int:
    if arguments.ref is None:
        found = _all_that_wait(Home.open(), LIST_SECONDS)
    else:
        found = _client().approval_list(arguments.ref)
    if arguments.json:
        for approval in found.approvals:
            output.print_json(approval.to_dict())
    elif found.approvals:
        output.print_lines(_table(found.approvals))
        sys.stdout.flush()
        output.say("answer with `sandtrail approve ID` or `sandtrail deny ID`")
    elif not found.silent:
        output.say("nothing waits for approval")
    for sandbox_id in found.silent:
        output.say(f"the sandbox {sandbox_id} does not respond, so its acts are not listed")
    return 0


@takes(_ID, _ALWAYS)
def approve(arguments: argparse.Namespace) -> int:
    return _answer(arguments, is_approved=True)


@takes(_ID, _ALWAYS)
def deny(arguments: argparse.Namespace) -> int:
    return _answer(arguments, is_approved=False)


def say_who_waits() -> None:
    """For `ls`, whose table shows such a sandbox as running."""
    try:
        held = _all_that_wait(Home.open(), _HINT_SECONDS).approvals
    except SandtrailError:  # such as from an older daemon; it is only a hint
        return
    if held:
        sys.stdout.flush()
        names = shorten(", ".join(dict.fromkeys(approval.sandbox for approval in held)), 200)
        output.say(f"{count(len(held), 'act')} waiting in {names}; see `sandtrail approvals`")


def _answer(arguments: argparse.Namespace, *, is_approved: bool) -> int:
    home, wanted = Home.open(), typed_id(arguments.id)
    own = [] if _is_remote(home) else waiting_in(home).approvals
    if approval := next((approval for approval in own if approval.id == wanted), None):
        # Whoever can reach the switch is who the home's own socket takes for its administrator.
        decision = control.Decide(
            approval=approval.id, is_approved=is_approved, is_lasting=arguments.always,
            user=home.owner.name, role="administrator",
        )  # fmt: skip
        decide(home, approval.sandbox_id, decision)
    else:  # the daemon knows of other hosts, and what became of one that waits no more
        answer = _client().approve if is_approved else _client().deny
        approval = answer(wanted, always=arguments.always)
    done = "approved" if is_approved else "denied"
    output.say(f"{done}: {approval.message} (sandbox {approval.sandbox})")
    if arguments.always:
        output.say(f"also {done} for the rest of that sandbox: {approval.covers}")
    return 0


def _all_that_wait(home: Home, seconds: float) -> ApprovalList:
    """Straight from the recorders where that is all, so that no daemon has to start."""
    if _is_remote(home) or home.fleet.exists():
        return _client().approval_list()
    return waiting_in(home, seconds)


def _is_remote(home: Home) -> bool:
    return bool(home.system or load_config(home.config).url)


def _client() -> "Client":
    from sandtrail.sdk.client import Client  # most answers need none, and someone is waiting

    return Client()


def _table(waiting: list[Approval]) -> list[str]:
    """What a person is to judge is never cut to fit the screen."""
    now, has_hosts = time.time_ns(), len({(a.host, a.user) for a in waiting}) > 1
    rows = [["ID", "SANDBOX", "SEVERITY", "RULE", "LEFT"]]
    for a in waiting:
        sandbox = a.sandbox + f" ({a.user}@{a.host})" * has_hosts
        left = time_left(a.expires_ns - now)
        rows.append([a.id, printable(sandbox), a.severity, printable(a.rule), left])
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    heading, *starts = ("".join(map(str.ljust, row, widths)) for row in rows)
    lines, indent = [f"{heading}WHAT"], " " * widths[0]
    for start, approval in zip(starts, waiting, strict=True):
        lines.append(start + printable(approval.message))
        if approval.command:
            lines.append(f"{indent}command: {printable(shorten(approval.command, _COMMAND_CHARS))}")
        lines.append(f"{indent}--always covers: {printable(approval.covers)}")
    return lines
