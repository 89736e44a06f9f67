"""Lends a sandbox ipykernel and the usual data libraries, from Sandtrail's own installation.

They are linked into a folder of their own, so that it sees nothing else of that environment.
Compiled packages fit only the host's own libraries, so the sandbox must have the host's root.
"""

import contextlib
import hashlib
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Final

from sandtrail.home.layout import Home
from sandtrail.options.checks import Mount
from sandtrail_runner.rootfs.packages import add_to_python

if TYPE_CHECKING:
    from importlib.metadata import Distribution

_IN_SANDBOX: Final = "/.sandtrail-python"
_WANTED: Final = ("ipykernel", "matplotlib", "pandas")
VERSION: Final = "python{}.{}".format(*sys.version_info)
_SYSTEM_PYTHON: Final = f"/usr/bin/{VERSION}"


def lending_mounts(home: Home) -> list[Mount]:
    with home.owner.acting():
        (folder := home.cache / "kernel").mkdir(exist_ok=True)
        folder.chmod(0o755)
    mounts = [Mount(str(folder), _IN_SANDBOX, read_only=True)]
    prefix = os.path.realpath(sys.base_prefix)
    is_narrow = not any(path.is_relative_to(prefix) for path in (home.path, home.owner.folder))
    if not os.path.exists(_SYSTEM_PYTHON) and not prefix.startswith("/usr") and is_narrow:
        mounts.append(Mount(prefix, prefix, read_only=True))
    return mounts


def lend(home: Home) -> tuple[str, str]:
    """The interpreter and its packages, as the sandbox sees them."""
    # Reading the packages' versions is slow, so the answer is kept until one comes or goes.
    changed = [(path, os.stat(path).st_ctime_ns) for path in sys.path if path.endswith("-packages")]
    if not (known := home.cache / f"kernel-{_digest(changed)}").exists():
        needed = _needed()
        name = _digest([sys.version_info[:2], sorted((n, d.version) for n, d in needed.items())])
        with home.owner.acting():
            if not (folder := home.cache / "kernel" / name).exists():
                _fill(folder, list(needed.values()))
            with contextlib.suppress(FileExistsError):
                known.symlink_to(f"kernel/{name}")
    python = _SYSTEM_PYTHON if os.path.exists(_SYSTEM_PYTHON) else os.path.realpath(sys.executable)
    return python, f"{_IN_SANDBOX}/{known.readlink().name}/site-packages"


def show_to_commands(home: Home, root: Path) -> None:
    """Put the packages last on Python's path, so that the project's own versions come first."""
    with contextlib.suppress(OSError, ImportError):  # the first cell will say what is wrong
        line = f"import sys; sys.path.append({lend(home)[1]!a})"
        add_to_python(root, VERSION, "usercustomize.py", line)


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _needed() -> dict[str, "Distribution"]:
    from importlib.metadata import distribution  # start-up time counts

    from packaging.requirements import Requirement

    found: dict[str, Distribution] = {}
    pending = list(_WANTED)
    while pending:
        if (name := pending.pop().lower().replace("_", "-")) not in found:
            found[name] = distribution(name)
            for needs in map(Requirement, found[name].requires or []):
                if not needs.marker or needs.marker.evaluate({"extra": ""}):
                    pending.append(needs.name)
    return found


def _fill(folder: Path, distributions: list["Distribution"]) -> None:
    draft, mask = Path(tempfile.mkdtemp(dir=folder.parent.parent)), os.umask(0o022)
    try:
        draft.chmod(0o755)
        for file in (f for d in distributions for f in d.files or [] if ".." not in f.parts):
            source, place = Path(file.locate()), draft / "site-packages" / file
            if source.is_file() and not place.exists():
                place.parent.mkdir(parents=True, exist_ok=True)
                _link_or_copy(source, place)
        draft.rename(folder)
    except OSError:
        if not folder.exists():  # or another recorder was quicker
            raise
    finally:
        os.umask(mask)
        shutil.rmtree(draft, ignore_errors=True)


def _link_or_copy(source: Path, place: Path) -> None:
    status = source.stat()
    try:
        if not status.st_mode & 0o004:
            raise PermissionError("the sandbox's user could not read a link")
        os.link(source.resolve(), place)
    except OSError:
        shutil.copyfile(source, place)
        os.utime(place, ns=(status.st_atime_ns, status.st_mtime_ns))  # or its .pyc goes stale
