"""A change to one file of a workspace, as a journal holds it."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import msgspec

from sandtrail.text import encode


class Version(msgspec.Struct, frozen=True, omit_defaults=True):
    mode: int
    size: int
    digest: str | None = None  # SHA-256; keyed for a credential file; None if it was not read
    withheld: str | None = None  # why its content was not kept
    holds_secret: bool = False  # by the sandbox's own variables and patterns
    folder_mode: int = 0o777  # the narrowest of the folders that lead to it


class Change(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Between two looks at the workspace."""

    path: str  # relative to the workspace
    escaped: bool = False
    before: Version | None = None
    after: Version | None = None
    calls: list[str] = []  # that wrote it; none if no event explains it
    programs: list[str] = []

    @property
    def raw_path(self) -> bytes:
        def unescaped(escape: re.Match[bytes]) -> bytes:
            return bytes.fromhex(escape[1].decode()) if escape[1] else b"\\"

        raw = encode(self.path)
        return re.sub(rb"\\\\|\\x([0-9a-f]{2})", unescaped, raw) if self.escaped else raw


@dataclass
class NetChange:
    change: Change
    others: set[str] = field(default_factory=set)  # further calls whose writes are in it
    is_mixed: bool = False  # with edits from outside the sandbox


def net_changes(changes: Iterable[Change], calls: Collection[str] | None) -> list[NetChange]:
    """From each file's first version to its last, for those calls or for all."""
    net: dict[str, NetChange] = {}
    between: dict[str, set[str]] = {}
    for change in changes:
        if calls is not None and not set(change.calls) & set(calls):
            between.setdefault(change.path, set()).update(change.calls)
            continue
        passed = between.pop(change.path, set())
        if known := net.get(change.path):
            whole = known.change
            known.others |= passed
            follows_on = passed or _are_alike(whole.after, change.before)
            known.is_mixed |= not (follows_on and change.calls and whole.calls)
            whole.after = change.after
            whole.calls = list(dict.fromkeys([*whole.calls, *change.calls]))
            whole.programs = list(dict.fromkeys([*whole.programs, *change.programs]))
        else:
            known = net[change.path] = NetChange(msgspec.structs.replace(change))
        known.others |= set() if calls is None else set(change.calls) - set(calls)
    return [
        known
        for _, known in sorted(net.items())
        if not (_are_alike(known.change.before, known.change.after) and _is_sure(known.change))
    ]


def _are_alike(one: Version | None, other: Version | None) -> bool:
    return (one and (one.mode, one.size, one.digest)) == (
        other and (other.mode, other.size, other.digest)
    )


def _is_sure(change: Change) -> bool:
    return not change.after or change.after.digest is not None


class Originals(msgspec.Struct):
    """What `restore` needs, for a client that cannot read the home."""

    changes: dict[str, list[NetChange]]  # by sandbox id
    contents: dict[str, bytes]  # by digest
