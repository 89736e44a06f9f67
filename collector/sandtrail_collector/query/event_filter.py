"""Which events a caller asks for: `--kind` and `--path`."""

import re
import string
from dataclasses import dataclass

from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import ALL_KINDS


@dataclass
class EventFilter:
    kinds: list[str]
    path_glob: str | None = None
    after: dict[str, int] | None = None  # sandbox id -> the last seq already seen


def expand_kinds(asked: list[str]) -> list[str]:
    """`file` and `file.*` mean every file event."""
    kinds = []
    for name in (name.strip().lower() for names in asked for name in names.split(",")):
        family = name.removesuffix(".*") + "."
        if not (found := [kind for kind in ALL_KINDS if kind == name or kind.startswith(family)]):
            raise SandtrailError(f"no event has the kind {name!r}; choose {', '.join(ALL_KINDS)}")
        kinds += found
    return kinds


def glob_to_regex(glob: str) -> str:
    """`*` crosses folders, as in `find -path`. A relative pattern may start in any folder."""
    pieces = []
    for token in re.findall(r"\[!?\]?[^\]]*\]|.", glob, re.DOTALL):
        if len(token) > 2:
            members = token[1:-1].removeprefix("!")
            if any(low > high for low, high in re.findall(r"(.)-(.)", members)):
                raise SandtrailError(f"{token} in --path is a range that runs backwards")
            escaped = "".join(char if char == "-" else _literal(char) for char in members)
            pieces.append(f"[{'^' if token[1] == '!' and members else ''}{escaped or '!'}]")
        else:
            pieces.append({"*": ".*", "?": "."}.get(token) or "".join(map(_literal, token)))
    return f"(?s)^{'' if glob.startswith('/') else '(?:.*/)?'}{''.join(pieces)}$"


def _literal(char: str) -> str:
    # Not as \x2e: ClickHouse 26.3 takes those digits for text that every match must contain.
    return f"\\{char}" if char in string.punctuation else char
