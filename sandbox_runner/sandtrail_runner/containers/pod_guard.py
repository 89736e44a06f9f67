"""A pod's guard. gVisor makes every container's changes in one process, so the supervisor has one
guard and one undo log for them all. This shares its questions and its log out among the containers.
"""

import contextlib
import os
import shutil
import time
from pathlib import Path
from typing import TYPE_CHECKING, Final

from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import is_within
from sandtrail.model.text import decode
from sandtrail.record.redaction import Redactor
from sandtrail.record.undo_log import UndoLog, remove_the_files_of
from sandtrail_runner.backends.backend import Backend, Launch
from sandtrail_runner.recording.writer import RecordWriter
from sandtrail_runner.workspace.file_acts import kind_of
from sandtrail_runner.workspace.git_protection import GitProtection
from sandtrail_runner.workspace.guard import Guard
from sandtrail_runner.workspace.guard_link import GuardLink, Question
from sandtrail_runner.workspace.stakes import Stakes

if TYPE_CHECKING:
    from sandtrail_runner.recording.gate import Gate

_SETTLE_ATTEMPTS: Final = 10
_SETTLE_SECONDS: Final = 0.005
_SURE: Final = 2


class PodGuard(Guard):
    """The pause container's, which has no volume of its own."""

    def __init__(self, launch: Launch, redactor: Redactor) -> None:
        super().__init__(launch, redactor)
        self.members: list[MemberGuard] = []
        self._patterns: dict[str, dict[object, str]] = {"changes": {}, "reads": {}}
        self._ordered: set[tuple[object, ...]] = set()
        self._unshared = 1  # the first epoch whose log the members have not taken
        # Apart from the pause container's own logs, as it has made none of these changes.
        self._logs = self._tracker.folder / "pod" if self._tracker else None
        if self._logs:
            self._logs.mkdir(mode=0o700)

    @property
    def _log_folder(self) -> Path | None:
        return self._logs

    def link_for(self, member: Launch) -> GuardLink | None:
        if member.options.hides and not self._launch.options.hides:
            raise SandtrailError(
                "the policy hides files, unlike at the pod's start; restart the pod"
            )
        return self._link

    def order_for(self, member: object, word: str, *arguments: object) -> None:
        """A pattern joins the other containers'. Any other order holds for the pod's life."""
        if word in self._patterns:
            self._patterns[word][member] = str(arguments[0])
            super()._order(word, "|".join(dict.fromkeys(self._patterns[word].values())))
        elif (word, *arguments) not in self._ordered:
            self._ordered.add((word, *arguments))
            super()._order(word, *arguments)

    def _order(self, word: str, *arguments: object) -> None:
        self.order_for(self, word, *arguments)

    def add(self, member: "MemberGuard") -> None:
        """All share what is known of repositories, as one may move what another writes to."""
        self.members.append(member)
        roots = list(dict.fromkeys(root for each in self.members for root in each.roots))
        git = None if self._launch.options.allow_git_hooks else self._protect_git(roots)
        for each in self.members:
            each.share(git)

    def remove(self, member: "MemberGuard") -> None:
        self.members = [each for each in self.members if each is not member]
        for patterns in self._patterns.values():
            patterns.pop(member, None)

    def _answer(self, question: Question) -> int:
        paths = [path for path in (question.path, question.new_path) if path]
        concerned = [each for each in self.members if any(map(each.has, paths))]
        if question.act == "announce":
            return max([each.answer(question) for each in concerned], default=0)
        if question.act != "read":
            writable = [each for each in concerned if any(map(each.may_write, paths))]
            concerned = _askers_among(writable, question)
        answers = [each.answer(question) for each in concerned]
        # A refusal comes before ASK_LATER, which is below every errno.
        return max([answer for answer in answers if answer < 0] or answers, default=0)

    def _next_epoch(self) -> None:
        assert self._link and self._logs
        self._epoch += 1
        for member in self.members:
            member.expect(self._logs / f"{self._epoch}.log")
        self._link.order("epoch", self._epoch, min((each.room for each in self.members), default=0))

    def _take_logs(self, current: int) -> None:
        assert self._logs
        while self._unshared < current:
            log, self._unshared = self._logs / f"{self._unshared}.log", self._unshared + 1
            changed, still_open = _changed_in(log), _still_open(log.with_stem(str(self._unshared)))
            owners = self._owners_of(changed | still_open)
            taken = [
                member.take(self._unshared, {path for path in owners if member in owners[path]})
                for member in self.members
            ]
            if all(taken):  # or else it is read from here once the container has ended
                log.unlink(missing_ok=True)
                remove_the_files_of(log)

    def _owners_of(self, paths: set[str]) -> dict[str, list["MemberGuard"]]:
        """By the events. A syscall may have had its effect, and not returned yet."""
        holders = {path: [m for m in self.members if m.may_write(path)] for path in paths}
        for _ in range(_SETTLE_ATTEMPTS):
            for member in self.members:
                member.catch_up()
            evidence = {
                p: {m: m.evidence_for(p) for m in members} for p, members in holders.items()
            }
            if all(len(each) < 2 or _SURE in each.values() for each in evidence.values()):
                break
            time.sleep(_SETTLE_SECONDS)
        owners = {}
        for path, each in evidence.items():
            best = max(each.values(), default=0)
            is_the_runtimes = not best and any(member.mounts_at(path) for member in each)
            owners[path] = [m for m in each if each[m] == best and not is_the_runtimes]
        return owners

    def clean_up(self) -> None:
        if self._logs and not (self._parts and any(self._logs.iterdir())):
            shutil.rmtree(self._logs, ignore_errors=True)
        super().clean_up()


