"""Finds the Python that has the recorder and the daemon, if this one has only the SDK."""

import functools
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Final

from sandtrail.model import VERSION
from sandtrail.model.errors import SandtrailError

_ASK: Final = "import sandtrail, sandtrail_runner; print(sandtrail.__version__)"
_CURE: Final = (
    "put a full installation's `sandtrail` on PATH, name its folder in SANDTRAIL_INSTALLATION, "
    "or give url="
)


def python_of_sandtrail() -> str:
    if importlib.util.find_spec("sandtrail_runner"):
        return sys.executable
    if folder := os.environ.get("SANDTRAIL_INSTALLATION"):
        return _python_of(Path(folder, "bin/sandtrail").absolute())
    # Never the working directory's, which a sandbox may have written.
    search = os.pathsep.join(filter(os.path.isabs, os.get_exec_path()))
    if not (command := search and shutil.which("sandtrail", path=search)):
        raise SandtrailError(f"only Sandtrail's SDK is installed here; {_CURE}")
    return _python_of(Path(command))


@functools.cache
def _python_of(command: Path) -> str:
    try:
        with command.open("rb") as script:
            named = os.fsdecode(script.readline(4096).removeprefix(b"#!").strip())
        # With a long path, or one with a space, pip names a shell there.
        is_named = os.path.isabs(named) and Path(named).name.startswith("python")
        python = named if is_named else str(command.resolve().with_name("python"))
        asking = [python, "-P", "-E", "-c", _ASK]
        done = subprocess.run(asking, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        raise SandtrailError(f"{command} is no full installation of Sandtrail; {_CURE}") from error
    # An older recorder would pass over the options that it does not know.
    if (version := done.stdout.decode(errors="replace").strip()) != VERSION:
        raise SandtrailError(
            f"{command} is Sandtrail {version}, and this SDK is {VERSION}; install the same of both"
        )
    return python
