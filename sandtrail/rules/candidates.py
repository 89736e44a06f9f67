"""Finds the few rules that an event can match, once for all events that are like it."""

import functools
from collections.abc import Container, Iterable
from typing import Final, Generic, NamedTuple, TypeVar

from sandtrail.model.events import Event
from sandtrail.model.rules import Check
from sandtrail.rules.checks import NEVER, Decide, Facts, decided, holds, leaves_of
from sandtrail.rules.path_classes import PathClass, PathClasses

_MAX_CACHED: Final = 4096
_MAX_CACHED_CHARS: Final = 1024
_OF_THE_SHAPE: Final = {
    "access", "error", "created", "operation", "directory", "failed", "reads", "stake", "verdict",
}  # fmt: skip
_PATHS: Final = {"path", "written", "target"}
_OF_THE_PROGRAM: Final = {"exe", "program"}
_OF_OLD_FILES: Final = {"was_there": False, "lost": None, "destroyed": None}  # as for a new one

T = TypeVar("T")
Remaining = list[tuple[T, Check, Check]]  # rules, with what is left of `when` and `after`


class Candidates(NamedTuple, Generic[T]):
    in_general: Remaining[T]
    if_new: Remaining[T]  # if it concerns only files that the sandbox made


class Narrowing(Generic[T]):
    """Narrows the rules by an event's shape, and a file event's by its paths and program."""

    def __init__(self, rules: Remaining[T], further_patterns: Iterable[str]) -> None:
        self._rules = rules
        leaves = (leaf for _, *checks in rules for check in checks for leaf in leaves_of(check))
        own = (leaf.value for leaf in leaves if leaf.fact in _PATHS and leaf.how == "matches")
        self.classes = PathClasses([*own, *further_patterns])
        self._cached_class_of = functools.lru_cache(_MAX_CACHED)(self.classes.of)
        self._narrowed: dict[object, Remaining[T]] = {}
        self._candidates: dict[object, Candidates[T]] = {}

    def class_of(self, path: str) -> PathClass:
        """A deep tree's paths have no limit, so only short ones are remembered."""
        return (self._cached_class_of if len(path) < _MAX_CACHED_CHARS else self.classes.of)(path)

    def candidates_for(self, event: Event, facts: Facts) -> Candidates[T]:
        shape = (
            event.kind, event.access, event.error, event.created, event.operation, event.directory,
            event.stake, event.verdict,
        )  # fmt: skip
        if not event.kind.startswith("file."):
            return Candidates(of_its_shape := self._by_shape(shape, facts), of_its_shape)
        path = None if event.path is None else self.class_of(event.path)
        target = None if event.target is None else self.class_of(event.target)
        if found := self._candidates.get(key := (shape, path, target, event.exe)):
            return found
        if len(self._candidates) >= _MAX_CACHED:
            self._candidates.clear()
        if (remaining := self._narrowed.get(key[:3])) is None:
            by_paths = functools.partial(self._by_paths, event, facts, path, target)
            remaining = self._narrowed[key[:3]] = _without(self._by_shape(shape, facts), by_paths)
        remaining = _knowing(remaining, _OF_THE_PROGRAM, facts)
        if_new = _knowing(remaining, _OF_OLD_FILES, _OF_OLD_FILES.get)
        found = self._candidates[key] = Candidates(remaining, if_new)
        return found

    def _by_shape(self, shape: tuple[object, ...], facts: Facts) -> Remaining[T]:
        if len(self._narrowed) >= _MAX_CACHED:
            self._narrowed.clear()
        if (remaining := self._narrowed.get(shape)) is None:
            if (of_its_kind := self._narrowed.get(kind := shape[0])) is None:
                of_its_kind = self._narrowed[kind] = _knowing(self._rules, {"kind"}, facts)
            remaining = self._narrowed[shape] = _knowing(of_its_kind, _OF_THE_SHAPE, facts)
        return remaining

    def _by_paths(
        self,
        event: Event,
        facts: Facts,
        path: PathClass | None,
        target: PathClass | None,
        leaf: Check,
    ) -> bool | None:
        if leaf.fact == "credential":
            return holds(leaf, facts)
        if leaf.fact not in _PATHS or leaf.how not in ("matches", "present"):
            return None
        is_the_target = leaf.fact == "target" or (leaf.fact, event.kind) == (
            "written",
            "file.rename",
        )
        its_class = target if is_the_target else path
        if leaf.how == "present" or not its_class or facts(leaf.fact) is None:
            return holds(leaf, facts)
        return leaf.value in its_class.patterns if self.classes.tells_of(leaf.value) else None


def _knowing(remaining: Remaining[T], known: Container[str], facts: Facts) -> Remaining[T]:
    return _without(remaining, lambda leaf: holds(leaf, facts) if leaf.fact in known else None)


def _without(remaining: Remaining[T], decide: Decide) -> Remaining[T]:
    left = []
    for rule, when, after in remaining:
        when = decided(when, decide)
        after = after if after is NEVER else decided(after, decide)
        if when is not NEVER or after is not NEVER:
            left.append((rule, when, after))
    return left
