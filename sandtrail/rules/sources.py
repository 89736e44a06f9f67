"""Which files a rule source stands for, whether they have changed, and who could change them."""

import contextlib
import hashlib
import os
import stat
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Final

from sandtrail.model.errors import SandtrailError, describe
from sandtrail.model.events import is_within
from sandtrail.model.rule_sources import RuleSource
from sandtrail.model.rules import Rule, RuleSet

SIGMA_SUFFIXES: Final = (".yml", ".yaml")
SUFFIXES: Final = (".toml", *SIGMA_SUFFIXES)
MAX_ENTRIES: Final = 50_000  # in a folder of rules, with those below it
_MAX_LINKS: Final = 40  # as the kernel follows
_OF_ONE_PROCESS: Final = ("/dev/fd/", "/dev/stdin", "/proc/")


def by_source(given: RuleSet) -> list[tuple[RuleSource | None, list[Rule]]]:
    """In their order. The first are those without a source, as in an earlier release's snapshot."""
    start = len(given.rules) - sum(source.rules for source in given.sources)
    parts: list[tuple[RuleSource | None, list[Rule]]] = [(None, given.rules[:start])]
    for source in given.sources:
        parts.append((source, given.rules[start : (start := start + source.rules)]))
    return parts


def files_below(folder: Path) -> Iterator[Path]:
    """All of them, whatever their suffix. A folder that cannot be read is an error."""

    def fail(error: OSError) -> None:
        raise SandtrailError(f"cannot read {describe(error)}") from error

    entries = 0
    for parent, folders, names in os.walk(folder, onerror=fail):
        folders[:] = [name for name in folders if name not in (".git", "lost+found")]
        if (entries := entries + len(folders) + len(names)) > MAX_ENTRIES:
            raise SandtrailError(f"{folder} holds over {MAX_ENTRIES:,} files; is it the right one?")
        yield from (Path(parent, name) for name in names if not name.startswith(".#"))  # Emacs


def rule_files(source: Path) -> list[Path]:
    if not os.path.isdir(source):
        return [source]
    return sorted(file for file in files_below(source) if file.suffix.lower() in SUFFIXES)


def stamp_of(source: Path) -> str:
    """Changes whenever a rule file is added, written or removed. It is empty if there is none."""
    if str(source).startswith(_OF_ONE_PROCESS):
        return ""
    try:
        files = rule_files(source)
    except SandtrailError:
        return "unreadable"
    seen = []
    for file in files:
        with contextlib.suppress(OSError):
            if stat.S_ISREG((found := file.stat()).st_mode):
                seen.append((str(file), found.st_ino, found.st_size, found.st_ctime_ns))
    return hashlib.sha256(repr(seen).encode()).hexdigest()[:16] if seen else ""


def folder_that_controls(source: Path, folders: Collection[str]) -> str | None:
    """The one of these in which a write could change what the source yields, also by a link."""
    real = [os.path.realpath(folder) for folder in folders]
    if inner := next((f for f in real if is_within(f, os.path.realpath(source))), None):
        return inner
    paths = [source]
    with contextlib.suppress(SandtrailError):  # then it cannot be loaded either
        paths += rule_files(source)
    places = {place for path in paths for place in _places_on_the_way(path)}
    return next((folder for folder in real if any(is_within(p, folder) for p in places)), None)


def _places_on_the_way(path: Path) -> Iterator[str]:
    """Each name that resolving the path looks at."""
    here, left, links = "/", list(reversed(path.parts)), 0
    while left and links <= _MAX_LINKS:
        yield (place := os.path.normpath(os.path.join(here, left.pop())))
        try:
            left += reversed(Path(os.readlink(place)).parts)
            links += 1
        except OSError:  # it is no link
            here = place
