"""Which of a client's DevTools commands are actions. It does no I/O.

Playwright sends a dozen scripts for one click. They are told from its user's own scripts by the
`injected` helper that they take, and by the world that they run in.
"""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Final, NamedTuple

from sandtrail.browser.devtools import Json, part
from sandtrail.model.text import well_formed

_SIMPLE: Final = {
    "Page.reload": "reload",
    "Page.navigateToHistoryEntry": "history",
    "Page.captureScreenshot": "screenshot",
    "Page.printToPDF": "print",
    "DOM.setFileInputFiles": "upload",
    "Accessibility.getFullAXTree": "read",
    "DOMSnapshot.captureSnapshot": "read",
    "DOM.getOuterHTML": "read",
}
_MODIFIERS: Final = ((2, "Control"), (1, "Alt"), (4, "Meta"))
_INLINE: Final = re.compile(
    r'\(utilityScript\b.{0,40}utilityScript\.evaluate\(\w+, \w+, ("(?:[^"\\]++|\\.)*+")'
)
_SETS_UP: Final = re.compile(r"module\.exports\.(?:Utility|Injected)Script|__playwright_|__pw")
_IS_PLAYWRIGHTS: Final = re.compile(
    r"\s*(?:async\s*)?(?:\(?\[?injected\w*\b|\(h\d*\) => h\d*\.(?:result|abort\(\))$)"
)
_BY_SCRIPT: Final = (
    ("select", re.compile(r"\.selectOptions\(")),
    ("upload", re.compile(r"\.setInputFiles\(")),
    ("dispatch", re.compile(r"injected\w*\.dispatchEvent\(")),
    ("write", re.compile(r"document\.write\(")),
    ("read", re.compile(r"\.(?:innerText|textContent|(?:inn|out)erHTML)\b|[aA]riaSnapshot\w*\(")),
)
_ABOUT_A_VALUE: Final = ("objectId", "type", "subtype", "className", "description")
_TAG: Final = re.compile(r"[a-z]{1,2}|undefined")
_ADDED_TO_A_READ: Final = re.compile(r"[a-zA-Z]{1,20}|  locator resolved to .*|--playwright-.*")


class Intent(NamedTuple):
    verb: str
    detail: str = ""  # the URL, key, text or script
    point: tuple[float, float] | None = None
    goes_on: bool = False  # it may be more of the action before it


def intent_of(method: str, params: Json, *, is_in_the_pages_world: bool) -> Intent | None:
    kind = part(params, str, "type")
    if method == "Page.navigate":
        return Intent("navigate", part(params, str, "url"))
    if method in _SIMPLE:
        return Intent(_SIMPLE[method], goes_on=_SIMPLE[method] == "read")
    if method == "Input.insertText":
        return Intent("type", part(params, str, "text"), goes_on=len(part(params, str, "text")) < 3)
    if method == "Input.dispatchKeyEvent" and kind != "keyUp":
        return _of_a_key(params)
    if method == "Input.dispatchMouseEvent" and kind == "mouseWheel":
        return Intent("scroll", goes_on=True)
    if method == "Input.dispatchMouseEvent" and kind == "mousePressed":
        return Intent("click", "", _point(params), part(params, int, "clickCount") > 1)
    if method == "Input.dispatchTouchEvent" and kind == "touchStart":
        return Intent("click", "", _point(next(iter(part(params, list, "touchPoints")), {})))
    if method in ("Runtime.evaluate", "Runtime.callFunctionOn"):
        return _of_a_script(params, is_in_the_pages_world)
    return None


def _point(params: object) -> tuple[float, float]:
    x, y = (part(params, float, axis) or part(params, int, axis) for axis in "xy")
    return x, y


def _of_a_key(params: Json) -> Intent | None:
    key, text = part(params, str, "key"), part(params, str, "text")
    held = [name for bit, name in _MODIFIERS if part(params, int, "modifiers") & bit]
    if key in ("Shift", "Control", "Alt", "Meta"):
        return None
    if text and text.isprintable():
        return Intent("type", text, goes_on=True)
    if len(key) == 1 and not held:  # its text follows in an event of its own
        return None
    return Intent("press", "+".join([*held, key or "Enter"]))


def _of_a_script(params: Json, is_in_the_pages_world: bool) -> Intent | None:
    source = part(params, str, "expression") or part(params, str, "functionDeclaration")
    arguments = [s for s in _strings_in(part(params, list, "arguments")) if s != "undefined"]
    if inline := _INLINE.match(source):
        with contextlib.suppress(ValueError):
            source, arguments = json.loads(inline[1]), [source[inline.end() :]]
    elif source.startswith("(utilityScript"):  # an older Playwright's has it as an argument
        if not (arguments and "utilityScript.evaluate" in source):
            return None
        source = arguments.pop(0)
    if _SETS_UP.search(source):
        return None
    is_playwrights = bool(_IS_PLAYWRIGHTS.match(source))
    if is_in_the_pages_world and not is_playwrights and "document.write(" not in source:
        return Intent("evaluate", source)
    whole = "\n".join([source, *arguments]) if is_playwrights else source
    verb = next((verb for verb, pattern in _BY_SCRIPT if pattern.search(whole)), None)
    return Intent(verb, goes_on=verb == "read") if verb else None


def shown_by(result: Json, verb: str) -> str:
    """The text that a script returned, without the tags and notes that Playwright adds to it."""
    added = _ADDED_TO_A_READ if verb == "read" else _TAG
    return "\n".join(text for text in _strings_in(result) if not added.fullmatch(text))


def _strings_in(value: object) -> Iterator[str]:
    pending = [value]
    while pending:
        if isinstance(value := pending.pop(), str) and value:
            yield well_formed(value)
        elif isinstance(value, list):
            pending += reversed(value)
        elif isinstance(value, dict):
            pending += [v for k, v in reversed(value.items()) if k not in _ABOUT_A_VALUE]
