"""Whether a record touched a path or host: yes, no, or unknown."""

import ipaddress
import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Final, Literal

import msgspec

from sandtrail.model.events import (
    E2B_HOME,
    FILE_KINDS,
    GATEWAY_KINDS,
    HOME_IN_SANDBOX,
    NET_KINDS,
    UNKNOWN_INTERPRETER,
    WORKSPACE,
    Event,
    is_within,
)
from sandtrail.model.records import SandboxRecord
from sandtrail.model.text import storable
from sandtrail.summary import noise
from sandtrail.summary.family import why_unobserved, why_unrecorded
from sandtrail.summary.network import OpenConnections

MAX_EVIDENCE: Final = 1000
_PATH_KINDS: Final = frozenset({*FILE_KINDS, "process.exec"})
_NET_KINDS: Final = frozenset({*NET_KINDS, *GATEWAY_KINDS})
_HOST_AND_PORT: Final = re.compile(r"(?:\[(.+)\]|([^:]+))(?::(\d{1,5}))?")
_URL_PARTS: Final = re.compile(r"^\w+://(?:[^/@]*@)?|(?<=[\w\]])[/?#].*")  # all but host and port
_HOST_NAME: Final = re.compile(r"(?:[a-z0-9_-]+\.)+[a-z][a-z0-9-]+")
# Other endings, such as .md, .dev and .test, can be a file's too.
_SURELY_A_HOST: Final = re.compile(r"\.(?:com|net|org|io|gov|edu|internal|invalid)$")
_LOADER: Final = re.compile(r"/ld-(?:linux|musl)[^/]*$")
_REDACTED: Final = re.compile(r"\[REDACTED:[^\]]*\]")


class Verdict(msgspec.Struct, kw_only=True):
    answer: Literal["yes", "no", "unknown"]
    matches: int
    evidence: list[Event]  # up to MAX_EVIDENCE of the matches
    attempts: list[Event]  # that failed or only looked a name up, and so touched nothing
    doubts: list[str]  # what could hide a match
    reasons: list[str] = []  # evidence that is no event, such as a change in the diff


