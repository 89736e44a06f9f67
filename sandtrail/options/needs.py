"""What a run needed: to compare it with another, or to write a policy that just allows it."""

import json
import os
import posixpath
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from sandtrail.model.events import WORKSPACE, Event, is_within
from sandtrail.model.records import SandboxRecord
from sandtrail.options.network_policy import HOST_ALIAS, Policy, as_address
from sandtrail.options.policy import MAX_CHILDREN
from sandtrail.summary import noise
from sandtrail.summary.family import family_tree


@dataclass
class Needs:
    """The programs, hosts and files that a run used."""

    programs: set[str] = field(default_factory=set)
    hosts: set[str] = field(default_factory=set)  # each as --allow takes it
    refused_hosts: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    read: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, events: Iterable[Event]) -> "Needs":
        needs, looked_up = cls(), set()
        for event in events:
            if event.verdict == "blocked" or event.kind == "content.change":
                continue  # no --allow lifts a rule, and the write has its own event
            if noise.GATEWAY_REFUSED.holds(event):
                needs.refused_hosts.add(event.allow or event.domain or event.address or "?")
            elif event.kind == "net.close":
                needs.add_connection(event)
            elif event.kind == "net.dns" and event.domain and not event.error:
                looked_up.add(event.domain)
            elif not event.error and event.path:
                needs.add_path(event, event.path)
        connected = {host.partition(":")[0] for host in needs.hosts}
        needs.hosts |= looked_up - connected
        return needs

    def add_connection(self, event: Event) -> None:
        is_by_name = event.domain not in (None, event.via, HOST_ALIAS)
        is_private = Policy([], True).judge(as_address(event.address or ""), 0, None)
        hosts = [event.domain] * is_by_name + [event.address] * bool(is_private or not is_by_name)
        self.hosts |= {f"{host}:{event.port}" for host in (*hosts, event.via) if host}

    def add_path(self, event: Event, path: str) -> None:
        if event.kind == "process.exec":
            self.programs.add(event.exe or path)
        if event.kind == "process.exec" or event.access == "read":
            self.read.add(path)
        elif not noise.is_device_or_pipe(path):
            self.written.add(path)
            if event.target and event.kind != "file.symlink":
                self.written.add(event.target)

    def places_written(self) -> set[str]:
        """Folders, two levels deep in the workspace. Names in /tmp are random, so it is one."""
        places = set()
        for path in self.written:
            parts = posixpath.dirname(path).split("/")
            places.add("/".join(parts[: 2 if is_within(path, "/tmp") else 4]) + "/")
        return places

    def new_since(self, earlier: "Needs") -> dict[str, list[str]]:
        return {
            "programs": sorted(self.programs - earlier.programs),
            "hosts": sorted(self.hosts - earlier.hosts),
            "refused": sorted(self.refused_hosts - earlier.refused_hosts),
            "writes": sorted(self.places_written() - earlier.places_written()),
            "secrets": sorted(filter(noise.is_sensitive, self.read - earlier.read)),
        }


def learned_policy(needs: Needs, family: list[SandboxRecord]) -> str:
    sandbox, depth = family[0], max((depth for depth, _ in family_tree(family)), default=0)

    def used(place: str, paths: set[str]) -> bool:
        return any(is_within(path, place) for path in paths)

    mounts = [
        f"{source}:{place}" + ("" if used(place, needs.written) else ":ro")
        for place, source in sandbox.mounts.items()
        if used(place, needs.read | needs.written)
    ]
    names = sorted(os.listdir(sandbox.workspace)) if os.path.isdir(sandbox.workspace) else []
    unwritten = [
        name
        for name in names
        if name.isprintable()
        and not os.path.islink(f"{sandbox.workspace}/{name}")
        and not used(f"{WORKSPACE}/{name}", needs.written | set(sandbox.mounts))
    ]
    hidden = [
        name
        for name in unwritten
        if any(noise.is_sensitive(f"/{name}{end}") for end in ("", "/"))
        and not used(f"{WORKSPACE}/{name}", needs.read)
    ]
    options = [option.partition(" ") for option in sandbox.network]
    sections: dict[str, dict[str, Any]] = {
        "limits": {k: float(v) if k == "cpus" else int(v) for k, v in sandbox.limits.items()},
        "files": {
            "mounts": mounts,
            "read_only": [name for name in unwritten if name not in hidden],
            "hidden": hidden,
        },
        "network": {
            "allow": sorted(needs.hosts),
            "inspect": [host for option, _, host in options if option == "--inspect"],
            "secrets": [secret for option, _, secret in options if option == "--secret"],
        },
        "children": {"count": min(len(family) - 1, MAX_CHILDREN), "depth": depth},
    }
    lines = [f"# Learned from {sandbox.name} ({sandbox.id}).", "version = 1"]
    for section, table in sections.items():
        settings = [f"{k} = {json.dumps(v, ensure_ascii=False)}" for k, v in table.items() if v]
        lines += ["", f"[{section}]", *settings] if settings else []
    return "\n".join(lines) + "\n"
