"""Which paths of the host can be in a sandbox under their own names."""

import os
from typing import Final

from sandtrail.model.events import HOME_IN_SANDBOX, PACKAGES_IN_SANDBOX, WORKSPACE, is_within
from sandtrail.model.text import has_undecodable_bytes
from sandtrail.options.checks import RESERVED_FOLDERS, Mount
from sandtrail.options.sandbox import SandboxOptions

# The default root has these from the host already.
SYSTEM_FOLDERS: Final = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
_TAKEN: Final = (
    WORKSPACE, *RESERVED_FOLDERS, "/.sandtrail-python", PACKAGES_IN_SANDBOX, "/etc/sandtrail",
)  # fmt: skip
_NEEDED: Final = (*SYSTEM_FOLDERS, "/etc/ssl", "/tmp", "/var/tmp", HOME_IN_SANDBOX)


def is_plain(path: str) -> bool:
    is_normal = path == "/" + os.path.normpath(path).lstrip("/")
    return is_normal and "\0" not in path and not has_undecodable_bytes(path)


def obstacle_to(path: str, options: SandboxOptions) -> str | None:
    """The place in the sandbox that a mount at `path` would cover, or make folders in."""
    closed = [*_TAKEN, *[HOME_IN_SANDBOX] * bool(options.agent)]
    closed += (mount.destination for mount in options.mounts if not is_at_its_own_path(mount))
    needed = [*_TAKEN, *_NEEDED, *(options.agent.files if options.agent else ())]
    around = (place for place in closed if is_within(path, place))
    below = (place for place in needed if is_within(place, path))
    return next(around, None) or next(below, None)


def obstacle_to_the_host_path(options: SandboxOptions) -> str | None:
    path = options.workspace
    if any(m.destination == path and m != Mount(path, path) for m in options.mounts):
        return path
    return obstacle_to(path, options)


def is_at_its_own_path(mount: Mount) -> bool:
    return mount.source == mount.destination
