"""Disks and the initramfs, made without root and without mounting."""

import os
import stat
import subprocess
from collections.abc import Mapping
from pathlib import Path

from sandtrail.model.errors import SandtrailError
from sandtrail_runner.host.ext4 import make_ext4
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
            make_ext4(draft, sum(sizes) * 11 // 10 + 32 * 2**20, *options)
            draft.chmod(0o444)  # Firecracker runs as a user of its own
            draft.rename(disk)
        finally:
            draft.unlink(missing_ok=True)
    return disk
