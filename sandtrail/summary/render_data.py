"""What became of files' contents, and what was sent to databases, as lines of an account."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from sandtrail.model.account import ContentChange, Statements
from sandtrail.summary.folding import short_path
from sandtrail.summary.network import database_name


def times(number: int) -> str:
    return f" ×{number:,}" if number > 1 else ""


def content_lines(changes: Iterable[ContentChange]) -> tuple[list[str], list[str]]:
    """The lines that matter, with lost data first, and the others."""
    lines: tuple[list[str], list[str]] = ([], [])
    for change in sorted(changes, key=lambda change: change.stake != "data"):
        line = f"{short_path(change.path)}: {change.detail}{times(change.count)}"
        lines[change.stake == "nothing"].append(line)
    return lines


def statement_lines(sent: Iterable[Statements]) -> tuple[list[str], list[str]]:
    """A line for each statement that matters, and one that counts the rest for each database.
    What a rule blocked is among the refusals."""
    notable, rest = [], defaultdict[str, list[Statements]](list)
    for alike in sorted(sent, key=lambda alike: (alike.stake != "data", bool(alike.error))):
        if alike.verdict == "blocked":
            continue
        if alike.is_notable:
            notable.append(_in_full(alike))
        else:
            rest[f"{alike.dialect} {database_name(alike)}"].append(alike)
    return notable, [f"{where}: {_counted(listed)}" for where, listed in rest.items()]


def _in_full(alike: Statements) -> str:
    if alike.operation == "unread":
        return f"not read: {alike.dialect} {database_name(alike)} ({alike.reason})"
    outcome = f"failed: {alike.error}" if alike.error else "destroys data" * (alike.stake == "data")
    remarks = ", ".join(filter(None, [alike.verdict, outcome]))
    return f"{alike.summary} on {database_name(alike)}{times(alike.count)} ({remarks})"


def _counted(listed: list[Statements]) -> str:
    numbers = Counter[str]()
    for alike in sorted(listed, key=lambda alike: (alike.stake is None, -alike.count)):
        numbers[alike.summary + " (failed)" * bool(alike.error)] += alike.count
    return ", ".join(name + times(number) for name, number in numbers.items())
