"""Sets up the OCI runtime, which records the containers that an engine runs with it."""

import argparse

from sandtrail.cli.arguments import choice, takes
from sandtrail.home.layout import Home
from sandtrail.home.spawning import become


@takes(choice("--config", ("docker", "containerd"), "print this engine's settings", required=True))
def runtime(arguments: argparse.Namespace) -> int:
    become(Home.open(), "sandtrail_runner.containers.settings", arguments.config)
