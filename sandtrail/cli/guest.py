"""Hands `sandtrail guest` to the package that can build one."""

import argparse
import json
import os

from sandtrail.cli.arguments import argument, switch, takes
from sandtrail.home.layout import Home
from sandtrail.home.spawning import become
from sandtrail.model.errors import SandtrailError


@takes(
    argument("--kernel FILE", "a vmlinux, a bzImage, or a .deb of one"),
    argument("--modules DIR", "default: /lib/modules/ITS-RELEASE"),
    argument("--image PATH", "prepare this, and not the default root"),
    switch("--rebuild", "download everything again"),
)
def guest(arguments: argparse.Namespace) -> int:
    if arguments.modules and not arguments.kernel:
        raise SandtrailError("--modules goes with --kernel")
    given = (arguments.kernel, arguments.modules, arguments.image)
    paths = [path and os.path.realpath(path, strict=True) for path in given]
    options = json.dumps([*paths, arguments.rebuild])
    become(Home.open(), "sandtrail_runner.backends.firecracker.building", options)
