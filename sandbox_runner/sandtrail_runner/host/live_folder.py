"""A running sandbox's folder in the home. Whoever holds its lock owns its name."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from sandtrail.home.layout import Home
from sandtrail.home.locks import REAL_FOLDER, locked
from sandtrail.model.errors import SandtrailError
from sandtrail_runner.host import cgroups, private_mounts


@contextlib.contextmanager
def claimed(folder: Path, siblings: str, remove: Callable[[Path], None]) -> Iterator[Path]:
    """Make and lock a folder, and remove it afterwards. First remove those of killed recorders."""
    with contextlib.ExitStack() as held:
        with locked(folder.parent, wait=True):
            for other in folder.parent.glob(siblings):
                with contextlib.suppress(OSError), locked(other, wait=False, flags=REAL_FOLDER):
                    remove(other)
            try:
                folder.mkdir(mode=0o700)
            except FileExistsError as error:
                raise SandtrailError(
                    f"a sandbox named {folder.name} is already running; choose another name"
                ) from error
            held.enter_context(locked(folder, wait=False))
        held.callback(remove, folder)
        yield folder


def live_folder(home: Home, name: str) -> contextlib.AbstractContextManager[Path]:
    return claimed(home.live / name, "*", lambda folder: _remove(home, folder))


def _remove(home: Home, folder: Path) -> None:
    with contextlib.suppress(OSError):
        names = os.listdir(folder)  # one of them is the sandbox's id
        with home.owner.acting():
            for name in names:
                home.switch_of(name).unlink(missing_ok=True)
    cgroups.remove_listed(folder)
    private_mounts.unmount(folder / "workspace")  # it may be a disk that is to last
    shutil.rmtree(folder, ignore_errors=True)
    for written in filter(Path.exists, (folder / "workspace", folder / "checkout")):
        with contextlib.suppress(OSError):  # the sandbox closed some of its folders
            written.chmod(0o700)
            for parent, children, _ in os.walk(written):
                for child in (Path(parent, name) for name in children):
                    if not child.is_symlink():
                        child.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)
