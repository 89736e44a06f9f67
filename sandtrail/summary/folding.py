"""Fits any number of paths into a few lines."""

import itertools
import os
from collections.abc import Iterable, Sequence
from typing import Final

from sandtrail.model.events import WORKSPACE
from sandtrail.model.text import count, printable, shorten
from sandtrail.summary import noise

_NAMED_IN_A_FOLDER: Final = 3  # a folder with more files than this becomes a count


def short_path(path: str) -> str:
    """Relative to the workspace, and quoted if it could be mistaken for part of a list."""
    if path.startswith(f"{WORKSPACE}/"):
        path = path.removeprefix(f"{WORKSPACE}/") or "./"
    shown = printable(path)
    return f'"{shown}"' if " " in shown or "," in shown else shown


def fold_paths(paths: Sequence[str], *, lines: int, width: int) -> list[str]:
    """Credentials are named first, whatever else has to give way."""
    named = [path for path in paths if noise.is_sensitive(path)][: 2 * lines]
    groups: list[list[str]] = []
    for group in _by_top_folder(paths):
        if _files_in(group) > _NAMED_IN_A_FOLDER or len(group) > 3 * _NAMED_IN_A_FOLDER:
            groups.append(group)
        else:
            named += [path for path in _leaves(group) if path not in named[: 2 * lines]]
    groups.sort(key=len, reverse=True)

    shown_groups = groups[: max(1, lines - bool(named) - (len(groups) >= lines))]
    room = max(1, lines - len(shown_groups))
    packed, shown = _pack(map(short_path, named), room, width - len(", and 1,000 more"))
    left_out = len(named) - shown + sum(_files_in(g) or len(g) for g in groups[len(shown_groups) :])
    folded = [*packed, *(_describe(group, width) for group in shown_groups)]
    if left_out:
        folded[-1] += f", and {left_out:,} more"
    return folded


def _by_top_folder(paths: Iterable[str]) -> list[list[str]]:
    def top(path: str) -> tuple[bool, str]:
        outside = not path.startswith(f"{WORKSPACE}/")
        return outside, path.removeprefix(WORKSPACE + "/").lstrip("/").partition("/")[0]

    return [sorted(group) for _, group in itertools.groupby(sorted(paths, key=top), key=top)]


def _leaves(paths: list[str]) -> list[str]:
    """Leave out each folder that has something listed within it."""
    return [
        path
        for path, following in itertools.zip_longest(paths, paths[1:], fillvalue="")
        if not (path.endswith("/") and following.startswith(path))
    ]


def _files_in(paths: list[str]) -> int:
    return sum(not path.endswith("/") for path in paths)


def _describe(group: list[str], width: int) -> str:
    folder = os.path.commonprefix(group).rpartition("/")[0] + "/"
    files = _files_in(group)
    amount = count(files, "file") if files else count(len(group) - (folder in group), "folder")
    return f"{amount} under {shorten(short_path(folder), max(20, width - 45))}"


def _pack(names: Iterable[str], lines: int, width: int) -> tuple[list[str], int]:
    packed: list[str] = []
    shown = 0
    for name in names:
        name = shorten(name, width)
        if packed and len(packed[-1]) + 2 + len(name) <= width:
            packed[-1] += f", {name}"
        elif len(packed) < lines:
            packed.append(name)
        else:
            break
        shown += 1
    return packed, shown
