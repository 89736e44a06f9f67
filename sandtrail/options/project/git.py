"""Finds the workspace's repository, and the user's settings that git needs in a sandbox."""

import glob
import os
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import Final

from sandtrail.home.layout import Home
from sandtrail.home.spawning import as_owner
from sandtrail.model.events import is_within
from sandtrail.model.project import Access, Checkout, Project
from sandtrail.options.project.lender import Lender
from sandtrail.options.project.worktrees import guard_worktrees, named_in

SETTINGS: Final = "/etc/gitconfig"
_EXCLUDES: Final = "/etc/gitignore"
# None of these can hold a credential. Without the last four, files would seem changed.
_PASSED_ON: Final = (
    r"^(user\.(name|email)|init\.defaultbranch|core\.(excludesfile|autocrlf|eol)|filter\.lfs\..*)$"
)
_PATIENCE_SECONDS: Final = 5


def add_git(
    project: Project, lender: Lender, home: Home, within: list[str], access: Access | None
) -> None:
    """`within` are the repositories in the workspace. `access` is to one that lies outside."""
    workspace = lender.options.workspace
    settings = _settings(home, workspace)
    excludes = _excludes(home, settings.pop("core.excludesfile", None)) * lender.lends
    # Git cannot read a hidden file. It is to go by the size and time, and add no new one.
    if hidden := [pattern.glob for pattern in lender.options.patterns if pattern.hides]:
        settings |= {"core.checkstat": "minimal", "core.trustctime": "false"}
        below = glob.escape(workspace.removeprefix(_top_of(workspace, lender) or workspace))
        excludes += "".join(f"\n{below}/{text}" for text in hidden if text.isprintable())
        _say_what_hiding_leaves(project, lender, home)
    if excludes:
        project.files[_EXCLUDES], settings["core.excludesfile"] = excludes, _EXCLUDES
    if not shutil.which("git-lfs", path=os.defpath + ":/usr/local/bin") or lender.options.image:
        settings = {key: value for key, value in settings.items() if not key.startswith("filter.")}
    settings["gc.worktreepruneexpire"] = "never"
    top = _top_of(workspace, lender) if access else None
    if access and top and (git_dir := _git_dir_of(project, top, lender, home)):
        common = _common_dir_of(git_dir)
        if not is_within(common, workspace) and _lend(
            project, lender, home, Checkout(top, git_dir), access
        ):
            settings["safe.directory"] = top
            if top != workspace:  # the copies have the times in the index, but other inodes
                settings["core.checkstat"] = "minimal"
            within = [common, *within]
    for repository in within:
        _name_missing_objects(project, lender, repository)
    guard_worktrees(project, lender, within)
    project.files[SETTINGS] = "".join(_setting(key, value) for key, value in settings.items())


def _say_what_hiding_leaves(project: Project, lender: Lender, home: Home) -> None:
    workspace, paths = lender.options.workspace, lender.options.hidden
    if not paths or workspace in paths or f"{workspace}/.git" in paths:
        return
    if listed := _git(home, workspace, "--literal-pathspecs", "ls-files", "-z", "--", *paths):
        first, *others = listed.split("\0")[:-1]
        more = f" (and {len(others):,} more)" * bool(others)
        project.notes.append(
            f"{first}{more} is hidden, but git tracks it, and its history is still in .git; "
            "if git cannot read it, run `git update-index --skip-worktree` on it outside"
        )


def _name_missing_objects(project: Project, lender: Lender, repository: str) -> None:
    """Warn of a repository's alternates. They are not lent, as a sandbox could name any."""
    objects = named_in(f"{repository}/objects/info/alternates", f"{repository}/objects")
    if objects and not lender.is_shown(objects) and len(project.notes) < 3:
        project.notes.append(
            f"{repository} borrows objects from {objects}, which git will not find; run "
            f"`git repack -a -d` outside, or add --mount {objects}:ro"
        )


def _lend(project: Project, lender: Lender, home: Home, checkout: Checkout, access: Access) -> bool:
    options, top, common = lender.options, checkout.top, _common_dir_of(checkout.git_dir)
    workspace = options.workspace
    if lender.is_shown(top) and lender.is_shown(common):
        return False
    if top != workspace and not _belongs_to(checkout, workspace, home):
        return False
    if workspace in options.read_only:
        access = "read-only"
    has_room = top == workspace or (project.host_path and _has_room_for_a_copy(lender, top))
    if (
        options.capabilities.works_on_copies  # it would merge two copies of one index
        or not has_room
        or (home.system and is_within(workspace, common))
        or not lender.lend("git", common, access)
    ):
        cure = f"--workspace {top}" if top != workspace else "a clone of it"
        project.notes.append(f"git will not find the repository at {common}; use {cure}")
        return False
    if top != workspace:
        lender.loan("git").checkout = checkout
        lender.loan("git").env["GIT_DISCOVERY_ACROSS_FILESYSTEM"] = "1"
    return True


