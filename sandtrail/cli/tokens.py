"""`sandtrail token`."""

import argparse

from sandtrail.cli import output
from sandtrail.cli.arguments import JSON, argument, choice, takes
from sandtrail.model.api import ROLES
from sandtrail.model.events import plain_time
from sandtrail.sdk.client import Client


def _add_actions(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    create = actions.add_parser("create", help="print a new token")
    choice("--role", ROLES, default="viewer")(create)
    for action in (create, actions.add_parser("revoke", help="refuse a token from now on")):
        argument("name NAME", "whose it is")(action)
    JSON(actions.add_parser("ls", help="names and roles"))


@takes(_add_actions)
def token(arguments: argparse.Namespace) -> int:
    client = Client()
    if arguments.action == "create":
        created = client.create_token(arguments.name, arguments.role)
        print(created.secret)
        output.say(f"that is the {created.role} token of {created.name}; it is not shown again")
    elif arguments.action == "revoke":
        client.revoke_token(arguments.name)
        output.say(f"the token of {arguments.name} is revoked")
    else:
        output.print_list(
            client.tokens(),
            ["NAME", "ROLE", "CREATED (UTC)"],
            lambda record: [record.name, record.role, plain_time(record.created_ns)],
            "there are no tokens; `sandtrail token create NAME` makes one",
            as_json=arguments.json,
        )
    return 0
