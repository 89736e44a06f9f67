"""Whether a record touched a path or host: yes, no, or unknown."""

import ipaddress
import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Final, Literal

import msgspec

from sandtrail.model.events import (
    FILE_KINDS,
    GATEWAY_KINDS,
    HOME_IN_SANDBOX,
    NET_KINDS,
    WORKSPACE,
    Event,
    is_within,
)
from sandtrail.model.records import SandboxRecord
from sandtrail.model.text import storable
from sandtrail.summary.family import why_unrecorded
from sandtrail.summary.network import OpenConnections

MAX_EVIDENCE: Final = 1000
_PATH_KINDS: Final = frozenset({*FILE_KINDS, "process.exec"})
_NET_KINDS: Final = frozenset({*NET_KINDS, *GATEWAY_KINDS})
_HOST_AND_PORT: Final = re.compile(r"(?:\[(.+)\]|([^:]+))(?::(\d{1,5}))?")
_URL_PARTS: Final = re.compile(r"^\w+://(?:[^/@]*@)?|(?<=[\w\]])[/?#].*")  # all but host and port
_HOST_NAME: Final = re.compile(r"(?:[a-z0-9_-]+\.)+[a-z][a-z0-9-]+")
_REDACTED: Final = re.compile(r"\[REDACTED:[^\]]*\]")


class Verdict(msgspec.Struct, kw_only=True):
    answer: Literal["yes", "no", "unknown"]
    matches: int
    evidence: list[Event]  # up to MAX_EVIDENCE of the matches
    attempts: list[Event]  # that failed or only looked a name up, and so touched nothing
    doubts: list[str]  # what could hide a match


@dataclass(frozen=True)
class Subject:
    """What was asked about. `notes.md` could be a file or a host, so it is taken as both."""

    paths: frozenset[str]
    addresses: frozenset[str]
    port: int | None
    domain: str | None
    text: str

    @classmethod
    def parse(cls, text: str, sandboxes: Iterable[SandboxRecord], on_host: str) -> "Subject":
        """`on_host` is the text with the host's symlinks resolved."""
        text = storable(text)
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
        paths = {path for sandbox in sandboxes for path in _paths_in(sandbox, text)}
        paths |= {
            path for sandbox in sandboxes for path in _paths_in(sandbox, on_host) if path != on_host
        }
        is_one_label = ":" in text and not addresses and re.fullmatch(r"[\w-]+", host)
        domain = host if _HOST_NAME.fullmatch(host) or is_one_label else None
        if text.startswith("@"):  # an abstract socket
            addresses.add(text)
        return cls(frozenset(paths), frozenset(addresses), port, domain, text)

    def matches(self, event: Event) -> bool:
        if event.kind == "net.dns":
            return self._has_name(event.domain) or bool(self.addresses.intersection(event.answers))
        if event.kind in _NET_KINDS:
            is_named = self._has_name(event.domain) or self._has_name(event.via)
            at_host = event.address in self.addresses or is_named
            by_path = event.protocol == "unix" and self._covers(event.address)
            return by_path or (at_host and self.port in (None, event.port))
        names = [event.path, event.via, event.target if event.kind != "file.symlink" else None]
        if event.kind == "process.exec" and self.text in (
            posixpath.basename(n or "") for n in names
        ):
            return True  # a program's bare name
        if event.kind == "file.rename" and event.directory:  # which moves all that is in it
            moved = filter(None, names)
            if any(is_within(path, folder) for folder in moved for path in self.paths):
                return True
        return event.kind in _PATH_KINDS and any(map(self._covers, names))

    def could_hide_behind(self, event: Event) -> bool:
        """Whether an event that does not match might be about this subject all the same."""
        is_host = bool(self.addresses or self.domain)
        if event.kind == "gap":
            kinds = {*(_NET_KINDS if is_host else ()), *(() if self.addresses else _PATH_KINDS)}
            return not event.kinds or bool(kinds.intersection(event.kinds))
        if event.error:
            return False
        if event.kind in _NET_KINDS:
            if event.kind == "net.close" and event.answers:  # names that share its address
                return any(map(self._has_name, event.answers))
            is_known = event.domain and event.domain != event.via and "[" not in event.domain
            # Behind the host's proxy, only the name is known.
            unnamed = not is_known if self.domain else bool(self.addresses) and not event.address
            unnamed &= _leaves_the_sandbox(event)
            return unnamed or (is_host and "unresolved" in event.flags)
        if self.addresses or event.kind not in _PATH_KINDS:
            return False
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


def _paths_in(sandbox: SandboxRecord, text: str) -> set[str]:
    """The names in the sandbox that `text` may mean. A path of the host's is translated."""
    spelled = re.sub(r"^~(?=/|$)", HOME_IN_SANDBOX, text)
    start = sandbox.host_path or WORKSPACE
    path = "/" + posixpath.normpath(posixpath.join(start, spelled)).lstrip("/")
    on_host = dict.fromkeys((sandbox.workspace, sandbox.host_path or ""), WORKSPACE)
    on_host |= {source: destination for destination, source in sandbox.mounts.items()}
    paths = {path}
    for outer, inner in (on_host | sandbox.root_links).items():
        if outer and is_within(path, outer):
            paths.add(posixpath.normpath(f"{inner}/{path[len(outer) :]}"))
    paths |= {inner for outer, inner in on_host.items() if outer and is_within(outer, path)}
    return paths


def _leaves_the_sandbox(event: Event) -> bool:
    if event.kind == "net.close":
        return True
    if event.kind not in ("net.connect", "net.send") or event.port is None or not event.address:
        return False
    address = ipaddress.ip_address(event.address)
    return not (address.is_loopback or address.is_unspecified)


def judge(subject: Subject, sandboxes: list[SandboxRecord], events: Iterable[Event]) -> Verdict:
    verdict = Verdict(answer="no", matches=0, evidence=[], attempts=[], doubts=[])
    doubts = dict.fromkeys(why_unrecorded(sandboxes))
    if "*" in subject.text:
        doubts["a pattern is taken as a plain name here; `events --path` takes patterns"] = None
    for event in _settled(events):
        matches = subject.matches(event)
        if matches and (event.error or event.kind == "net.dns"):
            verdict.attempts += [event][: MAX_EVIDENCE - len(verdict.attempts)]
        elif matches and not (event.kind in _PATH_KINDS and "unresolved" in event.flags):
            verdict.matches += 1
            verdict.evidence += [event][: MAX_EVIDENCE - len(verdict.evidence)]
        elif subject.could_hide_behind(event) and len(doubts) < MAX_EVIDENCE:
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
    return f"{event.kind} of {name} (event {event.seq}) may be another name for it"
