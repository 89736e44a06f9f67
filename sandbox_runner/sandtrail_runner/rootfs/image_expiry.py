"""Removes pulled images that nothing has used for a month."""

import contextlib
import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Final

from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail.options.images.pulling import cache_of, place_of
from sandtrail.options.snapshots import original_options, snapshot_names

UNUSED_DAYS: Final = 30


def hold(download: Path) -> None:
    """Until this process ends, and its sandbox with it."""
    fcntl.flock(os.open(download, os.O_RDONLY), fcntl.LOCK_SH)


def remove_unused(home: Home, unpacked: Callable[[Path], Path]) -> None:
    """Each start sets the time of the `unpacked` folder."""
    try:
        images = [original_options(home, name).image for name in snapshot_names(home)]
    except (SandtrailError, OSError):
        return  # a snapshot that cannot be read may need any of them
    needed = {place_of(image, home) for image in images if image}
    for download in set(cache_of(home).glob("[0-9a-f]" * 64 + "*")) - needed:
        with contextlib.suppress(OSError):  # it is in use, or another start has removed it
            _remove_if_unused(download, unpacked(download))


def _remove_if_unused(download: Path, folder: Path) -> None:
    lock = os.open(download, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        paths = [path for path in (folder, download) if path.exists()]
        if time.time() - paths[0].stat().st_mtime > UNUSED_DAYS * 86400:
            # Moved first, so that no start can find half of an image.
            trash = Path(tempfile.mkdtemp(dir=folder.parent))
            for path in paths:
                path.rename(trash / path.name)
            shutil.rmtree(trash, ignore_errors=True)
    finally:
        os.close(lock)
