"""Commands about what a run wrote and needed: diff, restore, compare and policy."""

import argparse
import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

from sandtrail.account.habits import Habits, learned_policy
from sandtrail.account.model import Account
from sandtrail.account.render import labelled
from sandtrail.changes import restoring
from sandtrail.changes.contents import Contents
from sandtrail.changes.model import Change, NetChange
from sandtrail.changes.selection import changes_of, chosen_calls, has_own_changes
from sandtrail.cli import output
from sandtrail.cli.reading import new_client
from sandtrail.errors import SandtrailError, describe
from sandtrail.events import WORKSPACE
from sandtrail.home import Home
from sandtrail.records import SandboxRecord
from sandtrail.sdk.console import Console
from sandtrail.settings.options import is_within
from sandtrail.text import count, decode, printable


def diff(arguments: argparse.Namespace) -> int:
    patch = new_client().diff(arguments.ref, call=arguments.call)
    if arguments.json:
        output.print_json({"patch": patch.decode(errors="backslashreplace")})
    elif not patch:
        output.say("nothing changed in the workspace")
    elif sys.stdout.isatty():
        output.print_lines(printable(line.expandtabs()) for line in decode(patch).split("\n")[:-1])
    else:
        sys.stdout.buffer.write(patch)
    return 0


class _Saved(NamedTuple):
    changes_of: Callable[[SandboxRecord], list[NetChange]]
    content_of: Callable[[str], bytes | None]


@contextlib.contextmanager
def _saved(home: Home, account: Account, arguments: argparse.Namespace) -> Iterator[_Saved]:
    calls = chosen_calls(account.calls, account.trace_id, arguments.call)
    if home.system and account.sandboxes:
        path = _in_the_workspace(arguments.path, account.sandboxes[0].workspace)
        found = Console().originals(arguments.ref, arguments.call, path)
        yield _Saved(lambda sandbox: found.changes[sandbox.id], found.contents.get)
    else:
        with contextlib.closing(Contents(home)) as contents:
            yield _Saved(lambda sandbox: changes_of(home, sandbox, calls), contents.get)


def restore(arguments: argparse.Namespace) -> int:
    home, account = Home.open(), new_client().account(arguments.ref)
    with _saved(home, account, arguments) as contents:
        plan, skipped = _plan(home, account, contents, arguments)
        if not plan:
            output.say("nothing to restore")
        elif not (arguments.yes or _is_confirmed(len(plan))):
            output.say("that was a preview, and nothing was written; add --yes to restore")
        else:
            failed = sum(not _put_back(*step, contents) for step in plan)
            output.say(f"restored {count(len(plan) - failed, 'file')}")
            skipped += failed
    return 1 if skipped else 0


def _plan(
    home: Home, account: Account, contents: _Saved, arguments: argparse.Namespace
) -> tuple[list[tuple[str, Change]], int]:
    plan: dict[tuple[str, str], tuple[str, Change]] = {}
    skipped, is_known = 0, not arguments.path
    for sandbox in filter(
        has_own_changes, account.sandboxes
    ):  # the earliest version of a file wins
        if home.key_of_imported(sandbox.id).exists():
            raise SandtrailError(f"{sandbox.name} ran elsewhere; restore it where it ran")
        wanted = _in_the_workspace(arguments.path, sandbox.workspace)
        for net in contents.changes_of(sandbox):
            change, before = net.change, net.change.before
            key = (sandbox.workspace, change.path)
            if not before or key in plan or not is_within(f"/{change.path}", wanted):
                continue
            is_known = True
            if restoring.is_back(sandbox.workspace, change):
                continue
            if why := _why_not(sandbox.workspace, net, contents, force=arguments.force):
                print(printable(f"skip     {change.path} ({why})"))
                skipped += 1
            else:
                print(
                    printable(
                        f"restore  {change.path} ({'changed' if change.after else 'deleted'})"
                    )
                )
                plan[key] = sandbox.workspace, change
    if not is_known:
        raise SandtrailError(f"it changed or deleted no file at {arguments.path}; see its `diff`")
    return list(plan.values()), skipped


def _why_not(workspace: str, net: NetChange, contents: _Saved, *, force: bool) -> str | None:
    before = net.change.before
    assert before
    if before.withheld or contents.content_of(before.digest or "") is None:
        return before.withheld or "its content was not kept"
    if obstacle := restoring.obstacle_to(workspace, net.change):
        return obstacle
    doubt = None if force else restoring.doubt_about(workspace, net)
    return doubt and f"{doubt}; --force overwrites it"


def _in_the_workspace(path: str | None, workspace: str) -> str:
    if path and is_within(os.getcwd(), workspace):
        path = os.path.abspath(path)
    for prefix in (workspace, WORKSPACE):
        if path and is_within(path, prefix):
            path = path[len(prefix) :]
            break
    return os.path.normpath("/" + (path or "").lstrip("/"))


def _is_confirmed(files: int) -> bool:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        return False
    print(f"Restore {count(files, 'file')}? [y/N] ", end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _put_back(workspace: str, change: Change, contents: _Saved) -> bool:
    assert change.before and change.before.digest
    try:
        if (content := contents.content_of(change.before.digest)) is None:
            raise OSError("its content is gone")
        restoring.put_back(workspace, change, content)
    except OSError as error:
        output.say(f"cannot restore {change.path} ({describe(error)}); move what is in its way")
        return False
    return True


def compare(arguments: argparse.Namespace) -> int:
    client, refs = new_client(), (arguments.earlier, arguments.later)
    earlier, later = (Habits.of(client.events(ref)) for ref in refs)
    new = later.new_since(earlier)
    for ref in refs:
        if not client.account(ref).complete:
            output.say(f"the record of {ref} is incomplete, so this may be too")
    if arguments.json:
        output.print_json(new)
    elif any(new.values()):
        for label, items in new.items():
            output.print_lines(labelled(label, [printable(item) for item in items]))
    else:
        output.say(f"{arguments.later} has no program, host or write location that is new")
    return 0


def policy(arguments: argparse.Namespace) -> int:
    client = new_client()
    account = client.account(arguments.ref)
    if (
        sum(not s.parent for s in account.sandboxes[1:])
        or not account.sandboxes
        or not account.sandboxes[0].workspace
    ):
        raise SandtrailError("a policy is learned from one launched sandbox; give its name")
    if not account.complete:
        output.say("the record is incomplete, so the run may need more than this policy gives")
    sys.stdout.write(learned_policy(Habits.of(client.events(arguments.ref)), account.sandboxes))
    return 0
