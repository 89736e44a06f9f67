import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandtrail.changes.comparing import edits_between

TEXTS = st.lists(st.integers(0, 6).map(b"%d\n".__mod__), max_size=200)


def applied(old, edits):
    new, done = [], 0
    for start, end, lines in edits:
        assert done <= start <= end and (lines or start < end)
        new += old[done:start] + lines
        done = end
    return new + old[done:]


@given(TEXTS, TEXTS)
def test_the_edits_turn_one_text_into_the_other(old, new):
    assert applied(old, edits_between(old, new)) == new


@pytest.mark.parametrize("kinds", [10**9, 50], ids=["unique", "repeated"])
def test_scattered_edits_in_a_long_text_stay_apart(kinds):
    old = [b"%d\n" % (n % kinds) for n in range(30_000)]
    new = [b"x" + line if n % 7 == 3 else line for n, line in enumerate(old)]
    edits = edits_between(old, new)
    assert applied(old, edits) == new
    assert sum(end - start for start, end, _ in edits) == len(old[3::7])


def test_texts_of_few_kinds_of_line_are_still_compared():
    chance = random.Random(1)
    old = [chance.choice([b"a\n", b"b\n"]) for _ in range(5000)]
    new = [line for n, line in enumerate(old) if n % 20]
    edits = edits_between(old, new)
    assert applied(old, edits) == new
    assert sum(end - start + len(lines) for start, end, lines in edits) < 400
