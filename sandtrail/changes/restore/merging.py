"""Takes one edit out of a text that has been edited again since."""

from typing import Final

from sandtrail.changes.comparing import edits_between, lines_of

MAX_BYTES: Final = 16 * 2**20


def merged(base: bytes, one: bytes, other: bytes) -> bytes | None:
    """`base` with the edits of both. None if they touch the same lines, or it is not text."""
    if base in (one, other) or one == other:
        return other if one == base else one
    if any(b"\0" in text for text in (base, one, other)):
        return None
    lines = lines_of(base)
    edits = edits_between(lines, lines_of(one))
    made = {(start, end): new for start, end, new in edits}
    edits += [
        edit for edit in edits_between(lines, lines_of(other)) if made.get(edit[:2]) != edit[2]
    ]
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
