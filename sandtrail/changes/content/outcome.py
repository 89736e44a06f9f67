"""The result of comparing a file's old and new content."""

from typing import NamedTuple


class Outcome(NamedTuple):
    """The fields of one `content.change` event."""

    operation: str
    detail: str
    stake: str | None = None
    target: str | None = None


class NotComparedError(Exception):
    """Its message says why."""


def not_compared(what: str, why: object) -> Outcome:
    return Outcome("not compared", f"{what} not compared: {why}")
