"""Conditions that are written once, and evaluated both in Python and in ClickHouse."""

import functools
import re
from collections.abc import Callable
from operator import attrgetter
from typing import Any


class Condition:
    """`holds` tests an event, and `sql` a row of `events`. The SQL is never NULL.

    A condition on text has `patterns`: texts that match the same of those get the same answer.
    """

    def __init__(self, holds: Callable[[Any], bool], sql: str, *patterns: str) -> None:
        self.holds, self.sql, self.patterns = holds, sql, patterns

    def __and__(self, other: "Condition") -> "Condition":
        first, second = self.holds, other.holds
        sql = f"({self.sql} AND {other.sql})"
        return Condition(lambda x: first(x) and second(x), sql, *self.patterns, *other.patterns)

    def __or__(self, other: "Condition") -> "Condition":
        first, second = self.holds, other.holds
        sql = f"({self.sql} OR {other.sql})"
        return Condition(lambda x: first(x) or second(x), sql, *self.patterns, *other.patterns)

    def __invert__(self) -> "Condition":
        holds = self.holds
        return Condition(lambda x: not holds(x), f"(NOT {self.sql})", *self.patterns)

    def of(self, field: str) -> "Condition":
        """Apply a condition on text, made with `matches`, to one field of an event."""
        holds, get = self.holds, attrgetter(field)
        sql = self.sql.replace("<text>", f"ifNull(events.{field}, '')")
        return Condition(lambda event: holds(get(event) or ""), sql)


def matches(pattern: str) -> Condition:
    """A condition on text. As in ClickHouse, `$` is the very end and there is no lookaround."""
    sql = f"match(<text>, {pattern!r})"
    return Condition(lambda text: _compiled(pattern).search(text) is not None, sql, pattern)


@functools.cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern.replace("$", r"\Z"), re.ASCII | re.DOTALL)


def one_of(field: str, *values: str | int) -> Condition:
    get, sql = attrgetter(field), f"ifNull(events.{field} IN {list(values)}, 0)"
    return Condition(lambda event: get(event) in values, sql)


def has(field: str) -> Condition:
    """The field is a text that is not empty, or a flag that is true."""
    get, sql = attrgetter(field), f"(ifNull(toString(events.{field}), '') NOT IN ('', 'false'))"
    return Condition(lambda event: bool(get(event)), sql)


def flagged(flag: str) -> Condition:
    return Condition(lambda event: flag in event.flags, f"has(events.flags, {flag!r})")


def last_argument(position: int, *values: str) -> Condition:
    """`argv` ends at that position, with one of the values."""
    sql = f"(length(events.argv) = {position + 1} AND events.argv[-1] IN {list(values)})"
    return Condition(lambda e: len(e.argv or ()) == position + 1 and e.argv[-1] in values, sql)
