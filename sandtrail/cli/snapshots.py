"""Commands that take, list and remove snapshots."""

import argparse

from sandtrail.cli import output
from sandtrail.cli.arguments import JSON, NAME, argument, takes
from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import plain_time
from sandtrail.model.text import size
from sandtrail.options.snapshots import Snapshot, load_snapshot, remove_snapshot, snapshot_names
from sandtrail.protocol import control
from sandtrail.protocol.client import Link


@takes(NAME, argument("snapshot SNAPSHOT", "a name for it", nargs="?"))
def snapshot(arguments: argparse.Namespace) -> int:
    with Link.to(Home.open(), arguments.name, control.Save(arguments.snapshot or "")) as link:
        taken = link.reply(Snapshot)
    print(taken.name)
    output.say(f"{size(taken.bytes)} saved; `sandtrail create --from {taken.name}` starts a copy")
    return 0


@takes(JSON, argument("--remove SNAPSHOT"))
def snapshots(arguments: argparse.Namespace) -> int:
    home, found = Home.open(), list[Snapshot]()
    if arguments.remove is not None:
        remove_snapshot(home, arguments.remove)
        return 0
    for name in snapshot_names(home):
        try:
            found.append(load_snapshot(home, name))
        except SandtrailError as error:
            output.say(str(error))
    return output.print_list(
        found,
        ["NAME", "TAKEN (UTC)", "BACK END", "SIZE", "OF"],
        lambda s: [s.name, plain_time(s.created_ns), s.backend, size(s.bytes), s.sandbox],
        "there are no snapshots; `sandtrail snapshot NAME` takes one",
        as_json=arguments.json,
    )
