"""Tells in one pass which of many patterns a path matches. Those that match alike are a class."""

import functools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Final

from sandtrail.record.secrets.matching import PatternSet
from sandtrail.summary import noise

_MAX_CLASSES: Final = 1000
_ANY: Final = "(?s:.)"  # without it, a set that ran out of memory would seem to have no match
_MEANS_OTHERWISE_TO_RE2: Final = re.compile(r"[^ -~]|\[:|\{,|[{,]0\d|[{,]\d{9}|\\\d")
_AT_THE_END: Final = re.compile(r"(?<!\\)\\Z\Z")


@dataclass(eq=False, slots=True)
class PathClass:
    patterns: frozenset[str]  # those that it matches
    is_sensitive: bool


class PathClasses:
    """The answers are always those of `re`. RE2 gives them where the two cannot differ.

    A pattern that RE2 cannot take, such as one with a lookahead, is left out.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        self._wanted = [_ANY, *patterns, *noise.SENSITIVE_PATTERNS]
        self._classes: dict[object, PathClass] = {}

    def tells_of(self, pattern: str) -> bool:
        return pattern in self._told_of

    def of(self, path: str) -> PathClass:
        together = self._prepared[0]
        is_plain = path and path.isascii() and path.isprintable()
        if together and is_plain and (found := tuple(together.matching(path.encode()))):
            return self._classes.get(found) or self._add(found, found, path)
        found = tuple(index for index, search in enumerate(self._searches) if search(path))
        key = found, noise.is_sensitive(path)
        return self._classes.get(key) or self._add(key, found, path)

    def _add(self, key: object, found: tuple[int, ...], path: str) -> PathClass:
        if len(self._classes) >= _MAX_CLASSES:
            self._classes.clear()
        members = self._prepared[1]
        matched = frozenset(members[index] for index in found)
        self._classes[key] = PathClass(matched, noise.is_sensitive(path))
        return self._classes[key]

    @functools.cached_property
    def _told_of(self) -> frozenset[str]:
        return frozenset(self._prepared[1])

    @functools.cached_property
    def _searches(self) -> list[Callable[[str], object]]:
        return [re.compile(pattern).search for pattern in self._prepared[1]]

    @functools.cached_property
    def _prepared(self) -> tuple[PatternSet | None, list[str]]:
        """RE2's set, unless it is too large, and the patterns that its members stand for."""
        wanted = (p for p in self._wanted if not _MEANS_OTHERWISE_TO_RE2.search(p))
        originals = {_AT_THE_END.sub(r"(?:\\z)", pattern): pattern for pattern in wanted}
        try:
            together = PatternSet(originals, may_leave_out=True)
        except ValueError:
            return None, [*originals.values()]
        return together, [originals[form] for form in together.members]
