"""Collects loans, and keeps each clear of the others, of the workspace and of the rest of home."""

import contextlib
import fnmatch
import os
from collections.abc import Iterator
from typing import Final

from sandtrail.home.layout import Home
from sandtrail.model.events import is_within
from sandtrail.model.project import MAX_LENT_PATHS, Access, Loan
from sandtrail.options.project.places import (
    SYSTEM_FOLDERS,
    is_at_its_own_path,
    is_plain,
    obstacle_to,
)
from sandtrail.options.sandbox import SandboxOptions

_MAX_SYMLINKS: Final = 40


class Lender:
    """Decides which of the host's paths a sandbox is lent, and collects them in loans."""

    def __init__(
        self, options: SandboxOptions, home: Home, host_path: str | None, *, lends: bool
    ) -> None:
        self.options, self.lends = options, lends
        self.notes: list[str] = []
        self.user_folder = str(home.owner.folder)
        self.is_offline = options.network is None
        self._loans: dict[str, Loan] = {}
        self._state_folder = str(home.path)
        self._private = [os.path.realpath(self.user_folder), self._state_folder]
        own = [mount for mount in options.mounts if is_at_its_own_path(mount)]
        self._shown = [*SYSTEM_FOLDERS * options.has_the_hosts_root, *filter(None, [host_path])]
        self._shown += (mount.source for mount in own)
        self._writable = [options.workspace, *(m.source for m in options.mounts if not m.read_only)]
        self._followed: dict[str, tuple[str, dict[str, str]] | None] = {}
        self._count = 0

    def loan(self, name: str) -> Loan:
        return self._loans.setdefault(name, Loan(name))

    def loans(self) -> list[Loan]:
        """The loans, without the paths that a wider one has made needless."""
        loans = [loan for loan in self._loans.values() if loan.paths or loan.env or loan.links]
        lent = [path for loan in loans for path in loan.paths]
        linked: set[str] = set()
        for loan in loans:
            loan.paths = {
                path: access
                for path, access in loan.paths.items()
                if not any(path != other and is_within(path, other) for other in lent)
            }
            loan.links = {
                place: text
                for place, text in loan.links.items()
                if place not in linked and self.is_free(place)
            }
            linked.update(loan.links)
            loan.folders = [f for f in dict.fromkeys(loan.folders) if not self.is_shown(f)]
        return loans

    def real(self, path: str, *, through_the_workspace: bool = False) -> str | None:
        """Where a path leads. A sandbox may have planted the links in a writable place, so they
        are followed only for a caller that checks what it finds at the end."""
        if not (found := self._follow(path)):
            return None
        is_planted = any(is_within(link, place) for link in found[1] for place in self._writable)
        return None if is_planted and not through_the_workspace else found[0]

    def is_shown(self, real_path: str) -> bool:
        return any(is_within(real_path, place) for place in self._shown)

    def is_free(self, place: str) -> bool:
        """Whether Sandtrail can put a link or file of its own at that path."""
        return is_plain(place) and not (self.is_shown(place) or obstacle_to(place, self.options))

    def lend(
        self, name: str, path: str, access: Access = "read-only", hiding: tuple[str, ...] = ()
    ) -> bool:
        """Returns whether the sandbox has it. `hiding` are patterns of settings files in it."""
        if not (real := self.real(path)):
            return False
        if not self.is_shown(real):
            if not self._may_lend(real, access):
                return False
            loan = self.loan(name)
            loan.paths[real] = access if os.path.isdir(real) else "read-only"
            self._shown.append(real)
            self._count += 1
            loan.hidden += filter(is_plain, _matches(real, [p.split("/") for p in hiding]))
        self.lend_the_way(name, path)
        return True

    def lend_the_way(self, name: str, path: str) -> None:
        """Lend the symlinks that lead to a path."""
        if found := self._follow(path):
            self.loan(name).links |= found[1]

    def _may_lend(self, real: str, access: Access) -> bool:
        is_private = is_within(real, self._state_folder) or any(
            is_within(private, real) for private in self._private
        )
        if is_private or self._count >= MAX_LENT_PATHS or not self.is_free(real):
            return False
        if is_within(real, self.options.workspace) or not os.access(real, os.R_OK):
            return False
        if is_within(self.options.workspace, real) and access != "writable":
            return False
        # An agent's own installation may lie in a toolchain.
        return (os.path.isdir(real) or os.path.isfile(real)) and all(
            access == "read-only" and mount.read_only and is_at_its_own_path(mount)
            for mount in self.options.mounts
            if is_within(mount.destination, real)
        )

    def _follow(self, path: str) -> tuple[str, dict[str, str]] | None:
        if path not in self._followed:
            self._followed[path] = _followed(path) if os.path.isabs(path) else None
        return self._followed[path]


def _matches(folder: str, patterns: list[list[str]]) -> Iterator[str]:
    """Like glob, but through no link, and with one listing of a folder for all the patterns."""
    by_step: dict[str, list[list[str]]] = {}
    for first, *rest in patterns:
        by_step.setdefault(first, []).append(rest)
    wild = [step for step in by_step if "*" in step]
    with contextlib.suppress(OSError):
        for entry in list(os.scandir(folder)) if patterns else ():
            steps = [entry.name, *(step for step in wild if fnmatch.fnmatchcase(entry.name, step))]
            rests = [rest for step in steps for rest in by_step.get(step, ())]
            if [] in rests and not entry.is_symlink():
                yield entry.path
            elif rests and entry.is_dir(follow_symlinks=False):
                yield from _matches(entry.path, rests)


def _followed(path: str) -> tuple[str, dict[str, str]] | None:
    """The real path, and each symlink on the way with its text. None if nothing is there."""
    if not os.path.exists(path):
        return None
    real, links, pending = "/", dict[str, str](), path.split("/")[::-1]
    for _ in range(_MAX_SYMLINKS):
        while pending and not os.path.islink(step := os.path.join(real, pending[-1])):
            real = os.path.normpath(step)
            pending.pop()
        if not pending:
            return (real, links) if all(map(str.isprintable, [real, *links.values()])) else None
        links[step] = text = os.readlink(step)
        pending[-1:] = text.split("/")[::-1]
        real = "/" if text.startswith("/") else real
    return None
