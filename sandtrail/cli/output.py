"""Where words go: data to stdout, Sandtrail's own to stderr."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TextIO, TypeVar

from sandtrail.home.config import load_config
from sandtrail.home.daemon_control import settings_conflict
from sandtrail.home.layout import Home
from sandtrail.model.text import json_line, printable, shorten

T = TypeVar("T")
_DEFAULT_WIDTH = 100


def width_of(stream: TextIO) -> int:
    try:
        return min(max(os.get_terminal_size(stream.fileno()).columns or _DEFAULT_WIDTH, 70), 160)
    except (OSError, ValueError):
        return _DEFAULT_WIDTH


def say(message: str) -> None:
    say_lines([f"sandtrail: {printable(message)}"])


def warn_of_conflict(home: Home) -> None:
    config = load_config(home.config)
    if not config.url and (conflict := settings_conflict(home, config)):
        say(conflict)


def say_lines(lines: Iterable[str]) -> None:
    with contextlib.suppress(OSError):  # a closed stderr must not change the exit status
        sys.stderr.write("".join(f"{line}\n" for line in lines))
        sys.stderr.flush()


def print_lines(lines: Iterable[str]) -> None:
    sys.stdout.writelines(f"{line}\n" for line in lines)


def print_json(value: Any) -> None:
    sys.stdout.buffer.write(json_line(value))


def print_answer(answer: Any, lines: Callable[[], Iterable[str]], *, as_json: bool) -> int:
    if as_json:
        print_json(answer)
    else:
        print_lines(lines())
    return 0


def print_list(
    items: Sequence[T],
    heading: Sequence[str],
    row: Callable[[T], Sequence[str]],
    if_empty: str,
    *,
    as_json: bool,
    width: int | None = None,
) -> int:
    """One JSON object a line, or else a table."""
    if as_json:
        for item in items:
            print_json(item)
    elif items:
        print_table([heading, *map(row, items)], width)
    else:
        say(if_empty)
    return 0


def print_table(rows: Sequence[Sequence[str]], width: int | None = None) -> None:
    """Only the last column is cut to fit `width`."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), 80) for column in zip(*cells, strict=True)]
    for *first, last in cells:
        start = "".join(f"{cell:<{size}}  " for cell, size in zip(first, widths, strict=False))
        print((start + (shorten(last, max(20, width - len(start))) if width else last)).rstrip())