def _has_room_for_a_copy(lender: Lender, top: str) -> bool:
    return lender.is_free(top) and not lender.is_shown(f"{top}/.git")


def _belongs_to(checkout: Checkout, workspace: str, home: Home) -> bool:
    """A folder that the repository ignores is a project of its own."""
    arguments = [f"--git-dir={checkout.git_dir}", f"--work-tree={checkout.top}"]
    return _git(home, workspace, *arguments, "check-ignore", "--no-index", workspace) == ""


def _top_of(workspace: str, lender: Lender) -> str | None:
    """Not the user's home, which some keep in git, and not someone else's repository."""
    folder, owner = workspace, os.stat(workspace).st_uid
    user_folder = os.path.realpath(lender.user_folder)
    while not os.path.lexists(f"{folder}/.git"):
        folder = os.path.dirname(folder)
        if is_within(user_folder, folder):
            return None
    return folder if os.lstat(f"{folder}/.git").st_uid == owner else None


def _git_dir_of(project: Project, top: str, lender: Lender, home: Home) -> str | None:
    """A sandbox may have written `.git`, so a repository that it names has to name it back."""
    dot_git = f"{top}/.git"
    if os.path.islink(dot_git):
        return None
    if os.path.isdir(dot_git):
        return dot_git
    if not (git_dir := named_in(dot_git, top)) or not os.path.isfile(f"{git_dir}/HEAD"):
        return None
    if is_within(git_dir, top):
        return None
    if _common_dir_of(git_dir) != git_dir:
        is_named, cure = named_in(f"{git_dir}/gitdir", git_dir) == dot_git, "git worktree repair"
    else:
        named = _git(home, "/", "config", "--file", f"{git_dir}/config", "core.worktree")
        is_named = bool(named) and os.path.realpath(Path(git_dir, str(named).rstrip("\n"))) == top
        cure = f"git config core.worktree {shlex.quote(top)}"
    if not (is_named or lender.is_shown(git_dir)):
        project.notes.append(
            f"git will not find the repository at {git_dir}, which does not name {top} as its "
            f"work tree; if it is this project's, run `{cure}` outside"
        )
    return git_dir if is_named else None


def _common_dir_of(git_dir: str) -> str:
    above, name = os.path.split(os.path.dirname(git_dir))
    return above if name == "worktrees" and os.path.isdir(f"{above}/objects") else git_dir


def _settings(home: Home, workspace: str) -> dict[str, str]:
    """The user's own git settings. A repository's are in the sandbox, which may write them."""
    listed = _git(home, workspace, "config", "--null", "--show-scope", "--get-regexp", _PASSED_ON)
    words = (listed or "").split("\0")
    pairs = (
        entry.partition("\n")
        for scope, entry in zip(words[::2], words[1::2], strict=False)
        if scope in ("system", "global", "command")
    )
    settings = {key: value for key, _, value in pairs if value}
    for key, variable in (("user.name", "GIT_AUTHOR_NAME"), ("user.email", "GIT_AUTHOR_EMAIL")):
        if (value := os.environ.get(variable)) and value.isprintable():
            settings[key] = value
    return settings


def _excludes(home: Home, chosen: str | None) -> str:
    """The user's global ignore patterns, without which `git add .` would commit too much."""
    config = os.environ.get("XDG_CONFIG_HOME") or f"{home.owner.folder}/.config"
    path = chosen or f"{config}/git/ignore"
    path = f"{home.owner.folder}{path[1:]}" if path.startswith("~/") else path
    if not (os.path.isabs(path) and os.path.isfile(path) and os.access(path, os.R_OK)):
        return ""
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        return "".join(line for line in file.readlines(256 * 1024) if not line.startswith("#"))


def _setting(key: str, value: str) -> str:
    section, *subsection, name = key.split(".")
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})
    heading = " ".join([section, *(f'"{word}"' for word in subsection[:1])])
    return f'[{heading}]\n\t{name} = "{value.translate(escapes)}"\n'


def _git(home: Home, folder: str, *arguments: str) -> str | None:
    """Run git on the host. Only for commands that run no program from a repository's settings."""
    if not (git := shutil.which("git", path=os.defpath + ":/usr/local/bin")):
        return None
    try:
        done = subprocess.run(
            [git, "-c", "core.fsmonitor=false", *arguments],
            cwd=folder,
            env=os.environ | {"HOME": str(home.owner.folder)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PATIENCE_SECONDS,
            **as_owner(home),
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout.decode(errors="replace") if done.returncode < 2 else None
