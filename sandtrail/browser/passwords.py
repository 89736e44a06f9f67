"""Learns what a tab's password fields hold, however it got there, before anything records it."""

import asyncio
import contextlib
import json
import re
from typing import Final

from sandtrail.browser.devtools import DevTools, Json, parsed, part
from sandtrail.model.errors import SandtrailError
from sandtrail.protocol.browser import MAX_FOUND_CHARS, Found

WORLD: Final = "sandtrail"
_BINDING: Final = "sandtrailFound"
_MAX_KEPT: Final = 200  # values, between two actions
_MAX_HELD: Final = 1000  # requests
_HIDDEN: Final = "[hidden]"
# Setting `value` fires no event, and only the page's own world can see it happen.
_ANNOUNCING: Final = """
for (const { prototype } of [HTMLInputElement, HTMLTextAreaElement]) {
  const usual = Object.getOwnPropertyDescriptor(prototype, "value");
  const apply = (set, field, given) => {
    set.apply(field, given);
    const detail = field.type === "password" ? usual.get.call(field) : null;
    (detail ? window : field).dispatchEvent(new CustomEvent("sandtrail-set", { detail, composed: true }));
  };
  Object.defineProperty(prototype, "value", { ...usual, set: new Proxy(usual.set, { apply }) });
}"""  # noqa: E501
_QUOTES: Final = "\"'`"
_LITERAL: Final = re.compile(
    "|".join([*(rf"{q}[^{q}\\]*(?:\\.[^{q}\\]*)*{q}" for q in _QUOTES), r"\d+"]), re.DOTALL
)
_ESCAPE: Final = re.compile(r"\\(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|(.))", re.DOTALL)


class Passwords:
    """While the page has such a field, its requests wait until the recorder knows the values."""

    def __init__(self, devtools: DevTools, session: str) -> None:
        self.fresh: list[str] = []  # what has turned up during this action
        self._devtools, self._session = devtools, session
        self._latest: dict[str, str] = {}  # by field
        self._untold: list[str] = []
        self._telling = asyncio.Lock()
        self._is_holding = False
        self._held: set[asyncio.Task[None]] = set()

    async def watch(self, script: str) -> None:
        """`script` is page.js."""
        await self._order("Runtime.enable")
        await self._order("Runtime.addBinding", name=_BINDING, executionContextName=WORLD)
        add = "Page.addScriptToEvaluateOnNewDocument"
        source = f"{script}.watch({json.dumps(_BINDING)})"
        await self._order(add, source=source, worldName=WORLD, runImmediately=True)
        await self._order(add, source=_ANNOUNCING, runImmediately=True)

    def note_event(self, method: str, params: Json) -> None:
        if method == "Runtime.bindingCalled" and params.get("name") == _BINDING:
            self._note(parsed(part(params, str, "payload")))
        elif method == "Fetch.requestPaused" and len(self._held) < _MAX_HELD:
            self._held.add(
                task := asyncio.create_task(self._let_go(part(params, str, "requestId")))
            )
            task.add_done_callback(self._held.discard)

    async def note_fields(self, fields: list[object]) -> None:
        """All that the page has now."""
        for field in fields:
            self._note(field)
        await self.tell()
        if bool(fields) != self._is_holding:
            await self._devtools.call("Fetch.enable" if fields else "Fetch.disable", self._session)
            self._is_holding = bool(fields)

    async def tell(self) -> None:
        """Returns when the recorder knows all, also what another task is telling it."""
        async with self._telling:
            values, self._untold = self._untold, []
            if values:
                await self._devtools.pipe.tell(Found(values))

    def _note(self, field: object) -> None:
        name, value = part(field, str, "id")[:40], part(field, str, "value")[:MAX_FOUND_CHARS]
        if not value or (before := self._latest.get(name)) == value:
            return
        self._latest[name] = value
        if len(self._latest) > _MAX_KEPT:
            del self._latest[next(iter(self._latest))]
        for kept in (self._untold, self.fresh):
            if before in kept and value.startswith(before):  # it is being typed
                kept.remove(before)
            kept.append(value)
            del kept[:-_MAX_KEPT]

    async def _let_go(self, request: str) -> None:
        with contextlib.suppress(SandtrailError):
            await self.tell()
        with contextlib.suppress(SandtrailError):
            await self._order("Fetch.continueRequest", requestId=request)

    async def _order(self, method: str, **params: object) -> None:
        """It is not answered while the page stands still, so nobody waits for that."""
        message = {"id": 0, "method": method, "params": params, "sessionId": self._session}
        await self._devtools.send(message)


def outline(script: str) -> str:
    """A script without anything that could be a literal, for while it is unknown what it sets."""
    if quotes := [at for at, char in enumerate(script) if char in _QUOTES]:
        end = quotes[-1] + 1 if len(quotes) > 1 else len(script)
        script = f"{script[: quotes[0]]}…{script[end:]}"
    return re.sub(r"\d{3,}", "…", script)


def without(passwords: list[str], script: str) -> str:
    """Hide the literals that redaction would miss: a password's pieces, or its escaped form."""

    def unescaped(escape: re.Match[str]) -> str:
        return escape[3] or chr(int(escape[1] or escape[2], 16))

    def checked(literal: re.Match[str]) -> str:
        spelled = literal[0] if literal[0].isdigit() else literal[0][1:-1]
        text = _ESCAPE.sub(unescaped, spelled)
        is_a_piece = text and any(text in password for password in passwords)
        is_disguised = text != spelled and any(password in text for password in passwords)
        return _HIDDEN if is_a_piece or is_disguised else literal[0]

    return _LITERAL.sub(checked, script) if passwords else script