@dataclass(frozen=True)
class Subject:
    """What was asked about. `notes.md` could be a file or a host, so it is taken as both."""

    paths: frozenset[str]
    addresses: frozenset[str]
    port: int | None
    domain: str | None
    text: str
    may_be_a_file: bool = True
    may_be_a_program: bool = True

    @classmethod
    def parse(
        cls, text: str, sandboxes: Iterable[SandboxRecord], other_names: Iterable[str] = ()
    ) -> "Subject":
        """`other_names` are further paths that the same file has, on the host or in a sandbox."""
        text, sandboxes = storable(text), list(sandboxes)
        host, port = text, None
        is_url = ":" in text or _HOST_NAME.fullmatch(text.partition("/")[0].lower())
        if match := _HOST_AND_PORT.fullmatch(_URL_PARTS.sub("", text) if is_url else text):
            host, port = match[1] or match[2], int(match[3]) if match[3] else None
        host = host.lower().rstrip(".")
        try:
            address = ipaddress.ip_address(host)
            addresses = {str(getattr(address, "ipv4_mapped", None) or address)}
        except ValueError:
            addresses = {"127.0.0.1", "::1"} if host == "localhost" else set()
        names = [text, *map(storable, other_names)]
        paths = {
            path for sandbox in sandboxes for name in names for path in _paths_in(sandbox, name)
        }
        is_one_label = ":" in text and not addresses and re.fullmatch(r"[\w-]+", host)
        domain = host if _HOST_NAME.fullmatch(host) or is_one_label else None
        if text.startswith("@"):  # an abstract socket
            addresses.add(text)
        is_a_host = (
            addresses or "://" in text or (domain and (port or _SURELY_A_HOST.search(domain)))
        )
        return cls(frozenset(paths), frozenset(addresses), port, domain, text, not is_a_host)

    @property
    def is_outside(self) -> bool:
        """Whether it is a host that only a sandbox with a network could reach."""
        is_own = (a[0] == "@" or not _is_remote(a) for a in self.addresses)
        return bool(self.addresses or self.domain) and not any(is_own)

    def matches(self, event: Event) -> bool:
        if event.kind == "net.dns":
            return self._has_name(event.domain) or bool(self.addresses.intersection(event.answers))
        if event.kind in _NET_KINDS:
            is_named = self._has_name(event.domain) or self._has_name(event.via)
            at_host = event.address in self.addresses or is_named
            by_path = event.protocol == "unix" and self._covers(event.address)
            return by_path or (at_host and self.port in (None, event.port))
        names = [event.path, event.via, event.target if event.kind != "file.symlink" else None]
        if event.kind == "process.exec":
            names += [event.interpreter, None if event.error else event.exe]
            if self.text in (posixpath.basename(name or "") for name in names):
                return True  # a program's bare name
        if event.kind == "file.rename":  # of a folder or a link above it, which moves it too
            moved = filter(None, names)
            if any(is_within(path, folder) for folder in moved for path in self.paths):
                return True
        return event.kind in _PATH_KINDS and any(map(self._covers, names))

    def kinds_that_could_name_it(self, sandbox: SandboxRecord) -> set[str]:
        kinds = set(FILE_KINDS if self.may_be_a_file else ())
        if self.may_be_a_file and self.may_be_a_program:
            kinds.add("process.exec")
        has_a_network = sandbox.network or sandbox.attached_to
        if (self.addresses or self.domain) and (has_a_network or not self.is_outside):
            kinds |= _NET_KINDS - {"net.http", "net.dns", "net.sql"}  # none adds a reached host
        return kinds

    def could_hide_behind(self, event: Event, kinds: set[str]) -> bool:
        """Whether an event that does not match might be about this subject all the same."""
        is_host = bool(self.addresses or self.domain)
        if event.kind == "gap":
            return bool(kinds.intersection(event.kinds or kinds))
        if event.error:
            return False
        if event.kind in _NET_KINDS:
            if event.kind == "net.close" and event.answers:  # names that share its address
                return any(map(self._has_name, event.answers))
            is_known = event.domain and event.domain != event.via and "[" not in event.domain
            # Behind the host's proxy, only the name is known.
            unnamed = not is_known if self.domain else bool(self.addresses) and not event.address
            unnamed &= _leaves_the_sandbox(event)
            return is_host and (unnamed or "unresolved" in event.flags)
        if event.kind not in kinds:
            return False
        is_the_loader = any(map(_LOADER.search, self.paths))  # the kernel opens it unseen
        if event.kind == "process.exec" and (
            is_the_loader or event.interpreter == UNKNOWN_INTERPRETER
        ):
            return True
        return "unresolved" in event.flags or any(
            self._fits_redacted(name) for name in (event.path, event.target) if name
        )

    def _has_name(self, name: str | None) -> bool:
        """As a folder covers what is in it, a domain covers those below it."""
        is_below = "." in (self.domain or "") and f".{name}".endswith(f".{self.domain}")
        return bool(name) and (is_below or name in (self.domain, self.text.lower()))

    def _covers(self, name: str | None) -> bool:
        return name is not None and any(is_within(name, path) for path in self.paths)

    def _fits_redacted(self, name: str) -> bool:
        known, *hidden = _REDACTED.split(name, maxsplit=1)
        return bool(hidden) and any(path.startswith(known) for path in self.paths)


def host_paths_of(text: str, sandboxes: Iterable[SandboxRecord]) -> set[str]:
    """The host's paths that `text` may mean, if it is a path of the host's or in a sandbox."""
    return {
        path
        for sandbox in sandboxes
        for name in _paths_in(sandbox, text)
        if (path := on_the_host(sandbox, name))
    }


def on_the_host(sandbox: SandboxRecord, path: str) -> str | None:
    """Where a path in the sandbox lies, if it is in the workspace or a mount."""
    places = sandbox.mounts | ({WORKSPACE: sandbox.workspace} if sandbox.workspace else {})
    inner = max((place for place in places if is_within(path, place)), key=len, default=None)
    return posixpath.normpath(f"{places[inner]}/{path[len(inner) :]}") if inner else None


