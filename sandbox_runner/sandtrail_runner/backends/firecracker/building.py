"""`sandtrail guest`: builds what a microVM boots. Its argument is the options, as JSON."""

import contextlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from sandtrail.home.config import load_config
from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError, describe
from sandtrail.model.text import printable
from sandtrail_runner.backends.firecracker import debian, disks, kernel
from sandtrail_runner.rootfs.guest import GuestFiles
from sandtrail_runner.rootfs.images import image_root
from sandtrail_runner.rootfs.unpacking import ImageError

_MAX_KERNEL_BYTES: Final = 2**30
# Each driver, and a name that is in the kernel if it is built in.
_DRIVERS: Final = {
    "virtio_mmio": b"\0virtio_mmio_device\0",
    "virtio_blk": b"\0virtio_blk_vq\0",
    "virtio_net": b"\0virtnet_info\0",
    "vmw_vsock_virtio_transport": b"\0virtio_vsock\0",
    "overlay": b"\0ovl_fs\0",
    "ext4": b"\0ext4_sb_info\0",
}


def _say(message: str) -> None:
    print(f"sandtrail: {printable(message)}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def _replacing(folder: Path) -> Iterator[tuple[Path, Path]]:
    """A draft that takes the folder's place if all goes well, and room to work in."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as name:
        draft = Path(name, "draft")
        draft.mkdir()
        yield draft, Path(name)
        if folder.exists():
            folder.rename(Path(name, "old"))
        draft.rename(folder)


def _build_kernel(guest: GuestFiles, given: str | None, modules: str | None) -> None:
    with _replacing(guest.kernel.parent) as (draft, scratch):
        if not given:
            _say(f"downloading {debian.KERNEL_PACKAGE} (about 30 MB)")
        source = image = Path(given) if given else debian.download_kernel(scratch)
        if source.suffix.lower() == ".deb":
            debian.unpack(source, unpacked := scratch / "package")
            image, modules = next(unpacked.rglob("vmlinu[xz]*"), source), modules or str(unpacked)
        try:
            with image.open("rb") as file:
                elf = kernel.elf_of(file.read(_MAX_KERNEL_BYTES))
            release = kernel.release_of(elf)
            folder = Path(modules or f"/lib/modules/{release}")
            found = kernel.modules_in_order(folder, [*_DRIVERS, "virtio_rng"])
            for driver, trace in _DRIVERS.items():
                if trace not in elf and not any(f"-{driver}.ko" in name for name in found):
                    raise SandtrailError(f"{driver} is neither in it nor among --modules")
        except SandtrailError as error:
            raise SandtrailError(
                f"cannot use the kernel {source.name}: {error}; "
                "leave out --kernel to get the distribution's"
            ) from error
        (draft / guest.kernel.name).write_bytes(elf)
        (draft / guest.modules.name).write_bytes(
            disks.initramfs({f"modules/{name}": module for name, module in found.items()})
        )
        (draft / "release").write_text(release)


def _build_default_root(guest: GuestFiles) -> None:
    with _replacing(guest.root.parent) as (draft, scratch):
        _say("downloading and unpacking the root: a shell, coreutils, git, curl, Python (60 MB)")
        debian.build_root(draft / guest.root.name, scratch)
        _say("making its disk")
        disks.disk_of(draft / guest.root.name)


def build(given: str | None, modules: str | None, image: str | None, rebuild: bool) -> None:
    if os.uname().machine != "x86_64":
        raise SandtrailError("the microVM's guest is for x86-64 only; use another back end")
    home = Home.open()
    guest = GuestFiles(load_config(home.config), home)
    if home.owner.behind_sudo:  # for good, so that apt and mke2fs run as the user too
        os.setgid(home.owner.gid)
        os.setuid(home.owner.uid)
    os.umask(0o022)
    if given or rebuild or not guest.kernel.exists():
        _build_kernel(guest, given, modules)
    if image:
        _say(f"making a disk of {image}")
        disks.disk_of(image_root(Path(image), home, [], home.live)[0])
    elif rebuild or not guest.root.exists():
        _build_default_root(guest)
    _say(f"the guest is ready, with Linux {guest.release()}, in {guest.folder}")
    if not shutil.which(load_config(home.config).firecracker or "firecracker"):
        _say("next, install Firecracker from its project's releases, and run `sandtrail doctor`")


if __name__ == "__main__":
    try:
        build(*json.loads(sys.argv[1]))
    except (SandtrailError, ImageError, OSError) as failure:
        _say(describe(failure))
        sys.exit(2)
