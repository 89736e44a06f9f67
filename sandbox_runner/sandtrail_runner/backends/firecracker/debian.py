"""The default kernel and root, from this machine's apt sources. It installs nothing."""

import os
import shutil
import subprocess
import tarfile
from pathlib import Path
from typing import Final

from sandtrail.model.errors import SandtrailError
from sandtrail_runner.rootfs.unpacking import RootBuilder

KERNEL_PACKAGE: Final = "linux-image-cloud-amd64"
_ROOT_PACKAGES: Final = (
    "base-files", "bash", "ca-certificates", "coreutils", "curl", "dash", "diffutils", "findutils",
    "git", "grep", "gzip", "hostname", "libc-bin", "mawk", "ncurses-base", "netbase", "python3",
    "python3-venv", "sed", "tar", "util-linux",
)  # fmt: skip
_CURE: Final = "run `apt update`, or give --kernel and --image"


def download_kernel(scratch: Path) -> Path:
    depends = _run(["apt-cache", "depends", KERNEL_PACKAGE], scratch).split()
    exact = [word for word in depends if word.startswith("linux-image-") and word != KERNEL_PACKAGE]
    if not exact:
        raise SandtrailError(f"apt knows no {KERNEL_PACKAGE}; {_CURE}")
    _run(["apt-get", "download", "-qq", exact[0]], scratch)
    return next(scratch.glob("linux-image-*.deb"))


def unpack(package: Path, folder: Path) -> None:
    _run(["dpkg-deb", "-x", str(package), str(folder)], package.parent)


def build_root(root: Path, scratch: Path) -> None:
    (scratch / "archives/partial").mkdir(parents=True)
    settings = [
        f"Dir::State::Status={os.devnull}", f"Dir::Cache={scratch}", "Debug::NoLocking=1",
        f"Dir::State::extended_states={scratch}/states", "APT::Sandbox::User=root",
    ]  # fmt: skip
    fetch = ["apt-get", "install", "-qqy", "--download-only", "--no-install-recommends"]
    _run([*fetch, *(f"-o{setting}" for setting in settings), *_ROOT_PACKAGES], scratch)
    builder = RootBuilder(root)
    for package in sorted(scratch.glob("archives/*.deb")):
        command = ["dpkg-deb", "--fsys-tarfile", str(package)]
        with (
            subprocess.Popen(command, stdout=subprocess.PIPE) as reader,
            tarfile.open(fileobj=reader.stdout, mode="r|") as archive,
        ):
            builder.apply(archive, whiteouts=False)
            reader.communicate()
    builder.finish()
    _configure(root)


def _configure(root: Path) -> None:
    """What the packages' own scripts would have done."""
    for name in ("bin", "sbin", "lib", "lib64"):
        if (old := root / name).is_dir() and not old.is_symlink():
            _move_into(old, root / "usr" / name)
        if not old.is_symlink():
            old.symlink_to(f"usr/{name}")
    for folder in ("doc", "info", "locale", "man"):
        shutil.rmtree(root / "usr/share" / folder, ignore_errors=True)
    (root / "usr/bin/awk").symlink_to("mawk")
    authorities = sorted(root.glob("usr/share/ca-certificates/mozilla/*.crt"))
    bundle = b"\n".join(path.read_bytes() for path in authorities)
    (root / "etc/ssl/certs/ca-certificates.crt").write_bytes(bundle)
    for library in root.glob("usr/lib/python3.*"):
        # Without byte code Python starts slowly. The host's same version can make it.
        if python := shutil.which(library.name, path=os.defpath):
            subprocess.run([python, "-Im", "compileall", "-qq", "-s", root, "-p/", library])


def _move_into(old: Path, new: Path) -> None:
    new.mkdir(exist_ok=True)
    for path in old.iterdir():
        twin = new / path.name
        if path.is_dir() and not path.is_symlink():
            _move_into(path, twin)
        elif path.is_symlink() and twin.is_file() and not twin.is_symlink():
            path.unlink()  # it led to its twin
        else:
            path.replace(twin)
    old.rmdir()


def _run(command: list[str], folder: Path) -> str:
    if not shutil.which(command[0]):
        raise SandtrailError(f"the default guest needs {command[0]}; give --kernel and --image")
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise SandtrailError(f"{command[0]} failed ({cause}); {_CURE}")
    return done.stdout
