import pytest

from sandtrail.model.errors import SandtrailError
from sandtrail.summary.numbers import CallNumbers
from tests.unit.sandtrail.summary.builders import TRACE, call, sandbox, span

SANDBOXES = [sandbox(), sandbox("child", parent="box")]
SPANS = [span("tool-one", "tool", 20), span("tool-two", "tool", 40)]
CALLS = [
    call("call-late", "span-own", 30),
    call("call-early", "span-own", 10),
    call("in-tool", "tool-one", 21),
    call("in-child", "span-child", 31, sandbox_id="child"),
]
NUMBERS = CallNumbers(SANDBOXES, CALLS, SPANS, TRACE)


def test_calls_are_numbered_by_their_start_and_a_childs_belong_to_its_parents():
    assert [(c.number, [command.id for command in c.commands]) for c in NUMBERS.all] == [
        (1, ["call-early"]),
        (2, ["in-tool"]),
        (3, ["call-late", "in-child"]),
        (4, []),
    ]


def test_a_sandboxs_numbers_skip_tool_calls_that_ran_elsewhere():
    assert len(CallNumbers(SANDBOXES, CALLS, SPANS, None).all) == 3


def test_a_cause_belongs_to_its_tool_call_before_its_command():
    assert NUMBERS.of("call-early", TRACE, "tool-two").number == 4
    assert NUMBERS.of("call-early", TRACE, "unheard").number == 1
    assert NUMBERS.of("unknown", None, None) is None


@pytest.mark.parametrize(
    ("text", "numbers"), [("2", [2]), (" CALL-E ", [1]), ("tool-t", [4]), ("span-own", [1, 3])]
)
def test_find(text, numbers):
    assert [found.number for found in NUMBERS.find(text)] == numbers


@pytest.mark.parametrize(
    ("text", "words"),
    [("0", "no call 0"), ("5", "it has 4 calls"), ("call", "at least 6"), ("absent", "no call or")],
)
def test_find_says_what_is_wrong(text, words):
    with pytest.raises(SandtrailError, match=words):
        NUMBERS.find(text)


def test_an_ambiguous_id_is_refused():
    numbers = CallNumbers(SANDBOXES, [call("abcdef1", "x"), call("abcdef2", "y")], [], TRACE)
    with pytest.raises(SandtrailError, match="several"):
        numbers.find("abcdef")
