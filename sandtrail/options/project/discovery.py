"""Adds the project to the options of a caller who is on this machine."""

import glob
import os

from sandtrail.home.layout import Home
from sandtrail.model.events import WORKSPACE, is_within
from sandtrail.model.project import WITHOUT_THE_VENV, Access, Project
from sandtrail.options.project.caches import lend_caches
from sandtrail.options.project.git import add_git
from sandtrail.options.project.installations import interpreter_of
from sandtrail.options.project.lender import Lender
from sandtrail.options.project.places import is_plain, obstacle_to_the_host_path
from sandtrail.options.project.scan import scan_workspace
from sandtrail.options.project.toolchains import lend_toolchains
from sandtrail.options.sandbox import SandboxOptions


def add_project(
    options: SandboxOptions, home: Home, *, lends: bool, repository: Access | None
) -> None:
    project = options.project = Project(options.workspace)
    workspace = options.workspace
    is_named = is_within(workspace, str(home.path))
    if not is_named and workspace != WORKSPACE:
        if obstacle := obstacle_to_the_host_path(options) or _mount_around(options, home):
            project.notes.append(
                f"the workspace is only at {WORKSPACE}, because the sandbox needs {obstacle} for "
                "something else; move the project if its files name their own path"
            )
        else:
            project.host_path = workspace
    lender = Lender(options, home, project.host_path, lends=lends)
    found = scan_workspace(workspace)
    project.repositories = found.repositories
    is_hidden = workspace in options.hidden
    add_git(
        project, lender, home, found.repositories, None if is_hidden or not lends else repository
    )
    search_path = [os.path.normpath(folder) for folder in os.get_exec_path()]
    search_path = [folder for folder in dict.fromkeys(search_path) if is_plain(folder)]
    if options.has_the_hosts_root:  # they need the host's libraries
        if lends:
            added = lend_toolchains(lender, search_path, found.venvs)
            search_path = list(dict.fromkeys(added + search_path))
            project.search_path = [
                folder
                for folder in search_path
                if ":" not in folder and (real := lender.real(folder)) and lender.is_shown(real)
            ]
            lend_caches(lender, project.search_path)
        project.unlent_path = [f for f in search_path if f not in project.search_path]
    project.loans = lender.loans()
    project.notes += lender.notes
    plain = (p.glob for p in options.patterns if p.hides and not glob.has_magic(p.glob))
    if absent := [name for name in plain if not os.path.lexists(f"{workspace}/{name}")]:
        project.notes.append(f"nothing is at {', '.join(absent[:5])} yet; it is hidden once it is")
    _spare_the_venvs(project, lender, found.venvs)


def _mount_around(options: SandboxOptions, home: Home) -> str | None:
    """In system mode, no mount can lie in another."""
    places = (mount.destination for mount in options.mounts if home.system)
    return next((place for place in places if options.workspace.startswith(f"{place}/")), None)


def _spare_the_venvs(project: Project, lender: Lender, venvs: list[str]) -> None:
    for venv in {f"{lender.options.workspace}/.venv", *venvs}:
        python = interpreter_of(venv) if venv.endswith("/.venv") else None
        real = python and lender.real(python, through_the_workspace=True)
        if real and not real.startswith("/usr/"):
            project.venvs_need.append(real)
            project.env |= {} if lender.is_shown(real) else WITHOUT_THE_VENV
