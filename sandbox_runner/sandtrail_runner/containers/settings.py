"""`sandtrail runtime --config`: writes the runtime's launcher, and prints an engine's settings."""

import json
import os
import shlex
import sys
from pathlib import Path
from typing import Final

from sandtrail.home.config import load_config
from sandtrail.home.layout import Home
from sandtrail.home.spawning import python_module
from sandtrail.model.errors import SandtrailError, describe
from sandtrail.model.text import printable
from sandtrail_runner import containers
from sandtrail_runner.backends.gvisor.runsc import find_runsc

NAME: Final = "sandtrail"
_PASSED_ON: Final = ("SANDTRAIL_CONFIG", "SUDO_UID", "SUDO_GID")


def write_launcher(home: Home) -> Path:
    """An engine passes on neither our variables, nor in all cases any arguments."""
    runsc = find_runsc(load_config(home.config), home).path
    variables = {name: os.environ.get(name, "") for name in _PASSED_ON}
    variables |= {"SANDTRAIL_HOME": str(home.path), "SANDTRAIL_RUNSC": os.path.abspath(runsc)}
    exports = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
    command = shlex.join(python_module(containers.__name__))
    launcher, draft = home.path / f"{NAME}-runtime", home.path / f"{NAME}-runtime.new"
    draft.write_text(f'#!/bin/sh\nexport {exports}\nexec {command} "$@"\n')
    draft.chmod(0o700)
    return draft.replace(launcher)


def main() -> None:
    if os.geteuid():
        raise SandtrailError("an engine runs its runtime as root; run this with sudo")
    launcher = write_launcher(Home.open())
    print(json.dumps({"runtimes": {NAME: {"path": str(launcher)}}}, indent=2))
    print(
        "sandtrail: merge this into /etc/docker/daemon.json, and reload Docker. "
        f"Then: docker run --runtime {NAME} ...",
        file=sys.stderr,
    )


if __name__ == "__main__":
    try:
        main()
    except (SandtrailError, OSError) as failure:
        print(f"sandtrail: {printable(describe(failure))}", file=sys.stderr)
        sys.exit(2)
