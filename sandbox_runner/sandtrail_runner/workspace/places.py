"""The host's folders that a sandbox has, and what it calls the files in them."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from sandtrail.model.events import is_within
from sandtrail_runner.backends.backend import Launch


class HostMount(NamedTuple):
    source: str  # by which the recorder reaches it
    host_path: str
    destination: str
    is_writable: bool
    is_the_users: bool  # so its changes are kept


class Places:
    def __init__(self, launch: Launch) -> None:
        options, layout = launch.options, launch.layout
        users = {options.workspace, *(mount.source for mount in options.mounts)}
        users |= set(options.project.lent() if options.project else ())
        if options.parent and is_within(options.workspace, str(launch.folder)):
            users.discard(options.workspace)  # it ends with the child
        links, self.mounts = layout.root_links(), list[HostMount]()
        for bind in layout.binds:
            host_path, is_writable = layout.on_the_host(bind), not bind.read_only
            top = "/" + bind.destination.split("/")[1]
            destination = links.get(top, top) + bind.destination[len(top) :]
            is_the_users = is_writable and host_path in users
            mount = HostMount(bind.source, host_path, destination, is_writable, is_the_users)
            self.mounts.append(mount)
        self.mounts.sort(key=lambda mount: (not mount.is_the_users, not mount.is_writable))
        self.roots = list(dict.fromkeys(m.host_path for m in self.mounts if m.is_the_users))
        self.prefixes = tuple(mount.destination for mount in self.mounts if mount.is_writable)

    def names_of(self, host_path: str) -> list[str]:
        """The sandbox's names for a path on the host, as events spell them."""
        return [
            mount.destination + host_path[len(mount.host_path) :]
            for mount in self.mounts
            if mount.is_writable and is_within(host_path, mount.host_path)
        ]

    def on_the_host(self, name: str) -> str | None:
        holders = [mount for mount in self.mounts if is_within(name, mount.destination)]
        mount = max(holders, key=lambda mount: len(mount.destination), default=None)
        return mount.host_path + name[len(mount.destination) :] if mount else None

    def mounts_within(self) -> Iterator[HostMount]:
        """The host's own mount points below these mounts, which are on other devices."""
        with open("/proc/self/mountinfo", errors="surrogateescape") as table:
            points = [line.split()[4] for line in table]
        for point in (re.sub(r"\\(\d{3})", lambda m: chr(int(m[1], 8)), p) for p in points):
            for mount in self.mounts:
                inside = point.removeprefix(mount.source)
                if inside != point and inside[:1] == "/" and os.path.exists(point):
                    yield mount._replace(
                        source=point,
                        host_path=mount.host_path + inside,
                        destination=mount.destination + inside,
                    )
