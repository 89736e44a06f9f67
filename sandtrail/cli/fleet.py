"""`sandtrail hosts`."""

import argparse
import sys

from sandtrail.cli import output
from sandtrail.cli.arguments import JSON, takes
from sandtrail.model.events import plain_time
from sandtrail.model.text import size
from sandtrail.sdk.client import Client


@takes(JSON)
def hosts(arguments: argparse.Namespace) -> int:
    found = Client().hosts()
    if arguments.json:
        for host in found:
            output.print_json(host)
    elif found:
        heading = ["HOST", "STATE", "VERSION", "LAST HEARD (UTC)", "LAG", "WAITING", "RECORDS", ""]
        rows = [
            [
                host.name, host.state, host.version,
                plain_time(host.last_seen_ns), f"{host.lag_seconds:.0f} s",
                size(host.waiting_bytes), f"{host.sandboxes:,}", host.refusal or "",
            ]
            for host in found
        ]  # fmt: skip
        output.print_table([heading, *rows], output.width_of(sys.stdout))
    else:
        output.say(
            "no host has reported here; `sandtrail token create HOST --role ingest` lets one"
        )
    return 0
