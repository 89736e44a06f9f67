"""Turns a project into mounts, links, folders and variables."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Final

from sandtrail.model.errors import SandtrailError, describe
from sandtrail.model.events import is_within, recorded_path
from sandtrail.model.project import Loan, Project
from sandtrail.options.checks import Mount
from sandtrail.options.project.places import is_at_its_own_path
from sandtrail.options.sandbox import SandboxOptions

if TYPE_CHECKING:
    from sandtrail_runner.rootfs.checkout import CheckoutCopy

# These go straight into the default root, which spares a mount each.
_OF_THE_ROOT: Final = ("/etc/gitconfig", "/etc/gitignore", "/etc/npmrc", "/etc/uv/uv.toml")


@dataclass
class ProjectMounts:
    lent: list[Mount] = field(default_factory=list)  # from the host
    made: list[Mount] = field(default_factory=list)  # from the live folder
    layers: list[str] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    root_files: dict[str, str] = field(default_factory=dict)


def move_mounts_into_the_workspace(options: SandboxOptions) -> None:
    """Move a mount from below the host path to below /workspace, so that it shows in both."""
    if not (project := options.project):
        return
    read_only = [path for path, access in project.lent().items() if access == "read-only"]

    def is_needless(mount: Mount) -> bool:
        is_lent = mount.read_only and any(is_within(mount.source, path) for path in read_only)
        return is_at_its_own_path(mount) and (is_lent or mount.source == project.host_path)

    options.mounts = [
        Mount(mount.source, recorded_path(mount.destination, project.host_path), mount.read_only)
        for mount in options.mounts
        if not is_needless(mount)
    ]


def prepare_checkout(
    options: SandboxOptions, others: list[Mount], live_folder: Path, uid: int, gid: int
) -> "CheckoutCopy | None":
    """Copy the rest of the work tree. If that fails, the sandbox goes without the repository."""
    project = options.project or Project()
    for loan in [loan for loan in project.loans if loan.checkout]:
        from sandtrail_runner.rootfs.checkout import CheckoutCopy  # start-up time counts

        assert loan.checkout
        folder, top = live_folder / "checkout", loan.checkout.top
        try:
            taken = _make_room(folder, top, project, others)
            if not project.is_withheld:
                return CheckoutCopy(loan.checkout, folder, taken, uid, gid)
        except (SandtrailError, OSError) as error:
            cause = describe(error)
            if options.snapshot:
                raise SandtrailError(f"the snapshot needs the repository {top}: {cause}") from error
            project.notes.append(f"git will not find {top} ({cause}); use --workspace {top}")
            project.withdraw(loan)
    return None


def _make_room(copy: Path, top: str, project: Project, others: list[Mount]) -> list[str]:
    """Whatever goes below the copy gets its place first, so that no tracked link is in its way."""
    is_a_folder = {mount.destination: os.path.isdir(mount.source) for mount in others}
    is_a_folder |= {path: os.path.isdir(path) for path in project.lent()}
    is_a_folder |= {project.source: True}
    links: dict[str, str] = {}
    for loan in project.loans:
        is_a_folder |= dict.fromkeys(loan.files, False) | dict.fromkeys(loan.folders, True)
        links |= loan.links
    taken = [place for place in (*is_a_folder, *links) if place.startswith(f"{top}/")]
    for place in taken:
        (inside := copy / place[len(top) + 1 :]).parent.mkdir(parents=True, exist_ok=True)
        if place in links:
            inside.symlink_to(links[place])
        else:
            inside.mkdir(exist_ok=True) if is_a_folder[place] else inside.touch()
    return [place[len(top) + 1 :] for place in taken]


def project_mounts(options: SandboxOptions, live_folder: Path) -> ProjectMounts:
    project = options.project or Project()
    found, files = ProjectMounts(env=dict(project.env)), dict(project.files)
    for loan in project.loans:
        _add_loan(found, loan, project, live_folder)
        files |= loan.files
    found.lent += (Mount(_stand_in(p, project, live_folder), p, True) for p in project.guarded)
    for top in (f"{loan.checkout.top}/" for loan in project.loans if loan.checkout):
        found.links = {
            place: text for place, text in found.links.items() if not place.startswith(top)
        }
        found.folders = [folder for folder in found.folders if not folder.startswith(top)]
    for number, (place, text) in enumerate(files.items()):
        if options.agent and place in options.agent.files:
            continue
        if options.has_the_hosts_root and place in _OF_THE_ROOT:
            found.root_files[place] = text
        else:
            (file := live_folder / f"project-file-{number}").write_text(text)
            file.chmod(0o644)
            found.made.append(Mount(str(file), place, read_only=True))
    return found


def _add_loan(found: ProjectMounts, loan: Loan, project: Project, live_folder: Path) -> None:
    if loan.checkout:
        found.made.append(Mount(str(live_folder / "checkout"), loan.checkout.top))
    for path, access in loan.paths.items():
        found.lent.append(Mount(_stand_in(path, project, live_folder), path, access != "writable"))
        found.layers += [path] * (access == "layered")
    for path in loan.hidden:
        is_a_folder = os.path.isdir(_stand_in(path, project, live_folder))
        empty = live_folder / ("empty" if is_a_folder else "empty-file")
        empty.mkdir(exist_ok=True) if is_a_folder else empty.touch()
        found.made.append(Mount(str(empty), path, read_only=True))
    found.links |= loan.links
    found.folders += loan.folders
    found.env |= loan.env


def _stand_in(path: str, project: Project, live_folder: Path) -> str:
    """A snapshot restores only with its mounts, so what is withheld is there, and empty."""
    if not project.is_withheld:
        return path
    empty = live_folder / "withheld" / path.lstrip("/")
    empty.parent.mkdir(parents=True, exist_ok=True)
    empty.touch() if os.path.isfile(path) else empty.mkdir(exist_ok=True)
    return str(empty)
