"""Hands `sandtrail guest` to the package that can build one."""

import argparse
import json
import os

from sandtrail.cli.arguments import argument, switch, takes
from sandtrail.home.layout import Home
from sandtrail.home.spawning import become
from sandtrail.model.errors import SandtrailError
from sandtrail.options.checks import checked_image
from sandtrail.options.images.pulling import pin_as_owner


@takes(
    argument("--kernel FILE", "a vmlinux, a bzImage, or a .deb of one"),
    argument("--modules DIR", "default: /lib/modules/ITS-RELEASE"),
    argument("--image NAME|PATH", "prepare this, and not the default root"),
    switch("--rebuild", "download everything again"),
)
def guest(arguments: argparse.Namespace) -> int:
    if arguments.modules and not arguments.kernel:
        raise SandtrailError("--modules goes with --kernel")
    home, image = Home.open(), arguments.image and checked_image(arguments.image)
    if image and not os.path.isabs(image):
        image = pin_as_owner(image, home, "missing", [os.getcwd()])
    given = (arguments.kernel, arguments.modules)
    paths = [path and os.path.realpath(path, strict=True) for path in given]
    options = json.dumps([*paths, image, arguments.rebuild])
    become(home, "sandtrail_runner.backends.firecracker.building", options)
