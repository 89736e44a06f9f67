"""The default root: the host's programs, and as much of /etc as they need."""

import fnmatch
import os
import shutil
import stat
from pathlib import Path
from typing import Final, NamedTuple

from sandtrail.model.events import HOME_IN_SANDBOX
from sandtrail.options.checks import Mount

HOSTNAME: Final = "sandbox"

_PROGRAM_FOLDERS: Final = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32")
# What programs under /usr link to or cannot work without. A list, and not a search of /usr for
# links, because /usr also links to /etc/ssl/private and /etc/environment.
_ETC_PATTERNS: Final = (
    "alternatives", "python3*", "java-*", "perl", "fonts", "groff", "R", "ImageMagick-*",
    "crypto-policies", "ca-certificates", "ld.so.cache", "localtime", "locale.alias", "os-release",
    "debian_version", "mime.types", "protocols", "services", "inputrc",
)  # fmt: skip
_ETC_PATHS: Final = (
    "ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "pki/ca-trust/extracted", "pki/tls/certs",
    "pki/tls/cert.pem", "pki/tls/openssl.cnf", "maven/m2.conf", "maven/logging", "vim/vimrc",
)  # fmt: skip


class Account(NamedTuple):
    name: str
    home: str


def build_host_root(
    root: Path, uid: int, gid: int, shell: str, files: dict[str, str], account: Account | None
) -> list[Mount]:
    """Make the skeleton in `root`, and return the read-only mounts that complete it."""
    for folder in ("etc", "var/tmp", "run", "root"):
        (root / folder).mkdir(parents=True)
    (root / "var/tmp").chmod(0o1777)
    in_etc = [
        name
        for name in os.listdir("/etc")
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in _ETC_PATTERNS)
    ]
    mounts = []
    for name in (*_PROGRAM_FOLDERS, *(f"etc/{name}" for name in (*in_etc, *_ETC_PATHS))):
        source = Path("/", name)
        if not source.exists() or not (mode := source.stat().st_mode) & stat.S_IROTH:
            continue
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink() and source.resolve().is_relative_to("/usr"):
            (root / name).symlink_to(source.readlink())
        elif stat.S_ISDIR(mode):
            mounts.append(Mount(str(source.resolve()), str(source), read_only=True))
        else:
            shutil.copyfile(source, root / name)
    write_etc(root / "etc", uid, gid, shell, account)
    for place, text in files.items():
        (file := root / place.lstrip("/")).parent.mkdir(exist_ok=True)
        file.write_text(text)
    return mounts


def write_etc(
    folder: Path, uid: int, gid: int, shell: str = "/bin/sh", account: Account | None = None
) -> list[Mount]:
    """Returns the mounts that put these files into another root."""
    folder.mkdir(exist_ok=True)
    users = {0: ("root", 0, "/root"), 65534: ("nobody", 65534, "/nonexistent")}
    users[uid] = ("agent" if uid else "root", gid, HOME_IN_SANDBOX)
    groups = {gid: "agent", 0: "root", 65534: "nogroup"}
    logins, group_names = [*users.items()], [*groups.items()]
    if account:  # of two names for one number, the first is shown
        logins.insert(0, (uid, (account.name, gid, account.home)))
        group_names.insert(0, (gid, account.name))
    files = {
        "passwd": "".join(
            f"{name}:x:{number}:{group}::{folder}:{shell}\n"
            for number, (name, group, folder) in logins
        ),
        "group": "".join(f"{name}:x:{number}:\n" for number, name in group_names),
        "hostname": f"{HOSTNAME}\n",
        "hosts": f"127.0.0.1 localhost {HOSTNAME}\n::1 localhost\n",
        "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    return [Mount(str(folder / name), f"/etc/{name}", read_only=True) for name in files]
