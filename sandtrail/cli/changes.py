"""Commands about what a run wrote and needed: diff, compare and policy."""

import argparse
import sys

from sandtrail.changes.stat import stats_of
from sandtrail.cli import output
from sandtrail.cli.arguments import CALL, JSON, REF, argument, takes
from sandtrail.cli.reading import new_client
from sandtrail.model.errors import SandtrailError
from sandtrail.model.text import decode, printable
from sandtrail.options.needs import Needs, learned_policy
from sandtrail.summary.render import labelled


@takes(REF, JSON, CALL, argument("--stat", action="store_true", help="one line for each file"))
def diff(arguments: argparse.Namespace) -> int:
    patch = new_client().diff(arguments.ref, call=arguments.call)
    if arguments.stat and (patch or arguments.json):
        _print_stats(patch, as_json=arguments.json)
    elif arguments.json:
        output.print_json({"patch": patch.decode(errors="backslashreplace")})
    elif not patch:
        output.say("nothing changed")
    elif sys.stdout.isatty():
        output.print_lines(printable(line.expandtabs()) for line in decode(patch).split("\n")[:-1])
    else:
        sys.stdout.buffer.write(patch)
    return 0


def _print_stats(patch: bytes, *, as_json: bool) -> None:
    for stat in stats_of(patch):
        numbers = f"+{stat.added:,} -{stat.removed:,}" * bool(stat.added or stat.removed)
        if as_json:
            output.print_json(stat)
        else:
            words = ": ".join(filter(None, [stat.path, stat.remark]))
            print(f"{'binary' if stat.is_binary else numbers:>12}  {printable(words)}")


@takes(argument("earlier A"), argument("later B"), JSON)
def compare(arguments: argparse.Namespace) -> int:
    client, refs = new_client(), (arguments.earlier, arguments.later)
    earlier, later = (Needs.of(client.events(ref)) for ref in refs)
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


@takes(argument("action", choices=["learn"]), REF)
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
    sys.stdout.write(learned_policy(Needs.of(client.events(arguments.ref)), account.sandboxes))
    return 0
