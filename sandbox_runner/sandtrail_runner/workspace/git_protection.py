"""Keeps a sandbox from planting what git would run on the host.

A repository is told by what it holds and not by its name, and each one in a writable mount is
judged. So a `.git` file cannot lead git to anything worse than the user has set up.
"""

import contextlib
import itertools
import os
import stat
from collections.abc import Iterable, Iterator
from typing import Final

from sandtrail.changes.git_files import SETTINGS
from sandtrail.model.events import is_within
from sandtrail_runner.workspace.git_settings import MAX_BYTES, Setting, UnreadableError, settings_in
from sandtrail_runner.workspace.guard_link import Question
from sandtrail_runner.workspace.protection import escaped, names_below, status_of

_MARKS: Final = ("objects", "refs", "commondir", "HEAD")
_EXPRESSIONS: Final = [
    r"/(\.git|config|config\.worktree|commondir|HEAD|objects|refs|hooks|hooks/[a-z0-9-]+)$",
    r"\.git/(.*/)?hooks/",
]
_MAX_INCLUDES: Final = 100


class RefusedError(Exception):
    """Says what would have been planted."""

    def __init__(self, path: str, what: str) -> None:
        super().__init__(what)
        self.path = path


class GitProtection:
    """Judges each change to a repository's hooks, settings and pointers."""

    def __init__(self, roots: list[str], repositories: Iterable[str], user_folder: str) -> None:
        """`roots` are the writable mounts, and `repositories` those that are known to be there."""
        self._roots, self._user_folder = roots, user_folder
        self._hooks: set[str] = set()  # files and folders that the user's own settings name,
        self._settings: set[str] = set()  # wherever they lie
        self._former_names: dict[int, str] = {}  # of repositories that were moved aside, by inode
        self.version = 0  # of `expressions`
        own = [f"{user_folder}/.gitconfig", f"{user_folder}/.config/git/config", "/etc/gitconfig"]
        found = {*repositories, *roots, *(f"{root}/.git" for root in roots)}
        for repository in filter(_is_a_repository, found):
            self._learn(repository, [*own, *(f"{repository}/{name}" for name in SETTINGS)])
        self._settings |= self._writable(own)

    def _learn(self, repository: str, files: list[str]) -> None:
        hooks, work_trees = {f"{repository}/hooks"}, {os.path.dirname(repository), *self._roots}
        for file in itertools.islice(files, _MAX_INCLUDES):  # which grows meanwhile
            for key, value in self._settings_at(file):
                value = self._user_folder + value[1:] if value.startswith("~/") else value
                if key == "core.hookspath":
                    # Husky's own folder only passes each hook on to the one above it.
                    value = value.rstrip("/").removesuffix("/_")
                    hooks |= {os.path.join(tree, value) for tree in work_trees}
                elif key.startswith("include") and key.endswith(".path"):
                    files.append(os.path.join(os.path.dirname(file), value))
        for folder in filter(os.path.isdir, list(hooks)):
            with contextlib.suppress(OSError):
                hooks |= {entry.path for entry in os.scandir(folder) if entry.is_symlink()}
        self._hooks |= self._writable(hooks)
        self._settings |= self._writable(files)

    def _writable(self, paths: Iterable[str]) -> set[str]:
        spellings = {s for path in paths for s in (os.path.normpath(path), os.path.realpath(path))}
        return {path for path in spellings if any(is_within(path, root) for root in self._roots)}

    def expressions(self) -> list[str]:
        named = self._hooks | self._settings
        above = {folder for path in named for folder in self._folders_to(path)}
        return [
            *_EXPRESSIONS,
            *(f"^{escaped(path)}(/|$)" for path in sorted(named) if "/.git/" not in path),
            *(f"^{escaped(path)}$" for path in sorted(above | named)),
        ]

    def _folders_to(self, path: str) -> Iterator[str]:
        while any((path := os.path.dirname(path)).startswith(f"{root}/") for root in self._roots):
            yield path

    def check(self, question: Question) -> bool:
        """Raises RefusedError. Returns whether it must be asked again, with the file's text."""
        act, path, new_path = question[:3]
        if act == "delete" and self._is_a_tracked_hook(path):  # a checkout could not put it back
            raise RefusedError(path, "another hook, or none")
        if act in ("delete", "read"):
            return False
        if act == "publish":
            self._check_text(path, os.fsencode(question.detail), None)
        elif act == "link":
            if path and (self._is_a_setting(path) or self._is_a_hook(path)):
                raise RefusedError(path, "a second name for what git runs or obeys")
            self._check_arrival(question, new_path, path or None, "link")
        elif act in ("rename", "exchange"):
            for old, new in [(path, new_path), (new_path, path)][: 1 + (act == "exchange")]:
                self._check_arrival(question, new, old, "rename")
            self._follow(path, new_path)
        elif act in ("write", "alter"):
            self._check_change(path, act)
        elif act == "create" and self._is_a_setting(path):
            return True
        else:
            self._check_arrival(question, path, None, act)
        return False

    def _check_change(self, path: str, act: str) -> None:
        if self._is_a_hook(path) and not os.path.isdir(path):
            raise RefusedError(path, "a hook")
        if act == "write" and self._is_a_setting(path):
            raise RefusedError(path, "settings that `git config` did not write, so are unchecked")
        if act == "write" and self._is_a_fixed_pointer(path):
            raise RefusedError(path, "a pointer to another repository")

    def _check_arrival(self, question: Question, path: str, source: str | None, act: str) -> None:
        """Something gets that name: what is at `source`, or else what `act` makes."""
        folder, name = os.path.dirname(path), os.path.basename(path).lower()
        status = status_of(source) if source else None
        is_folder = act == "mkdir" or bool(status and stat.S_ISDIR(status.st_mode))
        is_link = act == "symlink" or bool(status and stat.S_ISLNK(status.st_mode))
        if self._is_a_hook(path) and not is_folder:
            raise RefusedError(path, "a hook")
        if self._is_a_setting(path) and not is_folder:
            if not (source and act == "rename"):
                raise RefusedError(path, "settings that can be changed under another name")
            self._check_file(question, source, path, path)
        if is_link and any(other.startswith(f"{path}/") for other in self._hooks | self._settings):
            raise RefusedError(path, "a link on the way to git's hooks or settings")
        if (is_link and name == ".git") or (not is_folder and self._is_a_fixed_pointer(path)):
            raise RefusedError(path, "a pointer to another repository")
        is_a_mark = name in map(str.lower, _MARKS)
        if is_a_mark and not _is_a_repository(folder) and _is_a_repository(folder, name):
            self._audit(question, folder, folder)
        if source and status and is_folder and self._former_names.get(status.st_ino) != path:
            if name == ".git":
                self._audit(question, source, path)
            self._check_contents(question, source, path)

    def _check_contents(self, question: Question, source: str, path: str) -> None:
        """Of a folder that is put where hooks or settings are looked for."""
        for named in {path, *(p for p in self._hooks | self._settings if is_within(p, path))}:
            old = source + named[len(path) :]
            between = (folder for folder in self._folders_to(named) if is_within(folder, path))
            if any(os.path.islink(source + folder[len(path) :]) for folder in between):
                raise RefusedError(named, "a link on the way to git's hooks or settings")
            if self._is_a_hook(named):
                self._check_hooks(old, named)
            elif named in self._settings and os.path.lexists(old):
                self._check_file(question, old, named, None)

    def _audit(self, question: Question, folder: str, path: str) -> None:
        """What is at `folder` becomes the repository `path`."""
        self._check_hooks(f"{folder}/hooks", f"{path}/hooks")
        for name in SETTINGS:
            if os.path.lexists(f"{folder}/{name}"):
                self._check_file(question, f"{folder}/{name}", f"{path}/{name}", None)
        if os.path.lexists(f"{folder}/commondir") and not _is_a_worktrees(path):
            raise RefusedError(f"{path}/commondir", "a pointer to another repository")

    def _check_hooks(self, source: str, path: str) -> None:
        is_a_folder = os.path.isdir(source) and not os.path.islink(source)
        names = names_below(source) if is_a_folder else [""] * os.path.lexists(source)
        for name in names:
            if not name.endswith(".sample"):
                raise RefusedError(path + name, "a hook")

    def _check_file(self, question: Question, source: str, path: str, earlier: str | None) -> None:
        status = os.lstat(source)
        if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1 or question.is_open(status):
            raise RefusedError(path, "settings that can still be changed unchecked")
        self._check_text(path, _text_of(source), earlier)

    def _check_text(self, path: str, text: bytes, earlier: str | None) -> None:
        try:
            new = settings_in(text)
        except UnreadableError as why:
            raise RefusedError(path, f"a file of settings that {why}") from why
        known = self._settings_at(earlier) if earlier and new else []
        for key, value in new:
            # A submodule names its work tree. Elsewhere, a checkout would write outside.
            work_tree = os.path.realpath(os.path.join(os.path.dirname(path), value))
            is_inside = key == "core.worktree" and any(is_within(work_tree, r) for r in self._roots)
            if (key, value) not in known and not is_inside:
                raise RefusedError(path, f"the setting {key[:100]}")

    def _follow(self, old: str, new: str) -> None:
        """What a repository's settings name moves with it."""
        if old.lower().endswith("/.git") and (status := status_of(old)):
            self._former_names.setdefault(status.st_ino, old)
        for paths in (self._hooks, self._settings):
            if moved := {new + p[len(old) :] for p in paths if p.startswith(f"{old}/")} - paths:
                paths |= moved
                self.version += 1

    def _is_a_setting(self, path: str) -> bool:
        folder, name = os.path.split(path)
        return path in self._settings or (name.lower() in SETTINGS and _is_a_repository(folder))

    def _is_a_hook(self, path: str) -> bool:
        if path.endswith(".sample") and path not in self._hooks:
            return False
        names = path.split("/")
        return any(is_within(path, hooks) for hooks in self._hooks) or any(
            name.lower() == "hooks" and _is_a_repository("/".join(names[:index]))
            for index, name in enumerate(names)
        )

    def _is_a_tracked_hook(self, path: str) -> bool:
        """One in a work tree, and not in a repository."""
        is_named = any(is_within(path, hooks) for hooks in self._hooks)
        is_gits = any(map(_is_a_repository, (*self._folders_to(path), *self._roots)))
        return is_named and not (is_gits or os.path.isdir(path))

    def _is_a_fixed_pointer(self, path: str) -> bool:
        """Git writes one only for a new worktree or submodule."""
        folder, name = os.path.split(path)
        if name.lower() != "commondir":
            return name.lower() == ".git" and folder in self._roots
        if not (_is_a_repository(folder) or os.path.lexists(f"{folder}/HEAD")):
            return False
        return os.path.lexists(path) or not _is_a_worktrees(folder)

    @staticmethod
    def _settings_at(path: str) -> list[Setting]:
        with contextlib.suppress(OSError, UnreadableError):
            return settings_in(_text_of(path)) if os.path.isfile(path) else []
        return []


def _is_a_repository(folder: str, arriving: str = "") -> bool:
    """Without HEAD too: as another's common folder, it needs none."""

    def all_of(*marks: str) -> bool:
        return all(m.lower() == arriving or os.path.lexists(f"{folder}/{m}") for m in marks)

    is_named_so = folder.lower().endswith("/.git")
    return is_named_so or all_of("commondir", "HEAD") or all_of("objects", "refs")


def _is_a_worktrees(folder: str) -> bool:
    repository, holder = os.path.split(os.path.dirname(folder))
    return holder == "worktrees" and _is_a_repository(repository)


def _text_of(path: str) -> bytes:
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        return file.read(MAX_BYTES + 1)
