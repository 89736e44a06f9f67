import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandtrail.model.rules import Check
from sandtrail.rules.checks import holds, narrowed

YES, NO = Check("present", "path", True), Check("present", "error", True)
FACTS = {"path": "/etc/hosts", "port": 443, "argv": ["rm", "-rf"], "address": "10.1.2.3"}


@pytest.mark.parametrize(
    ("check", "result"),
    [
        (Check("matches", "path", "tc/h"), True),
        (Check("matches", "path", "^tc"), False),
        (Check("matches", "argv", "^-rf$"), True),
        (Check("matches", "port", "^44"), True),
        (Check("matches", "error", "None|"), False),
        (Check("equals", "port", [80, 443]), True),
        (Check("equals", "port", [44]), False),
        (Check("present", "error", False), True),
        (Check("within", "address", "10.0.0.0/8"), True),
        (Check("within", "address", "10.0.0.0/16"), False),
        (Check("within", "path", "0.0.0.0/0"), False),
    ],
)
def test_a_comparison(check, result):
    assert holds(check, FACTS.get) is result


@pytest.mark.parametrize("parts", [(), (YES,), (NO,), (YES, NO), (NO, YES), (YES, YES)])
def test_a_group(parts):
    each = [part is YES for part in parts]
    results = [holds(Check(how, parts=parts), FACTS.get) for how in ("all", "any", "none")]
    assert results == [all(each), any(each), not any(each)]


names = st.sampled_from("abcd")
checks = st.recursive(
    st.builds(Check, st.just("present"), names, st.booleans()),
    lambda inner: st.builds(
        Check, st.sampled_from(["all", "any", "none"]), parts=st.lists(inner, max_size=3).map(tuple)
    ),
    max_leaves=8,
)


@given(checks, st.sets(names), st.sets(names))
def test_narrowing_by_some_facts_never_changes_the_answer(check, true, known):
    left = narrowed(check, (true & known).__contains__, known)
    assert holds(left, (true - known).__contains__) == holds(check, true.__contains__)
