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
    return output.print_list(
        Client().hosts(),
        ["HOST", "STATE", "VERSION", "LAST HEARD (UTC)", "LAG", "WAITING", "RECORDS", ""],
        lambda host: [
            host.name, host.state, host.version,
            plain_time(host.last_seen_ns), f"{host.lag_seconds:.0f} s",
            size(host.waiting_bytes), f"{host.sandboxes:,}", host.refusal or "",
        ],
        "no host has reported here; `sandtrail token create HOST --role ingest` lets one",
        as_json=arguments.json,
        width=output.width_of(sys.stdout),
    )  # fmt: skip
