"""Tells in one pass which of many patterns a path matches. Those that match alike are a class."""

import contextlib
import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final

from sandtrail.record.secrets.matching import PatternSet
from sandtrail.summary import noise

_MAX_CLASSES: Final = 1000
_ANY: Final = "(?s:.)"  # without it, a set that ran out of memory would seem to have no match
_MEANS_OTHERWISE_TO_RE2: Final = re.compile(r"[^ -~]|\[:|\{,|\\\d")
_AT_THE_END: Final = re.compile(r"(?<!\\)\\Z\Z")


@dataclass(eq=False, slots=True)
class PathClass:
    patterns: frozenset[str]  # those that it matches
    is_sensitive: bool


class PathClasses:
    """The answers are always those of `re`. RE2 gives them where the two cannot differ."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._patterns = list(dict.fromkeys([_ANY, *patterns]))
        self._classes: dict[object, PathClass] = {}

    def of(self, path: str) -> PathClass:
        together, in_the_set, others = self._prepared
        is_plain = path.isascii() and path.isprintable()
        if not (together and is_plain and (found := together.matching(path.encode()))):
            matched = frozenset(pattern for pattern in self._patterns if re.search(pattern, path))
            key: object = matched, noise.is_sensitive(path)
            return self._classes.get(key) or self._add(key, matched, path)
        more = [pattern.pattern for pattern in others if pattern.search(path)]
        key = (*found, *more)
        return self._classes.get(key) or self._add(
            key, [*(in_the_set[index] for index in found), *more], path
        )

    def _add(self, key: object, matched: Iterable[str], path: str) -> PathClass:
        if len(self._classes) >= _MAX_CLASSES:
            self._classes.clear()
        self._classes[key] = PathClass(frozenset(matched), noise.is_sensitive(path))
        return self._classes[key]

    @functools.cached_property
    def _prepared(self) -> tuple[PatternSet | None, list[str], list[re.Pattern[str]]]:
        """RE2's set, the patterns that its members stand for, and the others."""
        wanted = (*self._patterns, *noise.SENSITIVE_PATTERNS)
        forms = {p: _AT_THE_END.sub(r"(?:\\z)", p) for p in wanted}
        originals = {form: p for p, form in forms.items() if not _MEANS_OTHERWISE_TO_RE2.search(p)}
        with contextlib.suppress(ValueError):
            together = PatternSet(originals, may_leave_out=True)
            in_the_set = [originals[form] for form in together.members]
            return together, in_the_set, [*map(re.compile, forms.keys() - in_the_set)]
        return None, [], []
