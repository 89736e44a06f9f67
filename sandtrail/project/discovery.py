"""Adds the project to the options of a caller who is on this machine."""

import os

from sandtrail.events import WORKSPACE
from sandtrail.home import Home
from sandtrail.project.caches import lend_caches
from sandtrail.project.git import add_git
from sandtrail.project.installations import interpreter_of
from sandtrail.project.lender import Lender
from sandtrail.project.model import WITHOUT_THE_VENV, Project
from sandtrail.project.places import is_plain, obstacle_to_the_host_path
from sandtrail.project.toolchains import lend_toolchains
from sandtrail.settings.options import SandboxOptions, is_within


def add_project(options: SandboxOptions, home: Home, *, lends: bool) -> None:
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
    lender = Lender(options, home, project.host_path)
    add_git(project, lender, home, lends=lends)
    search_path = [os.path.normpath(folder) for folder in os.get_exec_path()]
    search_path = [folder for folder in dict.fromkeys(search_path) if is_plain(folder)]
    if not options.image and options.backend != "firecracker":  # they need the host's libraries
        if lends:
            search_path = list(dict.fromkeys(lend_toolchains(lender, search_path) + search_path))
            project.search_path = [
                folder
                for folder in search_path
                if ":" not in folder and (real := lender.real(folder)) and lender.is_shown(real)
            ]
            lend_caches(lender, project.search_path)
        project.unlent_path = [f for f in search_path if f not in project.search_path]
    project.loans = lender.loans()
    _spare_the_venv(project, lender)


def _mount_around(options: SandboxOptions, home: Home) -> str | None:
    """In system mode, no mount can lie in another."""
    places = (mount.destination for mount in options.mounts if home.system)
    return next((place for place in places if options.workspace.startswith(f"{place}/")), None)


def _spare_the_venv(project: Project, lender: Lender) -> None:
    python = interpreter_of(f"{lender.options.workspace}/.venv")
    real = python and lender.real(python, through_the_workspace=True)
    if real and not real.startswith("/usr/"):
        project.venv_needs = real
        project.env |= {} if lender.is_shown(real) else WITHOUT_THE_VENV
