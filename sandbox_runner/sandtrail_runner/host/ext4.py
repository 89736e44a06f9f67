"""Makes an ext4 file system in a sparse file. That needs no root."""

import os
import shutil
import subprocess
from pathlib import Path

from sandtrail.model.errors import SandtrailError


def empty_disk(path: Path, size: int) -> None:
    make_ext4(path, size, "-i", "8192", "-O", "^has_journal,^resize_inode,sparse_super2")


def lasting_disk(path: Path, size: int) -> None:
    """With a journal, so that it comes through a crash of the host."""
    lazily = "lazy_itable_init,lazy_journal_init,nodiscard"
    make_ext4(path, size, "-i", "8192", "-j", "-O", "^resize_inode,sparse_super2", "-E", lazily)


def make_ext4(path: Path, size: int, *options: str) -> None:
    search = os.environ.get("PATH", "") + ":/usr/sbin:/sbin"
    if not (program := shutil.which("mke2fs", path=search)):
        raise SandtrailError("disks are made with mke2fs; `apt install e2fsprogs`")
    with path.open("xb") as file:
        file.truncate(size)
    # Named features only: the host's defaults may be newer than the guest's kernel.
    features = "extent,flex_bg,uninit_bg,dir_nlink,extra_isize,huge_file,large_file"
    fixed = ["-qF", "-b4096", "-I256", "-m0", "-O", features, "-E", "lazy_itable_init,nodiscard"]
    done = subprocess.run(
        [program, *fixed, *options, path], env={"MKE2FS_CONFIG": os.devnull}, capture_output=True
    )
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise SandtrailError(f"cannot make a disk ({cause}); is there room in {path.parent}?")
