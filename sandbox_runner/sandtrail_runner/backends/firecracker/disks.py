"""Disks and the initramfs, made without root and without mounting."""

import os
import shutil
import stat
import subprocess
from collections.abc import Mapping
from pathlib import Path

from sandtrail.model.errors import SandtrailError
from sandtrail_runner.rootfs.unpacking import walk


def initramfs(files: Mapping[str, bytes]) -> bytes:
    """In cpio's "newc" form. The kernel takes several of these joined together."""
    folders = sorted({str(folder) for name in files for folder in Path(name).parents} - {"."})
    entries = [
        *((name, stat.S_IFDIR, b"") for name in folders),
        *((name, stat.S_IFREG, content) for name, content in files.items()),
        ("TRAILER!!!", 0, b""),
    ]
    parts = []
    for number, (name, kind, content) in enumerate(entries, 1):
        fields = [number, kind | 0o755, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0]
        header = f"070701{''.join(f'{field:08x}' for field in fields)}{name}\0".encode()
        parts += [header, bytes(-len(header) % 4), content, bytes(-len(content) % 4)]
    return b"".join(parts)


def empty_disk(path: Path, size: int) -> None:
    _mke2fs(path, size, "-i", "8192", "-O", "^has_journal,^resize_inode,sparse_super2")


def copy_disk(source: Path, place: Path) -> None:
    command = ["cp", "--sparse=always", "--", str(source), str(place)]
    done = subprocess.run(command, env={"PATH": os.defpath}, capture_output=True)
    if done.returncode:
        raise SandtrailError(done.stderr.decode(errors="replace").strip())


def disk_of(root: Path) -> Path:
    """The disk beside a cached root folder, made if it is new."""
    disk = root.with_suffix(".ext4")
    if not disk.exists():
        sizes = [status.st_size + 8192 for _, status in walk(root)]
        draft = root.with_suffix(f".{os.urandom(6).hex()}")
        try:
            options = ["-N", str(len(sizes) + 1000), "-O", "^has_journal", "-d", str(root)]
            _mke2fs(draft, sum(sizes) * 11 // 10 + 32 * 2**20, *options)
            draft.chmod(0o444)  # Firecracker runs as a user of its own
            draft.rename(disk)
        finally:
            draft.unlink(missing_ok=True)
    return disk


def _mke2fs(path: Path, size: int, *options: str) -> None:
    search = os.environ.get("PATH", "") + ":/usr/sbin:/sbin"
    if not (program := shutil.which("mke2fs", path=search)):
        raise SandtrailError("a microVM's disks are made with mke2fs; `apt install e2fsprogs`")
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
