import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandtrail.browser.devtools import parsed, part
from sandtrail.browser.recognition import intent_of, shown_by

KEY, CALL = "Input.dispatchKeyEvent", "Runtime.callFunctionOn"
JSON = st.recursive(
    st.none() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["a", "b", "value"]), inner),
)


def inline(source, arguments=()):
    given = f"true, true, {json.dumps(source)}, {json.dumps(arguments)}, handles"
    return {
        "functionDeclaration": f"(utilityScript, ...handles) => utilityScript.evaluate({given})"
    }


def as_arguments(source, *arguments):
    """As a Playwright before 1.66 may send it."""
    values = [{"objectId": "1.2.3"}, *({"value": v} for v in (True, True, source, 1, *arguments))]
    wrapper = "(utilityScript, ...args) => utilityScript.evaluate(...args)"
    return {"functionDeclaration": wrapper, "arguments": values}


@pytest.mark.parametrize(
    ("method", "params", "is_the_pages", "expected"),
    [
        (KEY, {"type": "keyDown", "key": "a", "text": "a"}, True, ("type", "a")),
        (KEY, {"type": "keyDown", "key": "Enter", "text": "\r"}, True, ("press", "Enter")),
        (KEY, {"type": "rawKeyDown", "key": "a", "modifiers": 2}, True, ("press", "Control+a")),
        # Or a password's letters would be on record as keys.
        (KEY, {"type": "rawKeyDown", "key": "A", "modifiers": 8}, True, None),
        (KEY, {"type": "rawKeyDown", "key": "Shift"}, True, None),
        (KEY, {"type": "keyUp", "key": "Enter"}, True, None),
        ("Input.dispatchMouseEvent", {"type": "mouseMoved"}, True, None),
        ("Runtime.evaluate", {"expression": "1 + 1"}, True, ("evaluate", "1 + 1")),
        (CALL, inline('x => f("a", x)', ["hunter2"]), True, ("evaluate", 'x => f("a", x)')),
        (CALL, as_arguments("x => f(x)", "hunter2"), True, ("evaluate", "x => f(x)")),
        (CALL, inline("(injected, p) => p.run()", ["e => e.innerText"]), False, ("read", "")),
        (CALL, as_arguments("([injected, n]) => injected.selectOptions(n)"), False, ("select", "")),
        (CALL, inline("(injected) => injected.checkElementStates()"), True, None),
        (CALL, inline("() => document.title"), False, None),
    ],
)
def test_what_is_an_action(method, params, is_the_pages, expected):
    intent = intent_of(method, params, is_in_the_pages_world=is_the_pages)
    assert (intent and intent[:2]) == expected


@given(JSON)
def test_a_message_of_any_shape_is_read_as_what_was_asked_for(value):
    assert isinstance(part(value, str, "a", "b"), str) and isinstance(part(value, list, "a"), list)
    shown_by({"result": value}, "read").encode()


def test_half_a_character_and_deep_nesting_do_no_harm():
    assert part(parsed(rb'{"a": "x\ud800"}'), str, "a") == "x?"
    assert parsed(b"[" * 100_000) == {}
