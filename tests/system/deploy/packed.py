"""The runtime as the image's build packs it for a node."""

import shutil
import subprocess
import sys

from tests.system.deploy.tools import DEPLOY


def pack(folder):
    subprocess.run([sys.executable, DEPLOY / "kubernetes/pack_runtime.py", folder], check=True)
    return folder


def another_version(packed, folder):
    """The same code, under the folder's name. Its large parts are links, which are quick to copy."""
    folder.mkdir()
    for part in packed.iterdir():
        if part.is_dir():
            (folder / part.name).symlink_to(part)
        else:
            shutil.copy(part, folder)
    (folder / "version").write_text(folder.name)
    return folder
