"""Times as people type them, and as Sandtrail prints them."""

import datetime
import re
import time
from typing import Final

from sandtrail.model.errors import SandtrailError

_UNITS: Final = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_CLOCK: Final = re.compile(r"(?:^|[T ])\d\d:\d\d(:\d\d)?(?:\.(\d+))?")


def moment(text: str | None, option: str, *, is_an_end: bool = False) -> int | None:
    """As an end, a day, minute or second includes all of itself. A time alone is today's."""
    if text is None:
        return None
    text = text.strip().upper().removesuffix("UTC").strip()
    if text == "NOW":
        return time.time_ns()
    if ago := re.fullmatch(r"(\d{1,6}) ?([SMHDW])(?: AGO)?", text):
        return max(0, time.time_ns() - int(ago[1]) * _UNITS[ago[2].lower()] * 10**9)
    today = datetime.datetime.now(datetime.UTC).date()
    text = {"TODAY": str(today), "YESTERDAY": str(today - datetime.timedelta(1))}.get(text, text)
    clock = _CLOCK.search(text)
    try:
        given = datetime.datetime.fromisoformat(f"{today} {text}" if _CLOCK.match(text) else text)
    except ValueError as error:
        raise SandtrailError(
            f"{option} takes now, 2h, 7d, 2026-01-31 or 2026-01-31 09:00 (UTC)"
        ) from error
    seconds = given.replace(tzinfo=given.tzinfo or datetime.UTC, microsecond=0).timestamp()
    digits = ((clock and clock[2]) or "")[:9]
    span_ns = int(10 ** (9 - len(digits))) * (1 if clock and clock[1] else 60 if clock else 86400)
    start_ns = int(min(max(seconds, 0), 9e9)) * 10**9 + int(digits.ljust(9, "0"))
    return start_ns + (span_ns - 1) * is_an_end


def expiry(text: str, option: str) -> int:
    """So long from now, or the end of that day, minute or second."""
    if ahead := re.fullmatch(r"(\d{1,6}) ?([smhdw])", text.strip().lower()):
        return min(time.time_ns() + int(ahead[1]) * _UNITS[ahead[2]] * 10**9, 9 * 10**18)
    try:
        return moment(text, option, is_an_end=True) or 0
    except SandtrailError as error:
        raise SandtrailError(
            f"{option} takes 12h, 30d, 2027-01-31 or 2027-01-31 09:00 (UTC)"
        ) from error