class MemberGuard(Guard):
    """A further container's part."""

    def __init__(self, launch: Launch, redactor: Redactor, pod: PodGuard) -> None:
        link = pod.link_for(launch)
        super().__init__(launch, redactor)
        self._pod, self._link, self._is_armed = pod, link, True
        self._open_log: str | None = None
        self.roots = self._places.roots

    def prepare(self) -> None:
        """A volume that this container only reads may be another's to write."""
        volumes = {mount.source for mount in self._launch.options.mounts}
        word = "keep" if self._tracker else "place"
        for mount in (*self._places.mounts, *self._places.mounts_within()):
            if any(is_within(mount.source, volume) for volume in volumes):
                # The supervisor reads no inode. It makes this a new order if the host has
                # replaced the volume since an earlier container had it.
                inode = os.stat(mount.source).st_ino
                self._order(word, mount.source, mount.host_path, mount.destination, inode)

    def attach(
        self, backend: Backend, writer: RecordWriter, stakes: Stakes, gate: "Gate | None"
    ) -> None:
        super().attach(backend, writer, stakes, gate)
        self._pod.add(self)

    def share(self, git: GitProtection | None) -> None:
        self._git = git
        self._follow_the_host(at_first=True)

    def _order(self, word: str, *arguments: object) -> None:
        self._pod.order_for(self, word, *arguments)

    def checkpoint(self) -> None:
        self._pod.checkpoint()

    def finish(self) -> None:
        if self.is_alive:
            self._pod.checkpoint()
        else:
            self._pod.finish()
        if self._tracker and self._open_log and self.is_alive:
            (self._tracker.folder / self._open_log).unlink()

    def clean_up(self) -> None:
        self._pod.remove(self)
        super().clean_up()

    @property
    def room(self) -> int:
        return self._tracker.room if self._tracker else 0

    def has(self, host_path: str) -> bool:
        return any(is_within(host_path, mount.host_path) for mount in self._places.mounts)

    def may_write(self, host_path: str) -> bool:
        return any(is_within(host_path, root) for root in self.roots)

    def mounts_at(self, host_path: str) -> bool:
        """Whether runsc has to make that path, for a mount within a volume."""
        names, mounts = self._places.names_of(host_path), self._places.mounts
        return any(
            is_within(mount.destination, name)
            for mount in mounts
            for name in names
            if mount.host_path != host_path
        )

    def is_amid(self, kind: str) -> bool:
        assert self._parts
        return bool(self._parts[0].actors(0, kind))

    def answer(self, question: Question) -> int:
        return self._answer(question)

    def catch_up(self) -> None:
        assert self._parts
        self._parts[0].catch_up()
        self._launch.processes.flush()

    def evidence_for(self, host_path: str) -> int:
        return self._writers.evidence_for(host_path)

    def expect(self, log: Path) -> None:
        """If the recorder dies, `restore` finds the pod's last log through this link."""
        if self._tracker:
            self._open_log = log.name
            (self._tracker.folder / log.name).symlink_to(os.path.relpath(log, self._tracker.folder))

    def take(self, current: int, own: set[str]) -> bool:
        """Journal its part of the epoch before `current`. Returns whether all of it was saved."""
        if not (self._tracker and self._parts):
            return True
        self._tracker.is_its_own = own.__contains__
        self._tracker.take_logs(current, *self._parts)
        return not (self._tracker.folder / f"{current - 1}.log").exists()


def _askers_among(members: list[MemberGuard], question: Question) -> list[MemberGuard]:
    """Those that are amid such a syscall, or else the one that has written the file."""
    if len(members) < 2:
        return members
    for member in members:
        member.catch_up()
    kind = kind_of(question)
    acting = [member for member in members if kind and member.is_amid(kind)]
    return acting or [max(members, key=lambda member: member.evidence_for(question.path))]


def _changed_in(path: Path) -> set[str]:
    with contextlib.suppress(FileNotFoundError), contextlib.closing(UndoLog(path)) as log:
        return {decode(logged.host_path) for logged in log.changes()}
    return set()


def _still_open(path: Path) -> set[str]:
    with contextlib.suppress(FileNotFoundError), contextlib.closing(UndoLog(path)) as log:
        return {*map(decode, log.still_open())}
    return set()
