"""Times as people type them."""

import datetime
import re
import time
from typing import Final

from sandtrail.model.errors import SandtrailError

_UNITS: Final = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def moment(text: str | None, option: str) -> int | None:
    if text is None:
        return None
    if ago := re.fullmatch(r"(\d{1,6}) ?([smhdw])", text.strip().lower()):
        return max(0, time.time_ns() - int(ago[1]) * _UNITS[ago[2]] * 10**9)
    try:
        given = datetime.datetime.fromisoformat(text.strip().upper())
    except ValueError as error:
        raise SandtrailError(f"{option} takes 2h, 7d, 2026-01-31 or 2026-01-31T09:00Z") from error
    seconds = given.replace(tzinfo=given.tzinfo or datetime.UTC).timestamp()
    return int(min(max(seconds, 0), 9e9) * 10**9)
