"""Takes events through redaction and the rules, and spares most of them nearly all of that.

Each path is classified once. File events that differ only in paths of one class share a plan: the
steps that such an event needs, which are often none. The loop is in probes/native/sieve.c.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Final

from sandtrail.model.events import MAX_TIME_NS, Event
from sandtrail.model.findings import Finding
from sandtrail.model.records import SandboxRecord
from sandtrail.record.event_text import clean_text
from sandtrail.record.redaction import Redactor
from sandtrail.rules.engine import Engine
from sandtrail.rules.facts import changes_names
from sandtrail.rules.path_classes import PathClass
from sandtrail_probes import native

native.uses(Event)

_MAX_PLAIN: Final = 30_000
_MAX_PLANS: Final = 4096
_MAX_PLAIN_CHARS: Final = 1024
_TAKES_A_NAME: Final = ("file.delete", "file.rename")
# An event with any other field set takes every step.
_KNOWN_TO_PLANS: Final = {
    "kind", "time_ns", "seq", "path", "via", "target", "exe", "access", "error", "created",
    "operation", "directory", "routine", "mode",
    "process", "pid", "ppid", "uid", "call", "trace_id", "span_id", "attribution",
}  # fmt: skip

Step = Callable[[Event], None]


class Sieve:
    """Its owner sets the callbacks, and empties `batch`."""

    max_time_ns = MAX_TIME_NS
    other_fields = tuple(name for name in Event.__struct_fields__ if name not in _KNOWN_TO_PLANS)

    def __init__(self, sandbox: SandboxRecord, redactor: Redactor, engine: Engine) -> None:
        self.on_finding: Callable[[Finding], None] = lambda finding: None
        self.on_text: Callable[[int], None] = lambda chars: None  # that the batch has gained
        self.on_write: Step | None = None
        self.on_sensitive_path: Callable[[str], None] = lambda path: None
        self.amend: Step | None = None  # once the guard has refused something
        # What a path's content says is at stake: which paths to look at, and the look.
        self.is_worth_a_look: Callable[[str, PathClass], bool] = lambda path, its_class: False
        self.appraise: Step = lambda event: None
        self.watched: set[str] = set()
        self.kept_watched: Callable[[], Iterable[str]] = tuple  # the rest are found again
        self.lent: tuple[str, ...] = ()  # how the paths in lent toolchains begin
        self.sandbox = sandbox
        self.batch: list[Event] = []
        self.classes: dict[str, tuple[PathClass, bool]] = {}  # of plain names, and whether lent
        self.plans: dict[object, Sequence[Step] | None] = {}
        self._redactor, self._engine = redactor, engine
        self._premises: object = None

    def take(self, events: Sequence[Event]) -> None:
        self._forget_what_is_outdated()
        native.sift(self, events)

    def _forget_what_is_outdated(self) -> None:
        premises = (
            len(self._redactor.known_values), self._engine.narrowing, self.lent, self.on_write,
            self.amend, self.is_worth_a_look,
        )  # fmt: skip
        is_full = len(self.classes) > _MAX_PLAIN or len(self.plans) > _MAX_PLANS
        if is_full or premises != self._premises:
            self._premises = premises
            self.watched.intersection_update(self.kept_watched())
            self.classes.clear()
            self.plans.clear()

    def classify(self, name: str) -> tuple[PathClass, bool] | None:
        """None for a name that needs cleaning."""
        narrowing = self._engine.narrowing
        is_plain = len(name) < _MAX_PLAIN_CHARS and name.isascii()
        is_plain = is_plain and self._redactor.name(name) == name
        # The others come here with every event, so they need the cache.
        path_class = narrowing.classes.of(name) if is_plain else narrowing.class_of(name)
        if path_class.is_sensitive:
            self.on_sensitive_path(name)
        if self.is_worth_a_look(name, path_class):
            self.watched.add(name)
        if not is_plain:
            return None
        found = self.classes[name] = path_class, f"{name}/".startswith(self.lent)
        return found

    def plan_for(
        self, event: Event, of_its_path: tuple[PathClass, bool], is_watched: bool
    ) -> Sequence[Step] | None:
        """The steps after its place in the batch. None if it has to be taken slowly."""
        is_a_write = event.access != "read"
        if not event.kind.startswith("file.") or (self.amend and is_a_write):
            return None
        if is_watched and may_have_a_stake(event):
            return None
        steps: list[Step] = [_mark_as_lent] * of_its_path[1]
        if self.on_write and is_a_write and not event.error:
            steps.append(self.on_write)
        in_general, if_new = self._engine.candidates_for(event)
        takes_a_name = event.kind in _TAKES_A_NAME and not event.error
        if if_new:
            steps.append(self._appraise_and_judge)
        elif takes_a_name or (in_general and not event.created):
            steps.append(self._judge_if_old)
        elif changes_names(event):
            steps.append(self._engine.history.follow)
        return steps

    def take_slowly(self, event: Event) -> None:
        if not 0 <= event.time_ns < MAX_TIME_NS:  # a guest's kernel can claim any
            event.time_ns = time.time_ns()
            event.flag("retimed")
        if path := event.path:
            if f"{path}/".startswith(self.lent):
                event.lent = True
            if path not in self.classes:
                self.classify(path)
        if path in self.watched or event.kind in _TAKES_A_NAME:
            self.appraise(event)
            self._forget_what_is_outdated()
        chars = clean_text(event, self._redactor, self.classes)
        if event.kind == "gap":
            self.sandbox.gaps += 1
        is_a_write = path and event.access != "read"
        if self.amend and is_a_write:
            self.amend(event)
        self.batch.append(event)
        if self.on_write and is_a_write and not event.error:
            self.on_write(event)
        self._judge(event)
        self.on_text(chars)

    def _judge_if_old(self, event: Event) -> None:
        """Nothing is at stake in a file that the sandbox made."""
        history = self._engine.history
        if history.concerns_new_files(event):
            history.after(event)
        else:
            self._appraise_and_judge(event)

    def _appraise_and_judge(self, event: Event) -> None:
        if event.kind in _TAKES_A_NAME:
            self.appraise(event)  # which learns no secret from these
        self._judge(event)

    def _judge(self, event: Event) -> None:
        engine = self._engine
        engine.see(event)
        while engine.new:
            self.on_finding(engine.new.pop())


def may_have_a_stake(event: Event) -> bool:
    if event.directory or event.routine or event.error:
        return False
    is_a_new_file = event.kind == "file.open" and event.created and event.operation != "read-write"
    return event.kind.startswith("file.") and not is_a_new_file


def _mark_as_lent(event: Event) -> None:
    event.lent = True
