"""Lets pip and `npm install -g` work in the default root, into memory that ends with it."""

import os
import re
from pathlib import Path
from typing import Final

from sandtrail.model.events import PACKAGES_IN_SANDBOX

PROGRAMS: Final = f"{PACKAGES_IN_SANDBOX}/bin"
FALLBACKS: Final = f"{PACKAGES_IN_SANDBOX}/fallbacks"  # last on the PATH
ENV: Final = {
    "PYTHONUSERBASE": PACKAGES_IN_SANDBOX,
    "PIP_BREAK_SYSTEM_PACKAGES": "1",  # nothing of the system can be written here
    "PIP_ROOT_USER_ACTION": "ignore",
    "NPM_CONFIG_PREFIX": PACKAGES_IN_SANDBOX,
}


def prepare_packages(root: Path, search_path: list[str], lent: list[str]) -> None:
    """Makes `python` and `pip` exist, and keeps what the user installed with `--user` in sight."""
    base = root / PACKAGES_IN_SANDBOX.lstrip("/")
    for folder in ("bin", "fallbacks"):
        (base / folder).mkdir(parents=True)
    for name in ("python", "pip"):
        found = (f"{folder}/{name}3" for folder in search_path)
        if program := next(filter(os.path.exists, found), None):
            (base / "fallbacks" / name).symlink_to(program)
    for writable in (base, base / "bin"):
        writable.chmod(0o777)
    for path in lent:
        if version := re.search(r"/(python3\.\d+)/site-packages$", path):
            add_to_python(root, version[1], "lent.pth", f"import site; site.addsitedir({path!a})")


def add_to_python(root: Path, version: str, name: str, line: str) -> None:
    """Writes a file into that version's folder for the user's own packages."""
    folder = root / PACKAGES_IN_SANDBOX.lstrip("/")
    for step in ("lib", version, "site-packages"):
        (folder := folder / step).mkdir(exist_ok=True)
        folder.chmod(0o777)
    (folder / name).write_text(f"{line}\n")
