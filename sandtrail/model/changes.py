"""A change to one of the host's files, as a journal holds it."""

import os
import re
import stat
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec

from sandtrail.model.records import SandboxRecord
from sandtrail.model.text import encode

Stamp = tuple[int, int, int]
Cause = tuple[str, str | None, str | None]  # call, trace and span


def file_time_ns(time_ns: int) -> int:
    """A file can have any time. This is the nearest that fits in 64 bits, as in supervisor.h."""
    return max(-(2**63), min(time_ns, 2**63 - 1))


class Version(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    mode: int
    size: int
    digest: str | None = None  # of the saved content: SHA-256, keyed if it holds a secret
    withheld: str | None = None  # why its content was not kept
    holds_secret: bool = False  # a credential file, or by the sandbox's own variables and patterns
    folder_mode: int = 0o777  # in a record without folders: the narrowest of those that lead to it
    inode: int = 0
    modified_ns: int = 0
    links: int = 1
    owner: tuple[int, int] | None = None

    @classmethod
    def of(cls, status: os.stat_result) -> "Version":
        return cls(
            status.st_mode, status.st_size, inode=status.st_ino, links=status.st_nlink,
            modified_ns=file_time_ns(status.st_mtime_ns), owner=(status.st_uid, status.st_gid),
        )  # fmt: skip

    @property
    def kind(self) -> int:
        return stat.S_IFMT(self.mode)

    @property
    def has_content(self) -> bool:
        return self.kind in (stat.S_IFREG, stat.S_IFLNK)

    @property
    def is_saved(self) -> bool:
        return bool(self.digest) and not self.withheld

    @property
    def stamp(self) -> Stamp | None:
        """Identifies the file's content, wherever the file has moved."""
        is_known = self.inode and self.has_content
        return (self.inode, self.size, self.modified_ns) if is_known else None


class Change(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """What the sandbox did to one path, between two calls or two edits from outside."""

    path: str  # relative to the workspace or the mount
    escaped: bool = False
    before: Version | None = None
    after: Version | None = None
    calls: list[str] = []  # that wrote it; none if no event explains it
    programs: list[str] = []
    causes: list[Cause] = []
    mount: str | None = None  # a folder on the host, if it is not in the workspace
    secret_path: str | None = None  # the digest of the real path, if `path` is redacted
    number: int = 0  # in the guard's log; 0 if two listings were compared
    time_ns: int = 0  # of its end
    keeps_content: bool = False  # only its mode or times changed
    doubt: str | None = None  # why `after` may hold more than the sandbox wrote
    details: list[str] = []  # what it did to the content, as its `content.change` events say

    @property
    def raw_path(self) -> bytes:
        def unescaped(escape: re.Match[bytes]) -> bytes:
            return bytes.fromhex(escape[1].decode()) if escape[1] else b"\\"

        raw = encode(self.path)
        return re.sub(rb"\\\\|\\x([0-9a-f]{2})", unescaped, raw) if self.escaped else raw

    @property
    def name(self) -> str:
        """The path as it is shown to a person."""
        return f"{self.mount}/{self.path}".rstrip("/") if self.mount else self.path or "."

    @property
    def all_causes(self) -> list[Cause]:
        return self.causes or [(call, None, None) for call in self.calls]


class Located(msgspec.Struct, gc=False):
    """A change among those of a REF."""

    root: str  # the workspace or the mount
    change: Change
    is_chosen: bool = True


class Originals(msgspec.Struct):
    """What `restore` needs. The contents are only for a client that cannot read the home."""

    sandboxes: list[SandboxRecord]
    changes: list[Located] = []
    missing: list[str] = []  # why these are not all
    contents: dict[str, bytes] = {}  # by digest


def have_one_content(one: Version | None, other: Version | None) -> bool:
    """False also if that is not known."""
    if not (one and other) or one.kind != other.kind:
        return one is other
    if one.digest and other.digest and one.holds_secret == other.holds_secret:
        return one.digest == other.digest
    return not one.has_content or (one.stamp is not None and one.stamp == other.stamp)


def with_known_contents(changes: list[Change]) -> None:
    """A file that only moved, or that was not read in time, is often saved with another change."""
    known: dict[Stamp | None, Version] = {}
    for change in (*changes, *reversed(changes)):
        for version in (change.after, change.before):
            if version and version.is_saved:
                known.setdefault(version.stamp, version)
        stamps = [v.stamp for v in (change.before, change.after) if v and change.keeps_content]
        for saved in [known[stamp] for stamp in stamps if stamp in known][:1]:
            known |= {stamp: saved for stamp in stamps if stamp not in known}
    known.pop(None, None)

    def filled(version: Version | None) -> Version | None:
        if not version or version.is_saved or not (saved := known.get(version.stamp)):
            return version
        own = {"digest": saved.digest, "holds_secret": saved.holds_secret, "withheld": None}
        return msgspec.structs.replace(version, **own)

    for change in changes:
        before, after = change.before, change.after
        has_its_old_stamp = before and after and before.stamp == after.stamp
        change.before = filled(before)
        change.after = after if has_its_old_stamp and not change.keeps_content else filled(after)


@dataclass
class NetChange:
    """The chosen changes to one path, as one."""

    change: Change
    # Where something else edited the file in between: as the sandbox left it, and found it again.
    breaks: list[tuple[Version | None, Version | None]] = field(default_factory=list)


def net_changes(changes: Iterable[Located]) -> list[NetChange]:
    net: dict[tuple[str, str], NetChange] = {}
    for located in (located for located in changes if located.is_chosen):
        change, key = located.change, (located.root, located.change.path)
        if not (known := net.get(key)):
            net[key] = NetChange(msgspec.structs.replace(change))
            continue
        whole = known.change
        if not have_one_content(whole.after, change.before):
            known.breaks.append((whole.after, change.before))
        whole.causes = list(dict.fromkeys([*whole.all_causes, *change.all_causes]))
        whole.programs = list(dict.fromkeys([*whole.programs, *change.programs]))
        whole.details = [*whole.details, *change.details]
        whole.after, whole.doubt = change.after, whole.doubt or change.doubt
        whole.keeps_content &= change.keeps_content
    return [known for _, known in sorted(net.items()) if known.breaks or not is_void(known.change)]


def is_void(change: Change) -> bool:
    before, after = change.before, change.after
    is_alike = change.keeps_content or have_one_content(before, after)
    return is_alike and (before and before.mode) == (after and after.mode)
