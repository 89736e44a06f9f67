"""Commands that triage findings, one or many, and that keep the exceptions."""

import argparse
import sys
from typing import Final

from msgspec.structs import asdict

from sandtrail.cli import output
from sandtrail.cli.arguments import JSON, argument, choice, group, switch, takes
from sandtrail.cli.reading import new_client
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import plain_time
from sandtrail.model.findings import SEVERITIES
from sandtrail.model.text import count
from sandtrail.model.times import expiry
from sandtrail.model.triage import SCOPES, ExceptionRecord, Status

_ORIGIN: Final = (
    argument("--rule ID"),
    argument("--repository NAME", "as `findings --group repository` prints it"),
    argument("--host NAME", "the machine that it ran on"),
)
FILTERS: Final = group(
    "only those with",
    choice("--severity", SEVERITIES, "from this one on"),
    *_ORIGIN,
    argument("--exception ID", "that this one covers"),
)
_WHICH: Final = (
    argument("ids ID", "or else choose them by the options", nargs="*"),
    argument("--ref REF", "only those of this sandbox or trace"),
    FILTERS,
    switch("--dry-run", "only count them"),
)


def filters_in(arguments: argparse.Namespace) -> dict[str, str]:
    names = ("ref", "severity", "rule", "repository", "host", "exception")
    given = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    if empty := [name for name, value in given.items() if not value]:  # it would mean all
        raise SandtrailError(f"the {empty[0]} is empty; name one, or leave it out")
    return given


@takes(*_WHICH, argument("--reason"))
def acknowledge(arguments: argparse.Namespace) -> int:
    return _triage(arguments, "acknowledged", among="open")


@takes(*_WHICH, argument("--reason", required=True))
def suppress(arguments: argparse.Namespace) -> int:
    return _triage(arguments, "suppressed", among="shown")


@takes(*_WHICH, argument("--reason"))
def reopen(arguments: argparse.Namespace) -> int:
    return _triage(arguments, "open", among="closed")


def _triage(arguments: argparse.Namespace, status: Status, among: str) -> int:
    client, wanted = new_client(), filters_in(arguments)
    if bool(arguments.ids) == bool(wanted):
        raise SandtrailError("give findings' ids, or else choose them with options such as --rule")
    among = "all" if arguments.exception else among  # what it covers is suppressed already
    ids = arguments.ids or client.finding_ids(status=among, **wanted)
    done = "reopened" if status == "open" else status
    if arguments.dry_run:
        output.say(f"{count(len(ids), 'finding')} would be {done}")
    elif len(ids) == 1:
        output.say(f"{done}: {client.triage(ids[0], status, arguments.reason).message}")
    else:
        output.say(f"{done} {count(client.triage_many(ids, status, arguments.reason), 'finding')}")
    return 0


def _add_actions(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    add = actions.add_parser("add", help="suppress later findings in a scope, and print its id")
    path = argument("--path PATH", "a file or folder in the sandbox, or relative to /workspace")
    group("its scope: one or more, which must all hold", *_ORIGIN, path)(add)
    argument("--reason", required=True)(add)
    argument("--expires WHEN", "such as 12h, 30d or 2027-01-31 (UTC)", required=True)(add)
    argument("--owner NAME", "who answers for it; default: you")(add)
    argument("id ID")(actions.add_parser("revoke", help="end one now"))
    JSON(actions.add_parser("ls", help="list them, with how often each matched"))


@takes(_add_actions)
def exception(arguments: argparse.Namespace) -> int:
    client = new_client()
    if arguments.action == "add":
        added = client.add_exception(
            reason=arguments.reason,
            expires_ns=expiry(arguments.expires, "--expires"),
            owner=arguments.owner,
            **{name: getattr(arguments, name) for name in SCOPES},
        )
        print(added.id, flush=True)
        until = plain_time(added.expires_ns)
        output.say(f"from now until {until} UTC, findings with {added.scope} are suppressed")
        output.say("they are still recorded, and --fail-on and policies still act on them")
    elif arguments.action == "revoke":
        revoked = client.revoke_exception(arguments.id)
        output.say(f"revoked; it has covered {count(revoked.matches, 'finding')}")
        if revoked.matches:
            output.say(f"`sandtrail reopen --exception {revoked.id}` opens those again")
    elif arguments.json:
        for record in client.exceptions():
            output.print_json(asdict(record) | {"state": record.state})
    else:
        heading = ["ID", "STATE", "ENDS (UTC)", "MATCHES", "OWNER", "SCOPE", "REASON"]
        if_empty = "there are no exceptions; `sandtrail exception add --help` says how to make one"
        width = output.width_of(sys.stdout)
        output.print_list(client.exceptions(), heading, _row, if_empty, as_json=False, width=width)
    return 0


def _row(record: ExceptionRecord) -> list[str]:
    end, matches = plain_time(record.revoked_ns or record.expires_ns), f"{record.matches:,}"
    return [record.id, record.state, end, matches, record.owner, record.scope, record.reason]
