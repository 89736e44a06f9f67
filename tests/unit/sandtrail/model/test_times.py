import datetime
import time

import pytest

from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import plain_time, rfc3339
from sandtrail.model.times import expiry, moment

NOON = int(datetime.datetime(2026, 1, 31, 12, tzinfo=datetime.UTC).timestamp()) * 10**9
SECOND = 10**9


@pytest.mark.parametrize(
    ("text", "start", "length"),
    [
        ("2026-01-31", NOON - 43200 * SECOND, 86400 * SECOND),
        (" 2026-01-31 12:00 UTC ", NOON, 60 * SECOND),
        ("2026-01-31t13:00+01:00", NOON, 60 * SECOND),
        (plain_time(NOON), NOON, SECOND),
        ("2026-01-31 12:00:00.250", NOON + SECOND // 4, 10**6),
        (rfc3339(NOON + 7), NOON + 7, 1),
    ],
)
def test_an_end_includes_all_of_its_day_minute_or_second(text, start, length):
    assert moment(text, "--since") == start
    assert moment(text, "--until", is_an_end=True) == start + length - 1


def test_now_and_a_time_of_today():
    before = time.time_ns()
    assert before <= moment("Now", "--until", is_an_end=True) <= time.time_ns()
    assert before - 7200 * SECOND <= moment("2h ago", "--since") <= time.time_ns() - 7200 * SECOND
    assert rfc3339(moment("05:27:28.305", "--since"))[10:] == "T05:27:28.305000000Z"


@pytest.mark.parametrize("text", ["soon", "", "25:00", "2026-02-30", "1e9"])
def test_anything_else_names_the_forms(text):
    with pytest.raises(SandtrailError, match="--since takes now, 2h"):
        moment(text, "--since")


def test_an_expiry_lies_ahead_and_a_day_lasts_to_its_end(monkeypatch):
    monkeypatch.setattr(time, "time_ns", lambda: NOON)
    assert expiry("2H", "--expires") == NOON + 7200 * SECOND
    assert expiry("2026-01-31", "--expires") == NOON + 12 * 3600 * SECOND - 1
    assert expiry("999999w", "--expires") < 2**63
    with pytest.raises(SandtrailError, match="--expires takes 12h"):
        expiry("soon", "--expires")
