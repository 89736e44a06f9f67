"""Takes one edit out of a text that has been edited again since."""

import difflib
import re
from typing import Final

MAX_BYTES: Final = 16 * 2**20
_MAX_COMPARED_LINES: Final = 20_000  # comparing more is slow, so they count as one edit
_Edit = tuple[int, int, list[bytes]]  # the lines from and to, and what takes their place


def lines_of(text: bytes) -> list[bytes]:
    return re.findall(rb"[^\n]*\n|[^\n]+", text)


def merged(base: bytes, one: bytes, other: bytes) -> bytes | None:
    """`base` with the edits of both. None if they touch the same lines, or it is not text."""
    if base in (one, other) or one == other:
        return other if one == base else one
    if any(b"\0" in text for text in (base, one, other)):
        return None
    lines = lines_of(base)
    edits = edits_between(lines, lines_of(one))
    edits += [edit for edit in edits_between(lines, lines_of(other)) if edit not in edits]
    result: list[bytes] = []
    done, last_insertion = 0, -1
    for start, end, new in sorted(edits):
        if start < done or start == end == last_insertion:
            return None
        result += [*lines[done:start], *new]
        done, last_insertion = end, end if start == end else -1
    result += lines[done:]
    is_glued = any(not line.endswith(b"\n") for line in result[:-1])
    return None if is_glued else b"".join(result)


def edits_between(old: list[bytes], new: list[bytes]) -> list[_Edit]:
    shorter = min(len(old), len(new))
    head = next((n for n in range(shorter) if old[n] != new[n]), shorter)
    tail = next((n for n in range(shorter - head) if old[~n] != new[~n]), shorter - head)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if max(len(old), len(new)) > _MAX_COMPARED_LINES:
        return [(head, head + len(old), new)]
    opcodes = difflib.SequenceMatcher(None, old, new).get_opcodes()
    return [
        (head + start, head + end, new[new_start:new_end])
        for tag, start, end, new_start, new_end in opcodes
        if tag != "equal"
    ]
