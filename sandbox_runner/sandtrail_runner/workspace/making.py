"""Makes a workspace that has no folder of the caller's: a disk of the quota's size, if root can."""

import contextlib
import os
import subprocess
from pathlib import Path

from sandtrail.home.layout import Home
from sandtrail.home.locks import locked
from sandtrail.model.errors import SandtrailError, describe
from sandtrail.model.events import is_within
from sandtrail.options.protected import protected_in
from sandtrail.options.sandbox import SandboxOptions
from sandtrail_runner.host import private_mounts
from sandtrail_runner.host.ext4 import empty_disk, lasting_disk


def make_workspace(options: SandboxOptions, home: Home, live_folder: Path) -> None:
    """Unless it has a name, it ends with the sandbox."""
    name, options.lasting_workspace = options.lasting_workspace, None  # no child or copy gets it
    (folder := live_folder / "workspace").mkdir()
    if name:
        folder = _lasting(name, options, home, folder)
    elif options.disk and not os.geteuid():
        with contextlib.suppress(SandtrailError, OSError):  # then the quota is watched
            empty_disk(disk := live_folder / "workspace.ext4", options.disk)
            _mount(disk, folder, "nobarrier", is_new=True)
    if options.caller:
        os.chown(folder, options.caller.uid, options.caller.gid)
    stand_in, options.workspace = options.workspace, str(folder)
    if stand_in:
        _move_the_protection(options, stand_in)


def _lasting(name: str, options: SandboxOptions, home: Home, place: Path) -> Path:
    """It stays what it first became, a folder or a disk. A disk keeps its first size."""
    folder, disk = home.workspaces / name, home.workspace_disks / name
    with home.owner.acting():
        home.workspaces.mkdir(exist_ok=True)
        home.workspace_disks.mkdir(exist_ok=True)
    # With the lock, a second sandbox gets the first one's loop device, and so shares its files.
    with locked(home.workspace_disks, wait=True):
        if disk.exists() and not folder.exists():
            try:
                _mount(disk, place, "discard", is_new=False)
            except OSError as error:
                raise SandtrailError(
                    f"the workspace {name} is a disk, which cannot be mounted ({describe(error)}); "
                    "run the daemon as root"
                ) from error
            options.disk = disk.stat().st_size
            return place
        if options.disk and not os.geteuid() and not folder.exists():
            (draft := disk.with_name(".new")).unlink(missing_ok=True)
            with contextlib.suppress(SandtrailError, OSError):
                lasting_disk(draft, options.disk)
                _mount(draft, place, "discard", is_new=True)
                draft.rename(disk)
                return place
        with home.owner.acting():
            folder.mkdir(exist_ok=True)
        return folder


def _mount(disk: Path, place: Path, option: str, *, is_new: bool) -> None:
    private_mounts.leave_the_hosts_mounts()
    options = f"loop,nosuid,nodev,noinit_itable,{option}"
    done = subprocess.run(
        ["mount", "--no-mtab", "--types", "ext4", "--options", options, disk, place],
        env={"PATH": os.defpath},
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if done.returncode:
        raise OSError(done.stderr.decode(errors="replace").strip().partition("\n")[0])
    if is_new:
        (place / "lost+found").rmdir()
        place.chmod(0o700)


def _move_the_protection(options: SandboxOptions, stand_in: str) -> None:
    """It was worked out for the empty folder that stood in for this one."""
    patterns = [pattern for pattern in options.patterns if pattern.folder == stand_in]
    options.patterns = [pattern for pattern in options.patterns if pattern.folder != stand_in]
    for paths, hides in ((options.read_only, False), (options.hidden, True)):
        given = [f"./{pattern.glob}" for pattern in patterns if pattern.hides == hides]
        found = protected_in(
            options.workspace,
            given + ["."] * (stand_in in paths),
            hides=hides,
            is_for_a_guest=options.capabilities.works_on_copies,
        )
        paths[:] = sorted({*(p for p in paths if not is_within(p, stand_in)), *found.paths})
        options.patterns += found.patterns
