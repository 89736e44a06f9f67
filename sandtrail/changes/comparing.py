"""Compares two texts by lines, in time that grows as they do.

difflib is quadratic in scattered edits. Here, lines that each text has once are matched first, as
in patience diff, and Myers's search does what lies between them, a bounded way at a time.
"""

import bisect
import itertools
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from typing import Final

MAX_COMPARED_LINES: Final = 1_000_000  # more count as one edit
_ANCHORS: Final = 8192  # a long text is sampled, as larger tables are slower for each line
_EDITS_AHEAD: Final = 64  # after which the search keeps the best that it has, and starts anew
_STEPS_A_LINE: Final = 50  # for the search. What is left after them counts as one edit
_SPARE_STEPS: Final = 100_000
Edit = tuple[int, int, list[bytes]]  # the lines from and to, and what takes their place
_Run = tuple[int, int, int]  # equal lines: where they start in each text, and how many they are
_Path = tuple[_Run, "_Path"] | None  # the last run first


def lines_of(text: bytes) -> list[bytes]:
    return re.findall(rb"[^\n]*\n|[^\n]+", text)


def edits_between(old: list[bytes], new: list[bytes]) -> list[Edit]:
    shorter = min(len(old), len(new))
    head = next((n for n in range(shorter) if old[n] != new[n]), shorter)
    tail = next((n for n in range(shorter - head) if old[~n] != new[~n]), shorter - head)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    runs = _runs(old, new) if max(len(old), len(new)) <= MAX_COMPARED_LINES else ()
    edits, x, y = list[Edit](), 0, 0
    for old_start, new_start, length in itertools.chain(runs, [(len(old), len(new), 0)]):
        if (x, y) != (old_start, new_start):
            edits.append((head + x, head + old_start, new[y:new_start]))
        x, y = old_start + length, new_start + length
    return edits


def _runs(old: list[bytes], new: list[bytes]) -> Iterator[_Run]:
    x = y = 0
    for old_end, new_end in (*_anchors(old, new), (len(old), len(new))):
        if x < old_end and y < new_end:
            for old_at, new_at in _common_lines(old[x:old_end], new[y:new_end]):
                yield x + old_at, y + new_at, 1
        if old_end < len(old):
            yield old_end, new_end, 1
        x, y = old_end + 1, new_end + 1


def _anchors(old: list[bytes], new: list[bytes]) -> list[tuple[int, int]]:
    """The places of the most lines that each text has once, and both in the same order."""
    stride = len(old) // _ANCHORS + 1
    xs, ys = (
        [n for n, line in enumerate(text) if not zlib.crc32(line) % stride] for text in (old, new)
    )
    in_old, in_new = Counter(old[x] for x in xs), Counter(new[y] for y in ys)
    places = {new[y]: y for y in ys if in_new[new[y]] == 1 == in_old.get(new[y])}
    ends: list[int] = []  # for each length of chain, the lowest place in `new` where one ends
    chains: list[_Path] = [None]
    for x in xs:
        if (y := places.get(old[x])) is not None:
            length = bisect.bisect_left(ends, y)
            ends[length : length + 1] = [y]
            chains[length + 1 : length + 2] = [((x, y, 1), chains[length])]
    return [(x, y) for x, y, _ in _in_order(chains[-1])]


def _common_lines(old: list[bytes], new: list[bytes]) -> Iterator[tuple[int, int]]:
    """A line that only one text has cannot match, and would only use up the search."""
    shared = set(old).intersection(new)
    xs, ys = ([n for n, line in enumerate(text) if line in shared] for text in (old, new))
    old, new = [old[x] for x in xs], [new[y] for y in ys]
    if old == new:
        yield from zip(xs, ys, strict=True)
        return
    steps_left, x, y = _SPARE_STEPS + _STEPS_A_LINE * (len(old) + len(new)), 0, 0
    while x < len(old) and y < len(new) and steps_left > 0:
        x, y, path, steps = _search(old, new, x, y)
        steps_left -= steps
        for old_at, new_at, length in _in_order(path):
            yield from zip(xs[old_at : old_at + length], ys[new_at : new_at + length], strict=True)


def _search(old: list[bytes], new: list[bytes], x: int, y: int) -> tuple[int, int, _Path, int]:
    """The furthest place that a few edits reach, the runs on the way, and the steps it took."""
    starts: dict[int, tuple[int, _Path]] = {x - y: (x, None)}  # by diagonal
    steps, best = 0, (x, y, starts[x - y][1])
    for _ in range(_EDITS_AHEAD):
        reached, starts = starts, {}
        for diagonal, (start, before) in reached.items():
            x, y = start, start - diagonal
            while x < len(old) and y < len(new) and old[x] == new[y]:
                x, y = x + 1, y + 1
            steps += 1 + x - start
            path = ((start, start - diagonal, x - start), before) if x > start else before
            if x + y > best[0] + best[1]:
                best = x, y, path
            if (x, y) == (len(old), len(new)):
                return x, y, path, steps
            if x < len(old) and x + 1 > starts.get(diagonal + 1, (-1,))[0]:
                starts[diagonal + 1] = x + 1, path
            if y < len(new) and x > starts.get(diagonal - 1, (-1,))[0]:
                starts[diagonal - 1] = x, path
    return *best, steps


def _in_order(path: _Path) -> list[_Run]:
    runs = []
    while path:
        run, path = path
        runs.append(run)
    return runs[::-1]
