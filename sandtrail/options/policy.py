"""A policy file: a sandbox's limits, mounts, network and rules, and what to do on a finding."""

import hashlib
import operator
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, TypeAlias

import msgspec

from sandtrail.home.config import load_config
from sandtrail.home.layout import Home
from sandtrail.home.settings_file import SettingsFile
from sandtrail.model.errors import SandtrailError
from sandtrail.model.rules import ASK_SECONDS, RuleSet
from sandtrail.options.declaration import OPTIONS
from sandtrail.options.sandbox import Children

VERSION: Final = 1
MAX_CHILDREN: Final = 64
MAX_DEPTH: Final = 4
MAX_ASK_SECONDS: Final = 86_400


class _Network(msgspec.Struct):
    open: bool = False
    host_stack: bool = True


class _Responses(msgspec.Struct):
    disable: list[str] = []
    pause: list[str] = []
    kill: list[str] = []
    block: list[str] = []
    ask: list[str] = []
    ask_seconds: float = ASK_SECONDS


def _section(name: str, base: type[msgspec.Struct] = msgspec.Struct) -> Any:
    """A table of the file: the keys of `base`, and the options that are declared to be in it."""
    keys = [
        (option.policy.partition(".")[2], option.type, option.default)
        for option in OPTIONS.values()
        if option.policy and option.policy.startswith(f"{name}.")
    ]
    return msgspec.defstruct(name.title(), keys, bases=(base,))


if TYPE_CHECKING:  # a type checker cannot follow classes that are made as the program runs
    Limits: TypeAlias = Any
    Files: TypeAlias = Any
    Network: TypeAlias = Any
    Rules: TypeAlias = Any
else:
    Limits, Files = _section("limits"), _section("files")
    Network, Rules = _section("network", _Network), _section("rules", _Responses)


class PolicyFile(msgspec.Struct):
    version: int = VERSION
    require_record: bool = False
    limits: Limits = msgspec.field(default_factory=Limits)
    files: Files = msgspec.field(default_factory=Files)
    network: Network = msgspec.field(default_factory=Network)
    rules: Rules = msgspec.field(default_factory=Rules)
    children: Children = Children()

    def options(self) -> dict[str, Any]:
        """What it says of each option that a policy can hold, by the option's keyword."""
        keys = {name: option.policy for name, option in OPTIONS.items() if option.policy}
        return {name: operator.attrgetter(key)(self) for name, key in keys.items()}


def with_responses(rules: RuleSet, policy: Rules) -> RuleSet:
    """The rules, with what the policy's `[rules]` says to do about them."""
    said = {name: getattr(policy, name) for name in _Responses.__struct_fields__}
    return msgspec.structs.replace(rules, **said)


def digest_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def load_policy(path: Path) -> PolicyFile:
    """Its mounts and rule files are relative to its own folder."""
    file = SettingsFile(path)
    if not file.table:
        raise SandtrailError(f"{path} is empty, and would restrict nothing; is it the right file?")
    return _policy_in(file, file.table)


def system_policy(home: Home) -> PolicyFile | None:
    """The table `policy` of the configuration file."""
    if (table := load_config(home.config).policy) is None:
        return None
    policy = _policy_in(file := SettingsFile(home.config), table)
    if policy.network.secrets:
        raise file.error("secrets", "callers bring their own secrets; allow or inspect the hosts")
    return policy


def _policy_in(file: SettingsFile, table: dict[str, Any]) -> PolicyFile:
    policy, path = file.convert(table, PolicyFile, VERSION), file.path
    if not 0 <= policy.children.count <= MAX_CHILDREN:
        raise file.error("count", f"count takes a number from 0 to {MAX_CHILDREN}")
    if not 1 <= policy.children.depth <= MAX_DEPTH:
        raise file.error("depth", f"depth takes a number from 1 to {MAX_DEPTH}")
    if not 1 <= policy.rules.ask_seconds <= MAX_ASK_SECONDS:
        raise file.error("ask_seconds", f"ask_seconds takes a number from 1 to {MAX_ASK_SECONDS}")
    for paths in (policy.files.mounts, policy.rules.files):
        paths[:] = [os.path.join(path.absolute().parent, os.path.expanduser(p)) for p in paths]
    return policy
