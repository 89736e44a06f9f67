"""Instructs the guard in the supervisor, answers it, and starts an epoch between calls."""

import contextlib
import errno
import io
import os
import sqlite3
import stat
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Final

from sandtrail.model.changes import Cause
from sandtrail.model.events import Event
from sandtrail.model.text import encode, printable, storable
from sandtrail.record.redaction import Redactor
from sandtrail.record.undo_log import WHY_NOT_SAVED, Content, LogWriter
from sandtrail.rules.acts import in_words
from sandtrail_runner.backends.backend import Backend, Launch
from sandtrail_runner.host.rights import acting_as, as_itself
from sandtrail_runner.recording.writer import RecordWriter
from sandtrail_runner.workspace.file_judge import FileJudge
from sandtrail_runner.workspace.git_protection import GitProtection, RefusedError
from sandtrail_runner.workspace.guard_link import GuardLink, Question
from sandtrail_runner.workspace.places import Places
from sandtrail_runner.workspace.protection import Protection, status_of
from sandtrail_runner.workspace.refusals import ALLOW_GIT, Refusals, explain
from sandtrail_runner.workspace.stakes import LOOKED_AT_FIRST, Stakes
from sandtrail_runner.workspace.tracker import Tracker
from sandtrail_runner.workspace.writers import Writers

if TYPE_CHECKING:
    from sandtrail_runner.recording.gate import Gate

_STAGE: Final = 1
_MANY_NAMES: Final = 20_000  # in one epoch; memory must not grow with a long command
_MAX_MESSAGES: Final = 5
_UNSAVED: Final = {
    "budget": Content.OVER_BUDGET,
    "unreadable": Content.UNREADABLE,
    "space": Content.NO_SPACE,
}


