"""Checks the project that a local user sent. The runtime makes its places as root."""

import os

from sandtrail.model.errors import AccessError, SandtrailError
from sandtrail.model.events import is_within
from sandtrail.model.project import MAX_LENT_PATHS, Project
from sandtrail.options.checks import checked_env
from sandtrail.options.project.places import (
    SYSTEM_FOLDERS,
    is_plain,
    obstacle_to,
    obstacle_to_the_host_path,
)
from sandtrail.options.sandbox import SandboxOptions
from sandtrail_runner.host.rights import acting_as


def check_project(project: Project, options: SandboxOptions) -> None:
    """Whether the caller may read what it lends is left to the kernel, when that is pinned."""
    lent, loans = [path for loan in project.loans for path in loan.paths], project.loans
    links = [place for loan in loans for place in loan.links]
    files = [*project.files, *(place for loan in loans for place in loan.files)]
    folders = [folder for loan in loans for folder in loan.folders]
    hidden = [path for loan in loans for path in loan.hidden]
    checkouts = [loan.checkout for loan in loans if loan.checkout]
    places = [*lent, *links, *files, *folders, *(checkout.top for checkout in checkouts)]
    covers = [*hidden, *project.guarded]
    others = [*project.search_path, *project.unlent_path, *(c.git_dir for c in checkouts)]
    if len(places + covers + others) > 10 * MAX_LENT_PATHS or len(checkouts) > 1:
        raise SandtrailError("that is too much to lend; use --no-lend")
    texts = (text for loan in loans for text in loan.links.values())
    if not all(map(is_plain, places + covers + others)) or not all(map(str.isprintable, texts)):
        raise SandtrailError("what is lent must have plain absolute paths")
    for env in (project.env, *(loan.env for loan in loans)):
        checked_env(env)
    _check_the_host_path(project, options)

    # Below one of these, a link of the caller's could lead root anywhere.
    theirs = [*lent, *links, *files, *(mount.destination for mount in options.mounts)]
    theirs += [*SYSTEM_FOLDERS, *filter(None, [project.host_path])]
    for place in (*places, *filter(None, [project.host_path])):
        around = (other for other in theirs if other != place and is_within(place, other))
        obstacle = obstacle_to(place, options) or next(around, None)
        if obstacle and not (place == project.host_path and obstacle in SYSTEM_FOLDERS):
            raise AccessError(f"refused: {place} cannot be lent beside {obstacle}; use --no-lend")
    if len(set(lent + links + files + folders)) != len(lent + links + files + [*set(folders)]):
        raise AccessError("refused: two things are lent at one path; use --no-lend")
    with acting_as(options.caller):
        for path in covers:
            is_there = os.path.realpath(path) == path and os.path.exists(path)
            if not (is_there and any(is_within(path, folder) for folder in lent)):
                raise AccessError(f"refused: {path} is not within what is lent")
    for loan in loans:
        if loan.checkout and not (
            project.host_path
            and project.host_path.startswith(f"{loan.checkout.top}/")
            and any(is_within(loan.checkout.git_dir, path) for path in loan.paths)
        ):
            raise AccessError("refused: that repository is not the workspace's")


def _check_the_host_path(project: Project, options: SandboxOptions) -> None:
    is_the_workspaces = project.host_path == options.workspace
    if project.host_path and (not is_the_workspaces or obstacle_to_the_host_path(options)):
        raise AccessError("refused: the workspace cannot be at that path")
    project.source, project.is_withheld, project.notes = (
        options.workspace,
        False,
        project.notes[:10],
    )
