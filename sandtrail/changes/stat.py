"""A patch in short: each file with its numbers of lines, and what its remark says."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final

from sandtrail.model.text import decode

# The diffs that `git apply` must not make are remarks too.
_OF_A_DIFF: Final = re.compile(r"diff --git |index |(?:new|old|deleted) (?:file )?mode |[-+@ \\]")
_OF_A_FILE: Final = re.compile(r"(.+?): ((?:(?:by .+? )?in call \w|no event explains).*)")
_CALL_IN_WORDS: Final = re.compile(r"(call \d+) \(.*?\)(?=; | and |$)")


@dataclass
class FileStat:
    path: str | None  # None for a remark about the whole patch
    remark: str  # who changed it, and what that did
    added: int = 0
    removed: int = 0
    is_binary: bool = False


def stats_of(patch: bytes) -> Iterator[FileStat]:
    current, place, is_quoted = None, "remarks", False
    for line in decode(patch).split("\n"):
        is_remark, line = line.startswith("# "), line.removeprefix("# ")
        if line.startswith("diff --git ") and current:
            place, is_quoted = "head", is_remark
        elif is_remark and not (is_quoted and _goes_on(place, line)):
            yield from [current] if current else []
            current, place, is_quoted = _stat_of(line), "remarks", False
        elif current and place == "hunks":
            current.added += line.startswith("+")
            current.removed += line.startswith("-")
        elif current and line == "GIT binary patch":
            current.is_binary, place = True, "binary"
        elif place == "head" and line.startswith("@@"):
            place = "hunks"
    yield from [current] if current else []


def _stat_of(remark: str) -> FileStat:
    if not (found := _OF_A_FILE.fullmatch(remark)):
        return FileStat(None, remark)
    return FileStat(found[1], _CALL_IN_WORDS.sub(r"\1", found[2]))


def _goes_on(place: str, line: str) -> bool:
    if place == "binary":
        return " " not in line or line.startswith("literal ")
    return line == "GIT binary patch" or bool(_OF_A_DIFF.match(line))
