"""Hidden and read-only paths: by name, by pattern, and by the file that has had such a name."""

import contextlib
import errno
import fnmatch
import glob
import os
import re
import stat
from collections.abc import Iterator
from typing import Final, NamedTuple

from sandtrail.changes.host_tree import HostTree, Place
from sandtrail.model.text import decode
from sandtrail.options.sandbox import SandboxOptions
from sandtrail_runner.workspace.guard_link import Question

_MAX_PINS: Final = 400


class _Rule(NamedTuple):
    folder: str
    parts: tuple[str, ...]  # of a glob below the folder
    hides: bool


class _Pin(NamedTuple):
    fd: int
    name: str
    hides: bool


def escaped(text: str) -> str:
    """Escape text for a POSIX regular expression."""
    return re.sub(r"[\\.\[(){*+?|^$]", r"\\\g<0>", text)


def status_of(path: str | bytes, folder: int | None = None) -> os.stat_result | None:
    try:
        return os.lstat(path, dir_fd=folder)
    except (FileNotFoundError, NotADirectoryError):
        return None


def names_below(folder: str) -> Iterator[str]:
    return (f"/{decode(place.path)}" for place, _ in HostTree().walk(Place(folder, b"")))


class Protection:
    """Decides which reads and changes are refused, and follows protected files that move."""

    def __init__(self, options: SandboxOptions) -> None:
        self._rules = [_Rule(p.folder, tuple(p.glob.split("/")), p.hides) for p in options.patterns]
        self._paths = dict.fromkeys(options.read_only, False) | dict.fromkeys(options.hidden, True)
        self.is_needed = bool(self._paths or self._rules)
        self._named = set(self._paths) | {
            f"{p.folder}/{p.glob}" for p in options.patterns if not glob.has_magic(p.glob)
        }
        folders = {options.workspace, *(p.folder for p in options.patterns)}
        self._folders = tuple(f"{folder}/" for folder in folders)
        self._paths = {p: hides for p, hides in self._paths.items() if self._by_rules(p) != hides}
        # An editor's backup is the old file under a new name. Open, it keeps its inode's number.
        self.pins: dict[tuple[int, int], _Pin] = {}

    def follow_the_host(self) -> bool:
        """Takes note of files that were replaced or moved. Returns whether there were any."""
        counts = len(self.pins), len(self._paths), sum(self._paths.values())
        for fd, name, hides in self.pins.values():
            path = os.readlink(f"/proc/self/fd/{fd}").removesuffix(" (deleted)")
            # Under another name, a file is a backup, and only that very file stays protected.
            if os.path.basename(path) == name or stat.S_ISDIR(os.fstat(fd).st_mode):
                self._add(path, hides)
        for path in list(self._named):
            if (real := os.path.realpath(path)) != path:
                self._add(real, bool(self._by_name(path)))
            with contextlib.suppress(OSError):
                self._pin(path)
        return counts != (len(self.pins), len(self._paths), sum(self._paths.values()))

    def _add(self, path: str, hides: bool) -> None:
        if path.startswith(self._folders) and self._by_name(path) not in (True, hides):
            self._paths[path] = hides
            self._named.add(path)

    def _pin(self, path: str) -> None:
        status = os.lstat(path)
        if (status.st_dev, status.st_ino) not in self.pins and len(self.pins) < _MAX_PINS:
            status = os.fstat(fd := os.open(path, os.O_PATH | os.O_NOFOLLOW))
            pin = _Pin(fd, os.path.basename(path), bool(self._by_name(path)))
            self.pins[status.st_dev, status.st_ino] = pin

    def expressions(self, *, of_hidden: bool) -> list[str]:
        """Regular expressions that match at least each path that could be refused."""
        by_folder: dict[str, set[str]] = {}
        literals = (
            _Rule(os.path.dirname(path), (glob.escape(os.path.basename(path)),), hides)
            for path, hides in self._paths.items()
        )
        for rule in (*self._rules, *literals):
            if rule.hides or not of_hidden:
                ways = by_folder.setdefault(rule.folder.rstrip("/"), set())
                ways.add("".join(map(_expression, rule.parts)) + "(/|$)")
                for end in range(1, 1 if of_hidden else len(rule.parts)):
                    if rule.parts[end - 1] != "**":
                        ways.add("".join(map(_expression, rule.parts[:end])) + "$")
        return [f"^{escaped(top)}({'|'.join(sorted(ways))})" for top, ways in by_folder.items()]

    def verdict(self, question: Question) -> int:
        """0, or the errno of a refusal."""
        act, path, new_path = question[:3]
        if not self.is_needed:
            return 0
        if act == "read" and self._by_name(os.path.dirname(path)):
            return errno.ENOENT
        if act == "read":  # the guard then shows an empty one
            return errno.EACCES if self._state_of(path) else 0
        if error := max(map(self._refusal_of, filter(None, (path, new_path)))):
            return error
        if act == "symlink" and self._leads_to_one(path):
            return errno.EACCES
        if act in ("rename", "exchange", "link") and path:
            back = act == "exchange" and self._of_a_move(new_path, path)
            return self._of_a_move(path, new_path) or back
        return 0

    def _of_a_move(self, old: str, new: str) -> int:
        inside = [""]
        if (status := status_of(old)) and stat.S_ISDIR(status.st_mode):
            if any(path.startswith(f"{old}/") for path in self._paths):
                return errno.EBUSY
            if self._rules or any(path.startswith(f"{new}/") for path in self._paths):
                inside += names_below(old)
        for name in inside:
            if self._state_of(old + name) is not None or self._by_name(new + name) is not None:
                return errno.EBUSY
            if self._leads_to_one(new + name) and os.path.islink(old + name):
                return errno.EACCES
        return 0

    def _refusal_of(self, path: str) -> int:
        return {None: 0, False: errno.EROFS, True: errno.EACCES}[self._state_of(path)]

    def _state_of(self, path: str) -> bool | None:
        """Whether it is hidden and not just read-only, or None if it is neither."""
        states, status = [self._by_name(path)], status_of(path)
        if status and (pin := self.pins.get((status.st_dev, status.st_ino))):
            states.append(pin.hides)
        return max((state for state in states if state is not None), default=None)

    def _by_name(self, path: str) -> bool | None:
        states, above = [self._by_rules(path)], path
        while len(above) > 1:
            states.append(self._paths.get(above))
            above = os.path.dirname(above)
        return max((state for state in states if state is not None), default=None)

    def _by_rules(self, path: str) -> bool | None:
        matching = (rule for rule in self._rules if len(rule.parts) in _reached(rule, path, False))
        return max((rule.hides for rule in matching), default=None)

    def _leads_to_one(self, path: str) -> bool:
        """Then a link there would give the host another file under a protected name."""
        return any(other.startswith(f"{path}/") for other in self._paths) or any(
            done > 0 and rule.parts[done - 1] != "**"
            for rule in self._rules
            for done in _reached(rule, path, True)
        )


def _reached(rule: _Rule, path: str, exactly: bool) -> set[int]:
    """How many of its parts can stand for the path, or without `exactly` for its start."""
    if not path.startswith(prefix := rule.folder.rstrip("/") + "/"):
        return set()
    parts, states = rule.parts, {0}
    for name in path[len(prefix) :].split("/"):
        following = {len(parts)} & states if not exactly else set()
        for done in states:
            following |= {done} if done and parts[done - 1] == "**" else set()
            while done < len(parts) and parts[done] == "**":
                following.add(done := done + 1)
            if done < len(parts) and fnmatch.fnmatchcase(name, parts[done]):
                following.add(done + 1)
        states = following
    return states


def _expression(part: str) -> str:
    if part == "**":
        return "(/[^/]+)*"
    pieces = re.split(r"\*|\?|\[!?\]?[^\]]*\]", part)
    return "/" + "[^/]*".join(map(escaped, pieces))
