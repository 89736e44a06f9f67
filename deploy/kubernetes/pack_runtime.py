"""Usage: pack_runtime.py FOLDER    Copies the runtime, with all that it needs, into a new folder.

The folder can be moved, and works on a node that has no Python and another C library.
The image's build runs this with Sandtrail's own Python.
"""

import compileall
import hashlib
import importlib.util
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterable
from importlib.metadata import distribution
from pathlib import Path
from typing import Final

from packaging.requirements import Requirement

OWN_PACKAGES: Final = ("sandtrail", "sandtrail_probes", "sandtrail_runner")
# What a recorder and `restore` import. The daemon's and the dashboard's are ten times as large.
DISTRIBUTIONS: Final = (
    "cryptography", "dnslib", "google-re2", "msgspec", "pathspec", "protobuf", "psutil",
    "pysigma", "pyyaml", "sqlglot", "zstandard",
)  # fmt: skip
RUNSC: Final = "lib/sandtrail-gvisor/runsc"  # under sys.prefix
_NOT_NEEDED: Final = shutil.ignore_patterns(
    "config-3.*", "test", "ensurepip", "lib2to3", "idlelib", "tkinter", "_tkinter.*",
    "site-packages", "sitecustomize.*",
)  # fmt: skip
# With --argv0, sys.executable is this script, so the processes that Python starts work too.
_PYTHON: Final = """#!/bin/sh
here=${0%/*}
exec "$here/lib/ld.so" --inhibit-cache --library-path "$here/lib" --argv0 "$0" \\
    "$here/lib/python" -X utf8 "$@"
"""
_SEARCH_PATH: Final = "stdlib\nstdlib/lib-dynload\npackages\nimport site\n"
# The lock tells install-runtime that this version is in use. A forked recorder inherits it.
_SITECUSTOMIZE: Final = """import fcntl
import os
import sys

fcntl.flock(os.open(f"{sys.prefix}/version", os.O_RDONLY), fcntl.LOCK_SH)
"""


def pack(folder: Path) -> None:
    shutil.copytree(sysconfig.get_path("stdlib"), folder / "stdlib", ignore=_NOT_NEEDED)
    for name in OWN_PACKAGES:
        spec = importlib.util.find_spec(name)
        assert spec and spec.origin
        shutil.copytree(Path(spec.origin).parent, folder / "packages" / name)
    for name in with_their_requirements(DISTRIBUTIONS):
        for file in distribution(name).files or ():
            if ".." not in file.parts and Path(file.locate()).exists():  # not its commands
                _copy(Path(file.locate()), folder / "packages" / file)
    _copy(Path(sys.prefix, RUNSC), folder / RUNSC)
    _copy(Path(sys.executable), folder / "lib/python")
    _copy_the_libraries(folder)
    (folder / "python").write_text(_PYTHON)
    (folder / "python").chmod(0o755)
    (folder / "python._pth").write_text(_SEARCH_PATH)
    (folder / "stdlib/sitecustomize.py").write_text(_SITECUSTOMIZE)
    compileall.compile_dir(folder, quiet=2)
    (folder / "version").write_text(f"{_digest(folder)}\n")


def with_their_requirements(names: Iterable[str]) -> set[str]:
    found, waiting = set(), list(names)
    while waiting:
        if (needed := distribution(waiting.pop())).name not in found:
            found.add(needed.name)
            requirements = map(Requirement, needed.requires or ())
            waiting += (r.name for r in requirements if not r.marker or r.marker.evaluate())
    return found


def _copy(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(source, destination)


def _copy_the_libraries(folder: Path) -> None:
    programs = [folder / "lib/python", *folder.rglob("*.so")]
    listing = subprocess.check_output(["ldd", *programs], text=True)
    if missing := re.findall(r"(\S+) => not found", listing):
        sys.exit(f"the runtime needs {', '.join(sorted(set(missing)))}; install that first")
    for name, path in set(re.findall(r"(?m)^\t(?:(\S+) => )?(/\S+)", listing)):
        if not Path(path).is_relative_to(folder):  # a wheel may bring its own
            _copy(Path(path), folder / "lib" / (name or "ld.so"))


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        if path.is_file() and path.suffix != ".pyc":
            digest.update(f"{path.relative_to(folder)}\0{path.stat().st_size}\0".encode())
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


if __name__ == "__main__":
    if len(sys.argv) != 2 or Path(sys.argv[1]).exists():
        sys.exit(__doc__)
    pack(Path(sys.argv[1]).resolve())
