"""`sandtrail token`."""

import argparse

from sandtrail.cli import output
from sandtrail.cli.arguments import JSON, argument, choice, takes
from sandtrail.model.api import ROLES, TokenRecord
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import plain_time
from sandtrail.model.times import expiry
from sandtrail.sdk.client import Client


def _add_actions(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    create = actions.add_parser("create", help="print a new token")
    choice("--role", ROLES, default="viewer")(create)
    argument("--expires WHEN", "such as 12h, 30d or 2027-01-31 (UTC); default: never")(create)
    for action in (create, actions.add_parser("revoke", help="refuse a token from now on")):
        argument("name NAME", "whose it is")(action)
    JSON(actions.add_parser("ls", help="names, roles and expiries"))


@takes(_add_actions)
def token(arguments: argparse.Namespace) -> int:
    client = Client()
    if arguments.action == "create":
        expires_ns = None if arguments.expires is None else expiry(arguments.expires, "--expires")
        created = client.create_token(arguments.name, arguments.role, expires_ns=expires_ns)
        if expires_ns and not created.expires_ns:
            client.revoke_token(created.name)
            raise SandtrailError("this daemon is too old for tokens that expire; upgrade it")
        print(created.secret)
        output.say(f"that is the {created.role} token of {created.name}; it is not shown again")
    elif arguments.action == "revoke":
        client.revoke_token(arguments.name)
        output.say(f"the token of {arguments.name} is revoked")
    else:
        output.print_list(
            client.tokens(),
            ["NAME", "ROLE", "CREATED (UTC)", "EXPIRES (UTC)"],
            lambda record: [record.name, record.role, plain_time(record.created_ns), _end(record)],
            "there are no tokens; `sandtrail token create NAME` makes one",
            as_json=arguments.json,
        )
    return 0


def _end(record: TokenRecord) -> str:
    if record.expires_ns is None:
        return "never"
    return plain_time(record.expires_ns) + " (expired)" * record.has_expired
