"""Finds known values in data, as they are and in their usual encodings.

One pass over the data's skeleton looks for short anchors of all values in all forms. Only a value
whose anchor turns up is then sought exactly.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import Final, NamedTuple

from sandtrail.record.secrets import encodings, unpacking, values
from sandtrail.record.secrets.matching import PatternSet, compiled

_GROUP_VALUES: Final = 64  # a new value rebuilds only its own group's set
_MAX_DEPTH: Final = 2  # of encodings that are undone
_PLAIN, _MIRRORED, _ENCODED = range(3)


class Sighting(NamedTuple):
    start: int
    end: int
    value: bytes
    is_encoded: bool


class Known:
    """Values that are strong enough to be recognised anywhere."""

    def __init__(self) -> None:
        self._groups: list[list[bytes]] = []
        self._sets: dict[int, tuple[PatternSet, list[tuple[bytes, int]]]] = {}

    def __bool__(self) -> bool:
        return bool(self._groups)

    def add(self, value: bytes) -> None:
        if not self._groups or len(self._groups[-1]) == _GROUP_VALUES:
            self._groups.append([])
        self._groups[-1].append(value)
        self._sets.pop(len(self._groups) - 1, None)

    def find(self, data: bytes, *, is_host: bool = False) -> list[Sighting]:
        """Encoded ones cover the whole of their run, as the rest of it is as easily decoded."""
        if not self._groups or len(data) < values.MIN_STRONG_LENGTH:
            return []
        return self._find(data, is_host, unpacking.Inflater(), _MAX_DEPTH)

    def _find(
        self, data: bytes, is_host: bool, inflater: unpacking.Inflater, depth: int
    ) -> list[Sighting]:
        found: list[Sighting] = []
        encoded = []
        for value, form in self._suspects(data):
            if form == _ENCODED:
                encoded.append(value)
                continue
            for written in encodings.mirrored(value) if form == _MIRRORED else (value,):
                matches = compiled(_plain_pattern(written, is_host)).finditer(data)
                found += (Sighting(m.start(), m.end(), value, form == _MIRRORED) for m in matches)
        if encoded and depth:
            found += self._encoded(data, encoded, inflater, depth)
        if depth:
            packed = inflater.in_base64(data) if unpacking.may_be_compressed(data) else ()
            for start, end, content in itertools.chain(packed, unpacking.dumps(data)):
                inside = self._find(content, False, inflater, depth - 1)
                found += (Sighting(start, end, value, True) for value in _values_of(inside))
        return found

    def _encoded(
        self, data: bytes, suspects: list[bytes], inflater: unpacking.Inflater, depth: int
    ) -> Iterator[Sighting]:
        runs, seen = unpacking.Runs(data), set()
        skeleton = encodings.skeleton(data)
        for value in suspects:
            for core in encodings.encoded(value):
                if encodings.anchor(core) in skeleton:
                    for match in compiled(encodings.encoded_pattern(core)).finditer(data):
                        seen.add(Sighting(*runs.around(*match.span()), value, True))
        for start, end in runs.spans:
            if end - start >= 14 and self._suspects(run := data[start:end]):
                for content in unpacking.decodings(run):
                    inside = self._find(content, False, inflater, depth - 1)
                    seen |= {Sighting(start, end, value, True) for value in _values_of(inside)}
        yield from sorted(seen)

    def _suspects(self, data: bytes) -> list[tuple[bytes, int]]:
        skeleton = encodings.skeleton(data)
        suspects = set()
        for number, group in enumerate(self._groups):
            if number not in self._sets:
                self._sets[number] = _set_of(group)
            anchors, owners = self._sets[number]
            for index in anchors.matching(skeleton):
                suspects.add(owners[index])
        return sorted(suspects)


def _values_of(sightings: list[Sighting]) -> list[bytes]:
    return list(dict.fromkeys(sighting.value for sighting in sightings))


def _set_of(group: list[bytes]) -> tuple[PatternSet, list[tuple[bytes, int]]]:
    entries = [(anchor, (value, form)) for value in group for anchor, form in _anchors(value)]
    return PatternSet(anchor.decode() for anchor, _ in entries), [owner for _, owner in entries]


@functools.lru_cache(_GROUP_VALUES)
def _anchors(value: bytes) -> set[tuple[bytes, int]]:
    return {
        *((anchor, _PLAIN) for anchor in encodings.plain_anchors(value)),
        *((encodings.anchor(written), _MIRRORED) for written in encodings.mirrored(value)),
        *((anchor, _ENCODED) for anchor in encodings.encoded_anchors(value)),
    }


@functools.lru_cache(256)
def _plain_pattern(value: bytes, is_host: bool) -> str:
    """A phrase such as `Project2024` is another thing in another case, except in a host's name."""
    is_loose = is_host or not values.reads_as_words(value.decode("latin-1"))
    return encodings.plain_pattern(value, is_loose=is_loose)