def _paths_in(sandbox: SandboxRecord, text: str) -> set[str]:
    """All names in the sandbox that `text` may mean. A path of the host's is translated."""
    start = sandbox.host_path or WORKSPACE
    spelled = re.sub(r"^~(?=/|$)", E2B_HOME if start == E2B_HOME else HOME_IN_SANDBOX, text)
    path = "/" + posixpath.normpath(posixpath.join(start, spelled)).lstrip("/")
    places = [(outer, WORKSPACE) for outer in (sandbox.workspace, sandbox.host_path) if outer]
    places += [(source, destination) for destination, source in sandbox.mounts.items()]
    paths = {path}
    for _ in range(2):  # a file in one mount is in the others that hold its folder on the host too
        for name in {*paths, *filter(None, (on_the_host(sandbox, known) for known in paths))}:
            for outer, inner in (*places, *sandbox.root_links.items()):
                if is_within(name, outer):
                    paths.add(posixpath.normpath(f"{inner}/{name[len(outer) :]}"))
            paths |= {inner for outer, inner in places if is_within(outer, name)}
    return paths


def _is_remote(address: str) -> bool:
    parsed = ipaddress.ip_address(address)
    return not (parsed.is_loopback or parsed.is_unspecified)


def _leaves_the_sandbox(event: Event) -> bool:
    if event.kind not in ("net.connect", "net.send") or event.port is None or not event.address:
        return event.kind == "net.close"
    return _is_remote(event.address)


def judge(subject: Subject, sandboxes: list[SandboxRecord], events: Iterable[Event]) -> Verdict:
    verdict = Verdict(answer="no", matches=0, evidence=[], attempts=[], doubts=[])
    kinds = {sandbox.id: subject.kinds_that_could_name_it(sandbox) for sandbox in sandboxes}
    any_kinds = set().union(*kinds.values())
    at_stake = [sandbox for sandbox in sandboxes if kinds[sandbox.id]]
    doubts = dict.fromkeys(why_unrecorded(at_stake) if at_stake or not sandboxes else ())
    doubts |= dict.fromkeys(why_unobserved(sandboxes))
    if "*" in subject.text:
        doubts["a pattern is taken as a plain name here; `events --path` takes patterns"] = None
    for event in _settled(events):
        matches, own_kinds = subject.matches(event), kinds.get(event.sandbox_id or "", any_kinds)
        is_sure = not (
            {"unresolved", "unconfirmed"}.intersection(event.flags) and event.kind in _PATH_KINDS
        )
        if matches and (event.error or event.kind == "net.dns"):
            verdict.attempts += [event][: MAX_EVIDENCE - len(verdict.attempts)]
        elif matches and noise.UNCONFIRMED.holds(event):
            verdict.attempts += [event][: MAX_EVIDENCE - len(verdict.attempts)]
            doubts["a connection to it began, and is still open or has no end on record"] = None
        elif matches and is_sure:
            verdict.matches += 1
            verdict.evidence += [event][: MAX_EVIDENCE - len(verdict.evidence)]
        elif (matches or subject.could_hide_behind(event, own_kinds)) and len(
            doubts
        ) < MAX_EVIDENCE:
            doubts[(event.reason or "") if event.kind == "gap" else _doubt_about(event)] = None
    verdict.doubts = list(doubts)
    verdict.answer = "yes" if verdict.matches else "unknown" if doubts else "no"
    return verdict


def _settled(events: Iterable[Event]) -> Iterator[Event]:
    connections = OpenConnections()
    yield from (event for event in events if not connections.withholds(event))
    yield from connections.left()


def _doubt_about(event: Event) -> str:
    name = event.path or event.address or "an unknown name"
    if "unconfirmed" in event.flags:
        return f"{event.kind} of {name} (event {event.seq}) may or may not have happened"
    if event.kind == "process.exec" and not event.flags:
        return f"the kernel may have opened it to run {name} (event {event.seq})"
    return f"{event.kind} of {name} (event {event.seq}) may be another name for it"
