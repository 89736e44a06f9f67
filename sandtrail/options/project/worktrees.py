"""Keeps git from forgetting the worktrees that a sandbox cannot see, and keeps them unseen."""

import glob
import os
import re
from collections.abc import Iterator
from typing import Final

from sandtrail.model.events import is_within
from sandtrail.model.project import Project
from sandtrail.options.project.lender import Lender
from sandtrail.options.project.places import is_plain
from sandtrail.options.project.scan import is_a_repository

_OUT_OF_SIGHT: Final = "This worktree is outside the sandbox.\n"
_MAX_WORKTREES: Final = 200
_MAX_SUBMODULES: Final = 1000
_GITS_OWN: Final = re.compile(
    r"\w*HEAD|\w+_(EDIT)?MSG|config(\.worktree)?|description|packed-refs|shallow|index|gc\.\w+"
    r"|objects|refs|reftable|logs|hooks|info|worktrees|modules|branches|remotes|lfs|rr-cache"
)


def guard_worktrees(project: Project, lender: Lender, repositories: list[str]) -> None:
    """Git forgets a worktree whose `.git` it cannot see. So a stand-in goes there, or, where that
    cannot be, the repository's record of the worktree is closed."""
    records = [
        (repository, record)
        for repository in dict.fromkeys(repositories)
        for git_dir in _with_its_submodules(repository)
        for record in _folders(f"{git_dir}/worktrees")
    ]
    for repository, record in records[:_MAX_WORKTREES]:
        dot_git = named_in(f"{record}/gitdir", record)
        if dot_git and dot_git.endswith("/.git") and os.path.isfile(dot_git):
            _guard(project, lender, repository, record, dot_git)


def named_in(file: str, folder: str) -> str | None:
    """The real path that a file of git's holds, relative to `folder`."""
    if not os.path.isfile(file) or not os.access(file, os.R_OK):
        return None
    with open(file, "rb") as opened:
        text = os.fsdecode(opened.readline(4096)).removeprefix("gitdir: ").rstrip("\r\n")
    return os.path.realpath(os.path.join(folder, text)) if text.isprintable() else None


def _guard(project: Project, lender: Lender, repository: str, record: str, dot_git: str) -> None:
    workspace, loan = lender.options.workspace, lender.loan("git")
    tree, checkout = os.path.dirname(dot_git), loan.checkout
    is_among_gits_files = is_within(tree, repository) and not is_within(repository, workspace)
    if is_among_gits_files:
        _hide_all_but_gits_own(lender, repository)
    if tree == (checkout.top if checkout else project.host_path):
        return
    if is_among_gits_files and not is_within(tree, workspace):
        is_hidden = any(is_within(tree, path) for path in loan.hidden)
        loan.hidden += [tree] * (not is_hidden)
    elif lender.is_shown(dot_git):
        return
    if lender.is_free(dot_git) and not (checkout and is_within(dot_git, checkout.top)):
        project.files[dot_git] = _OUT_OF_SIGHT
    elif tree != workspace and record.isprintable():
        closed = lender.options.read_only if is_within(record, workspace) else project.guarded
        closed.append(record)


def _hide_all_but_gits_own(lender: Lender, repository: str) -> None:
    """A bare repository that holds its worktrees is a folder where people keep other things too."""
    loan, workspace = lender.loan("git"), lender.options.workspace
    for name in sorted(os.listdir(repository)):
        path = f"{repository}/{name}"
        is_needed = _GITS_OWN.fullmatch(name) or is_within(workspace, path)
        if not (is_needed or os.path.islink(path) or path in loan.hidden) and is_plain(path):
            loan.hidden.append(path)


def _with_its_submodules(repository: str) -> Iterator[str]:
    """A submodule's name can have slashes, and each worktree has submodules of its own."""
    pending = [repository]
    for _ in range(_MAX_SUBMODULES):
        if not pending:
            return
        if is_a_repository(folder := pending.pop()):
            yield folder
            for holder in (folder, *_folders(f"{folder}/worktrees")):
                pending += _folders(f"{holder}/modules")
        else:
            pending += _folders(folder)


def _folders(folder: str) -> list[str]:
    found = (f"{folder}/{n[:-1]}" for n in glob.glob("*/", root_dir=folder, include_hidden=True))
    return sorted(path for path in found if os.path.realpath(path) == path)
