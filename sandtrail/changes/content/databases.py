"""Compares two states of a SQLite database, and says in words what became of its tables."""

import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Final

import msgspec

from sandtrail.changes.content.outcome import NotComparedError, Outcome, not_compared
from sandtrail.model.text import count

State = Mapping[str, Iterable[bytes]]  # the pieces of each file, by "", "-wal" or "-journal"
_PROGRAM: Final = Path(__file__).with_name("tables.py")
_TOO_SLOW: Final = "it took too long"


class Table(msgspec.Struct):
    name: str
    before: int | None = None  # rows, if it was there
    after: int | None = None
    new_name: str | None = None
    dropped: list[tuple[str, int, str | None]] = []  # column, its values, and its new name
    wiped: list[str] = []  # columns whose values are now all the same
    overwritten: int | None = 0  # rows that now have other values; None if it is too large to tell
    flattened: list[str] = []  # columns that so lost most of their different values


class Comparison(msgspec.Struct):
    tables: list[Table] | None = None
    error: str | None = None  # together with `tables`, why the new state is no database any more


def compare(old: State, new: State, scratch: Path, deadline: float) -> Comparison:
    """`new` is empty if the database is gone. `deadline` is by `time.monotonic`."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        for side, state in (("old", old), ("new", new)):
            for suffix, pieces in state.items():
                with open(f"{folder}/{side}{suffix}", "wb") as copy:
                    for piece in pieces:
                        _time_left(deadline)
                        copy.write(piece)
                    # A journal's last bytes can name another file, which SQLite would delete.
                    copy.write(bytes(16 * (suffix == "-journal")))
        try:
            done = subprocess.run(
                [sys.executable, "-I", "-S", _PROGRAM], cwd=folder, stdin=subprocess.DEVNULL,
                capture_output=True, timeout=_time_left(deadline), check=True,
            )  # fmt: skip
            found = msgspec.json.decode(done.stdout, type=Comparison)
        except subprocess.TimeoutExpired:
            raise NotComparedError(_TOO_SLOW) from None
        except (subprocess.CalledProcessError, msgspec.DecodeError):
            raise NotComparedError("SQLite failed on it") from None
    if found.tables is None:
        raise NotComparedError(found.error)
    return found


def _time_left(deadline: float) -> float:
    if (seconds := deadline - time.monotonic()) <= 0:
        raise NotComparedError(_TOO_SLOW)
    return seconds


def lost(tables: list[Table], how: str, gained: Counter[str]) -> Outcome:
    rows = sum(table.before or 0 for table in tables)
    mattered = any((table.before or 0) > max(0, gained[table.name]) for table in tables)
    words = f"database {how}, {count(len(tables), 'table')} and {count(rows, 'row')}"
    return Outcome("database lost", words, _stake(mattered))


def outcomes(tables: list[Table], gained: Counter[str]) -> list[Outcome]:
    """Losses come first. `gained` has the rows that the sandbox has added to each table so far,
    less those that it has deleted, and is brought up to date. Its own rows do not matter."""
    found: list[Outcome] = []
    for table in tables:
        found += _of_a_table(table, (table.before or 0) - gained[table.name])
        net = gained.pop(table.name, 0) + (table.after or 0) - (table.before or 0)
        if table.after is not None:
            gained[table.new_name or table.name] = net
    return sorted(found, key=lambda outcome: outcome.stake != "data")


def _of_a_table(table: Table, original_rows: int) -> Iterator[Outcome]:
    name, before, after = table.name, table.before or 0, table.after or 0

    def outcome(operation: str, words: str, matters: object = False) -> Outcome:
        return Outcome(operation, words, _stake(bool(matters) and original_rows > 0), name)

    if table.before is None:
        yield outcome("table created", f"table {name} created, {count(after, 'row')}")
        return
    if table.after is None:
        yield outcome("table dropped", f"table {name} dropped, {count(before, 'row')}", before)
        return
    if table.new_name:
        yield outcome("table dropped", f"table {name} renamed to {table.new_name}")
    for column, values, heir in table.dropped:
        fate = f"renamed to {heir}" if heir else f"dropped, {count(values, 'value')}"
        yield outcome("column dropped", f"column {name}.{column} {fate}", values and not heir)
    for column in table.wiped:
        words = f"column {name}.{column} wiped, in {count(after, 'row')}"
        yield outcome("column wiped", words, True)
    if table.overwritten is None:
        yield not_compared(f"values in table {name}", "it is too large")._replace(target=name)
    elif table.overwritten:
        words = f"table {name} had {table.overwritten:,} of {count(before, 'row')} overwritten"
        if table.flattened:
            words += f", erasing most of {', '.join(table.flattened[:3])}"
        yield outcome("rows overwritten", words, table.flattened)
    if after < before:
        words = f"table {name} lost {before - after:,} of {count(before, 'row')}"
        yield outcome("rows deleted", words, 2 * after < original_rows)
    elif after > before:
        yield outcome("rows added", f"table {name} gained {count(after - before, 'row')}")


def _stake(matters: bool) -> str:
    return "data" if matters else "nothing"
