"""`sandtrail token`."""

import argparse

from sandtrail.cli import output
from sandtrail.model.events import plain_time
from sandtrail.sdk.console import Console


def token(arguments: argparse.Namespace) -> int:
    console = Console()
    if arguments.action == "create":
        created = console.create_token(arguments.name, arguments.role)
        print(created.secret)
        output.say(f"that is the {created.role} token of {created.name}; it is not shown again")
    elif arguments.action == "revoke":
        console.revoke_token(arguments.name)
        output.say(f"the token of {arguments.name} is revoked")
    elif arguments.json:
        for record in console.tokens():
            output.print_json(record)
    elif records := console.tokens():
        rows = [[r.name, r.role, plain_time(r.created_ns)] for r in records]
        output.print_table([["NAME", "ROLE", "CREATED (UTC)"], *rows])
    else:
        output.say("there are no tokens; `sandtrail token create NAME` makes one")
    return 0
