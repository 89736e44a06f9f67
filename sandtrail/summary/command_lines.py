"""Draws the tree of commands within a number of lines."""

import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Final

from sandtrail.model.account import Command
from sandtrail.model.text import command_line, count, printable, shorten

_MAX_DEPTH: Final = 12
_REPEATS_TO_FOLD: Final = 3


@dataclass
class _Row:
    """One command, or all the siblings that ran one program."""

    members: list[int]
    children: list["_Row"] = field(default_factory=list)
    hidden: int = 0  # descendants that have no row


def command_lines(commands: list[Command], *, lines: int, width: int) -> list[str]:
    tree = _Tree(commands)
    # From the whole tree to ever less of it, until it fits.
    attempts = [(_MAX_DEPTH, None), (_MAX_DEPTH, _alike), *((d, _program) for d in (8, 4, 3, 2))]
    for depth, fold_by in attempts:
        drawn = _draw(tree.rows(tree.children[None], depth, fold_by), "", top=True)
        if len(drawn) <= lines:
            return [tree.describe(branch, row, width) for branch, row in drawn]
    left_out = sum(len(row.members) + row.hidden for _, row in drawn[lines - 1 :])
    shown = [tree.describe(branch, row, width) for branch, row in drawn[: lines - 1]]
    return [*shown, f"… and {count(left_out, 'more command')}"]


def _program(command: Command) -> str:
    return os.path.basename(command.argv[0])


def _alike(command: Command) -> str:
    """The program and what is probably its subcommand."""
    word = command.argv[1] if len(command.argv) > 1 else ""
    return f"{_program(command)} {word if word.isalpha() else ''}"


class _Tree:
    def __init__(self, commands: list[Command]) -> None:
        self._commands = commands
        self.children: dict[int | None, list[int]] = defaultdict(list)
        self._descendants = [0] * len(commands)
        for index, command in enumerate(commands):
            self.children[command.parent].append(index)
        for index in reversed(range(len(commands))):
            if (parent := commands[index].parent) is not None:
                self._descendants[parent] += 1 + self._descendants[index]

    def rows(
        self, siblings: list[int], depth: int, fold_by: Callable[[Command], str] | None
    ) -> list[_Row]:
        groups: dict[object, list[int]] = defaultdict(list)
        for index in siblings:
            groups[fold_by(self._commands[index]) if fold_by else index].append(index)
        rows = [
            _Row(members)
            for group in groups.values()
            for members in ([group] if len(group) >= _REPEATS_TO_FOLD else [[i] for i in group])
        ]
        for row in rows:
            if depth > 1:
                below = [child for index in row.members for child in self.children[index]]
                row.children = self.rows(below, depth - 1, fold_by)
            else:
                row.hidden = sum(self._descendants[index] for index in row.members)
        return sorted(rows, key=lambda row: row.members[0])

    def describe(self, branch: str, row: _Row, width: int) -> str:
        members = [self._commands[index] for index in row.members]
        if len(members) == 1:
            text, status = command_line(members[0].argv), _status(members[0])
        else:
            shared = list(os.path.commonprefix([command.argv for command in members]))
            same = all(command.argv == shared for command in members)
            text = command_line(shared or [_program(members[0])]) + ("" if same else " …")
            failed = sum(bool(c.error or c.exit_code or c.signal) for c in members)
            status = f"×{len(members):,}" + (f", {failed:,} failed" if failed else "")
        status += f", +{row.hidden:,} inside" if row.hidden else ""
        room = max(20, width - len(branch) - len(status) - 4)
        # Cut before escaping too: a command line may be 128 KiB long.
        text = shorten(printable(shorten(text, 4 * room)), room)
        return f"{branch}{text}  [{status}]"


def _status(command: Command) -> str:
    if command.error:
        return "not found" if command.error == "ENOENT" else f"not started: {command.error}"
    if command.exit_code is not None:
        return f"exit {command.exit_code}"
    return command.signal or ("end unknown" if command.is_end_unknown else "running")


def _draw(rows: list[_Row], indent: str, *, top: bool = False) -> list[tuple[str, _Row]]:
    drawn = []
    for row in rows:
        last = row is rows[-1]
        drawn.append((indent + ("" if top else "└ " if last else "├ "), row))
        drawn += _draw(row.children, indent + ("" if top else "  " if last else "│ "))
    return drawn
