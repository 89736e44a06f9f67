"""A sandbox's options once they are checked, in the form that the recorder gets."""

from typing import Any

import msgspec

from sandtrail.model.agent import Agent
from sandtrail.model.backends import BACKENDS, Capabilities
from sandtrail.model.errors import SandtrailError
from sandtrail.model.project import Project
from sandtrail.model.rules import RuleSet
from sandtrail.options.checks import Mount
from sandtrail.options.declaration import OPTIONS
from sandtrail.options.network import NetworkOptions, checked_network
from sandtrail.options.protected import Pattern, protected_in


class Children(msgspec.Struct, frozen=True):
    """How many sandboxes of its own a sandbox may start."""

    count: int = 0  # at once, in all generations together
    depth: int = 1


class Caller(msgspec.Struct, frozen=True):
    """In system mode, the local user whom a sandbox is for."""

    uid: int
    gid: int
    groups: list[int]
    name: str
    folder: str


class SandboxOptions(msgspec.Struct, kw_only=True):
    """What the recorder is asked for. Snapshots store it, so a new field needs a default."""

    workspace: str
    backend: str
    name: str | None
    labels: dict[str, str]
    mounts: list[Mount]
    image: str | None  # an absolute path, or a name
    pull: str = "missing"
    pulls_as_owner: bool = False  # the client is to pin the name, with its own engines and logins
    env: dict[bytes, bytes]
    memory: int | None
    cpus: float | None
    pids: int | None
    disk: int | None = None
    lasting_workspace: str | None = None  # an API caller's own, as NAME@CALLER
    recorded: bool
    redact: list[str]
    allow_broad_mount: bool
    intake: bool
    probes: list[str]
    network: NetworkOptions | None = None
    policy: str | None = None
    rules: RuleSet = msgspec.field(default_factory=RuleSet)
    read_only: list[str] = []  # paths on the host, in the workspace
    hidden: list[str] = []
    patterns: list[Pattern] = []  # of both kinds, for what is not there yet too
    is_guarded: bool = False  # not in a snapshot from when mounts protected those paths
    allow_git_hooks: bool = False
    keeps_changes: bool = True
    sql_literals: bool = False
    agent: Agent | None = None
    policy_digest: str | None = None
    children: Children = Children()
    parent: str | None = None
    caller: Caller | None = None
    snapshot: str | None = None  # the name of the one to restore
    project: Project | None = None  # if the caller is on this machine
    account: str | None = None  # the name of the commands' user, whose home is then the workspace
    has_one_trace: bool = False  # for all the calls that are given none

    @property
    def capabilities(self) -> Capabilities:
        return BACKENDS[self.backend]

    @property
    def has_the_hosts_root(self) -> bool:
        return not (self.image or self.capabilities.has_own_root)

    @property
    def image_name(self) -> str | None:
        return None if (self.image or "/").startswith("/") else self.image

    @property
    def writable_folders(self) -> list[str]:
        sources = (mount.source for mount in self.mounts if not mount.read_only)
        return list(filter(None, (self.workspace, *sources)))

    @property
    def hides(self) -> bool:
        return bool(self.hidden) or any(pattern.hides for pattern in self.patterns)

    @property
    def needs_the_guard(self) -> bool:
        protects = self.read_only or self.hidden or self.patterns or not self.allow_git_hooks
        return bool(self.keeps_changes or protects or self.rules.block or self.rules.ask)


def checked_options(**given: Any) -> SandboxOptions:
    """Check each option, and then how they go together. `resolving` adds what needs a home."""
    if unknown := given.keys() - OPTIONS.keys():
        raise TypeError(f"a sandbox has no option {min(unknown)!r}")
    values = {name: option.checked(given.get(name)) for name, option in OPTIONS.items()}
    recorded, capabilities = values["record"] == "all", BACKENDS[values["backend"]]
    if values["probes"] and not recorded:
        raise SandtrailError("--probe adds to a record, so it cannot go with --record none")
    if values["probes"] and not capabilities.takes_probes:
        able = " or ".join(name for name, other in BACKENDS.items() if other.takes_probes)
        raise SandtrailError(
            f"under {values['backend']} a --probe would see only the runtime, not the commands; "
            f"use --backend {able}, or `sandtrail attach`"
        )
    folder, on_copies = values["workspace"], capabilities.works_on_copies
    read_only = protected_in(folder, values["read_only"], hides=False, is_for_a_guest=on_copies)
    hidden = protected_in(folder, values["hidden"], hides=True, is_for_a_guest=on_copies)
    hosts = (values["allow"], values["inspect"], values["secrets"])
    values |= {
        "recorded": recorded,
        "keeps_changes": values["diff"] and recorded,
        "intake": values["intake"] and recorded,
        "read_only": read_only.paths,
        "hidden": hidden.paths,
        "patterns": read_only.patterns + hidden.patterns,
        "is_guarded": True,
        "network": checked_network(values["network"], *hosts, env=given.get("env") or {}),
        "rules": RuleSet(),
        "policy": None,
        "agent": None,
    }
    fields = values.keys() & SandboxOptions.__struct_fields__
    options = SandboxOptions(**{name: values[name] for name in fields})
    if options.pull != OPTIONS["pull"].default and not options.image_name:
        raise SandtrailError("--pull goes with an --image that is a name, and no file or folder")
    return options