class Guard:
    """The recorder's half of the guard: it gives the verdicts, and has the undo logs journaled."""

    def __init__(self, launch: Launch, redactor: Redactor) -> None:
        self.say: Callable[[str], None] = lambda message: None  # to the running calls, at once
        self.on_death: Callable[[], object] = lambda: None
        self._launch, self._redactor, options = launch, redactor, launch.options
        self._places = Places(launch)
        self._writers = Writers(self._places, redactor)
        self._protection = Protection(options)
        self._refusals = Refusals()
        self._git: GitProtection | None = None
        self._tracker: Tracker | None = None
        self._link: GuardLink | None = None
        self._parts: tuple[Backend, RecordWriter] | None = None
        self._log: LogWriter | None = None  # of a microVM's return
        self._epoch, self._is_armed = 0, bool(launch.restoring)
        self._said: set[str] = set()
        self._git_version, self._holds_files = 0, False
        self._judge: FileJudge | None = None
        self._gate: Gate | None = None
        self.has_failed = False
        if options.keeps_changes:
            try:
                self._tracker = Tracker(launch, self._places, self._writers, redactor)
            except (sqlite3.Error, OSError) as error:
                launch.note(f"changes are not kept for `diff` and `restore`: {error}")

    @property
    def keeps_changes(self) -> bool:
        return self._tracker is not None

    @property
    def is_alive(self) -> bool:
        return bool(self._link and self._link.is_open)

    @property
    def _log_folder(self) -> Path | None:
        return self._tracker.folder if self._tracker else None

    def supervisors_option(self) -> tuple[str, list[int]]:
        """The supervisor's -g option, and the descriptors that it names."""
        layout, options = self._launch.layout, self._launch.options
        self._link = GuardLink(self._launch.loop, self._answer, lambda: self.on_death())
        fds = [end.fileno() for end in self._link.far_ends]
        switches = (self._protection.is_needed, options.hides, bool(options.caller))
        numbers = (*fds, layout.uid, layout.gid, *switches, self._launch.has_other_users)
        return "-g" + ",".join(f"{number:d}" for number in numbers), fds

    def supervisor_started(self) -> None:
        link = self._link
        assert link
        for end in link.far_ends:
            end.close()
        layout, mounts = self._launch.layout, [*self._places.mounts, *self._places.mounts_within()]
        for mount in mounts:
            word = "keep" if mount.is_the_users and self._tracker else "place"
            for name in {mount.destination, layout.second_name_of(mount.destination)}:
                link.order(word, mount.source, mount.host_path, name)
        if self._log_folder:
            link.order("log", self._log_folder)
            self._next_epoch()
        if self._launch.options.recorded:
            link.order("announce")
        if self._is_armed:
            self.prepare()
            link.order("arm", self._launch.empty_folder)
        link.order("begin")

    def supervisor_ends(self) -> None:
        if self._link:
            self._link.close()

    def prepare(self) -> None:
        """Find the repositories and protected files. This overlaps with the runtime's start."""
        options = self._launch.options
        if not (self._git or options.allow_git_hooks):
            self._git = self._protect_git(self._places.roots)
        self._follow_the_host(at_first=True)

    def _protect_git(self, roots: list[str]) -> GitProtection:
        options = self._launch.options
        user_folder = os.path.realpath((options.caller or self._launch.home.owner).folder)
        known = options.project.repositories if options.project else []
        with acting_as(options.caller):
            return GitProtection(roots, known, user_folder)

    def hides(self, host_path: str) -> bool:
        return self._launch.options.hides and bool(
            self._protection.verdict(Question("read", host_path))
        )

    def attach(
        self, backend: Backend, writer: RecordWriter, stakes: Stakes, gate: "Gate | None"
    ) -> None:
        """Arm the guard. Until now it has let the runtime set the sandbox up."""
        self._parts, self._gate = (backend, writer), gate
        self._judge = FileJudge(
            self._launch, backend, self._places, stakes, gate, self._note_a_verdict
        )
        self._follow_the_host()
        self._launch.processes.tool_calls.on_boundary = self.checkpoint
        if self._tracker:
            writer.sieve.on_write = self._writers.see
            writer.sieve.on_sensitive_path = self._tracker.note_a_path
        if self._is_armed:
            self.checkpoint()
        elif self._link:
            self._link.order("arm", self._launch.empty_folder)
            self._link.wait()
        self._is_armed = True

    def before_a_call(self, cause: Cause, kernel: str | None) -> None:
        """A cell has the id of its kernel's process."""
        self._follow_the_host()
        self.checkpoint()
        self._writers.running = [cause]
        self._said.clear()
        if kernel:
            self._writers.begin_a_cell(cause, kernel)

    def checkpoint(self) -> None:
        """Journals all that has changed so far. A microVM's changes wait for its next return."""
        if self._tracker and self._parts and self._link and self._link.is_open:
            self._next_epoch()
            self._link.wait()
            self._take_logs(self._epoch)

    def finish(self) -> None:
        if self._tracker and self._parts:
            self._take_logs(self._epoch + 1)

    def _take_logs(self, current: int) -> None:
        assert self._tracker and self._parts
        self._tracker.take_logs(current, *self._parts)

    def clean_up(self) -> None:
        if self._tracker:
            self._tracker.clean_up(has_a_journal=bool(self._parts))

    def refresh(self, *, ends_the_epoch: bool = False) -> None:
        self._follow_the_host()
        if len(self._writers) > (0 if ends_the_epoch else _MANY_NAMES):
            self.checkpoint()

    def _next_epoch(self) -> None:
        assert self._link and self._tracker
        self._epoch += 1
        self._link.order("epoch", self._epoch, self._tracker.room)

    def _follow_the_host(self, *, at_first: bool = False) -> None:
        known = set() if at_first else set(self._protection.pins)
        with acting_as(self._launch.options.caller):
            has_changed = self._protection.follow_the_host()
        git_version, self._git_version = self._git_version, self._git.version if self._git else 0
        holds_files = bool(self._gate and self._gate.holds_files)  # the rules may have changed
        has_changed, self._holds_files = (
            has_changed or holds_files != self._holds_files,
            holds_files,
        )
        if not (self._link and (at_first or has_changed or git_version != self._git_version)):
            return
        for identity in self._protection.pins.keys() - known:
            self._order("pin", *identity)
        changes = self._protection.expressions(of_hidden=False)
        changes += self._git.expressions() if self._git else []
        changes = ["^"] if holds_files else [*changes, LOOKED_AT_FIRST]
        reads = self._protection.expressions(of_hidden=True)
        for word, found in (("changes", changes), ("reads", reads)):
            if found:
                self._order(word, "|".join(found))

    def _order(self, word: str, *arguments: object) -> None:
        assert self._link
        self._link.order(word, *arguments)

    def _answer(self, question: Question) -> int:
        """0, `_STAGE`, or a negative errno."""
        if question.act == "unsaved":
            self._say_unsaved(question.path, _UNSAVED[question.detail])
            return 0
        if self._parts and question.act in ("announce", "rename", "exchange"):
            # The model must have read all that happened under the old names.
            self._parts[0].catch_up()
        if question.act == "announce":
            return bool(self._parts and self._parts[0].before_a_change(question.path))
        answer = self._verdict(question, has_an_event=question.act != "publish")
        if self._git and self._git.version != self._git_version:
            self._follow_the_host()
        if answer < 0 or question.act in ("read", "publish") or not self._judge:
            return answer
        return self._judge.answer(question, holds_files=self._holds_files) or answer

    def _verdict(self, question: Question, *, has_an_event: bool) -> int:
        try:
            with acting_as(self._launch.options.caller):
                if error := self._protection.verdict(question):
                    self._note_a_refusal(question, error, None)
                    return -error
                return _STAGE if self._git and self._git.check(question) else 0
        except RefusedError as refusal:
            self._report(question, refusal, has_an_event)
        except OSError as error:  # what cannot be judged is not allowed
            return -(error.errno or errno.EACCES)
        return -errno.EACCES

    def _report(self, question: Question, refusal: RefusedError, has_an_event: bool) -> None:
        name = next(iter(self._writers.names_of(refusal.path)), "a repository")
        reason = f"{name} would get {storable(self._redactor.text(str(refusal)))}"
        self._say_once(
            f"refused, because git on the host could run it: {reason}; {ALLOW_GIT} permits it"
        )
        if not (self._parts and self._launch.options.recorded):
            return
        asked = question.new_path or question.path
        if has_an_event:
            self._note_a_refusal(question, errno.EACCES, reason)
            return
        self._parts[0].catch_up()
        self._launch.processes.flush()
        event = Event("file.open", time.time_ns(), path=name, access="write", error="EACCES")
        explain(event, reason)
        for (event.call, event.trace_id, event.span_id), event.exe in self._writers.of(asked)[-1:]:
            event.attribution = "window"
        self._launch.processes.events.append(event)

    def _note_a_refusal(self, question: Question, error: int, reason: str | None) -> None:
        if self._parts and question.act != "read":
            names = self._writers.names_of(question.new_path or question.path)
            self._refusals.note(names, question.act, errno.errorcode[error], reason)
            self._parts[1].sieve.amend = self._refusals.amend

    def _note_a_verdict(self, question: Question, act: Event, is_final: bool) -> None:
        assert self._parts
        names = self._writers.names_of(question.new_path or question.path)
        self._refusals.note_a_verdict(names, act)
        self._parts[1].sieve.amend = self._refusals.amend
        if is_final and act.verdict == "blocked":
            self._note_a_refusal(question, errno.EACCES, None)
            words = storable(self._redactor.name(in_words(act)))
            self._say_once(f"refused to {words}: {act.reason}")

    def _say_unsaved(self, path: str, content: Content) -> None:
        name = next(iter(self._writers.names_of(path)), "a file")
        self._say_once(f"`restore` will not bring back {name}: {WHY_NOT_SAVED[content]}")

    def _say_once(self, message: str) -> None:
        if message not in self._said and len(self._said) < _MAX_MESSAGES:
            self._said.add(message)
            self.say(printable(message))

    @contextlib.contextmanager
    def returning(self) -> Iterator[None]:
        """Log the changes that a microVM's files make as they come back."""
        self._follow_the_host()
        self._epoch += 1
        if self._tracker:
            with self._launch.home.owner.acting():
                self._log = LogWriter(self._tracker.folder, self._epoch, self._tracker.room)
        try:
            yield
        finally:
            if self._log and self._tracker and self._parts:
                self._log.close()
                self._take_logs(self._epoch + 1)

    @contextlib.contextmanager
    def changing(
        self, folder: int, name: bytes, path: str, act: str, draft: str = ""
    ) -> Iterator[None]:
        """Judge and log one such change. `draft` is the file that will be renamed to `path`."""
        question = Question("rename", draft, path) if draft else Question(act, path)
        if (answer := self._verdict(question, has_an_event=False)) < 0:
            raise PermissionError(-answer, "it is protected")
        if not (self._log and any(f"{path}/".startswith(f"{r}/") for r in self._places.roots)):
            yield
            return
        status = status_of(name, folder)
        with _content(folder, name, status) or contextlib.nullcontext() as source, as_itself():
            number, content = self._log.before(encode(path), status, source)
        if content in WHY_NOT_SAVED:
            self._say_unsaved(path, content)
        try:
            yield
        finally:
            self._log.after(number, status_of(name, folder))


def _content(folder: int, name: bytes, status: os.stat_result | None) -> BinaryIO | None:
    with contextlib.suppress(OSError):
        if status and stat.S_ISLNK(status.st_mode):
            return io.BytesIO(os.readlink(name, dir_fd=folder))
        if status and stat.S_ISREG(status.st_mode):
            return open(os.open(name, os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb")
    return None
