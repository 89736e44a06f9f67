"""Navigates, clicks and types in one tab, for an agent that has no Playwright."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Final

from sandtrail.browser.actions import Action, Actions
from sandtrail.browser.devtools import DevTools, Json, part
from sandtrail.browser.relay import words_for
from sandtrail.browser.tab import Tab
from sandtrail.model.errors import SandtrailError
from sandtrail.protocol.browser import End

_NAVIGATION_SECONDS: Final = 60
_POLL_SECONDS: Final = 0.05
_ENTER: Final[Json] = {"key": "Enter", "code": "Enter", "windowsVirtualKeyCode": 13}
_Work = Callable[[Action], Awaitable[None]]


class Driver:
    """Each method is one action, and returns it as it went on record, before redaction."""

    def __init__(self, devtools: DevTools, actions: Actions) -> None:
        self._devtools, self._actions = devtools, actions
        self._target = ""

    async def navigate(self, url: str, traceparent: str | None) -> End:
        async def work(action: Action) -> None:
            went = await action.tab.call("Page.navigate", seconds=_NAVIGATION_SECONDS, url=url)
            action.error = "" if went.get("isDownload") else part(went, str, "errorText")

        async with self._actions.turn:
            return await self._act(Action(await self._tab(), ["navigate", url], traceparent), work)

    async def click(self, target: str, traceparent: str | None) -> End:
        async def work(action: Action) -> None:
            point = {axis: part(found, dict).get(axis) for axis in "xy"}
            for kind in ("mouseMoved", "mousePressed", "mouseReleased"):
                event: Json = {"type": kind, "button": "left", "clickCount": 1, **point}
                await action.tab.call("Input.dispatchMouseEvent", **event)

        async with self._actions.turn:
            found = await self._find(tab := await self._tab(), target, is_for_typing=False)
            return await self._act(Action(tab, ["click", *words_for(found)], traceparent), work)

    async def type(self, target: str, text: str, submit: bool, traceparent: str | None) -> End:
        async def work(action: Action) -> None:
            await action.tab.call("Input.insertText", text=text)
            if submit:
                await action.tab.call("Input.dispatchKeyEvent", type="keyDown", text="\r", **_ENTER)
                await action.tab.call("Input.dispatchKeyEvent", type="keyUp", **_ENTER)

        async with self._actions.turn:
            found = await self._find(tab := await self._tab(), target, is_for_typing=True)
            words = ["submit" if submit else "type", *words_for(found)]
            is_secret = not part(found, bool, "isPlain")
            return await self._act(Action(tab, words, traceparent, text, is_secret), work)

    async def look(self, verb: str, traceparent: str | None) -> End:
        async with self._actions.turn:
            return await self._act(Action(await self._tab(), [verb], traceparent), None)

    async def _tab(self) -> Tab:
        """The one that it last used, or else any, or else a new one."""
        listed = part(await self._devtools.call("Target.getTargets"), list, "targetInfos")
        tabs = [part(each, str, "targetId") for each in listed if part(each, str, "type") == "page"]
        if not tabs:
            made = await self._devtools.call("Target.createTarget", url="about:blank")
            tabs = [part(made, str, "targetId")]
        self._target = self._target if self._target in tabs else tabs[0]
        await self._answer_a_dialog(tab := await self._actions.tab(self._target))
        return tab

    async def _find(self, tab: Tab, target: str, *, is_for_typing: bool) -> object:
        if not (found := await tab.ask("find", target, is_for_typing)):
            what = "field" if is_for_typing else "control"
            raise SandtrailError(f"this page has no {what} {target!r}; read it again for its list")
        return found

    async def _act(self, action: Action, work: _Work | None) -> End:
        await self._actions.begin(action, ends_by_itself=False)
        popup = self._actions.newest_popup
        try:
            if work:
                await self._until_quiet(action, work)
            if popup != (newest := self._actions.newest_popup) and newest[0] == self._target:
                self._target = newest[1]
                action.tab = await self._tab()
                await self._until_quiet(action, _wait_for_its_page)
        except SandtrailError as error:
            action.error = str(error)
        finally:
            end = await self._actions.end(with_controls=True)
        assert end
        return end

    async def _until_quiet(self, action: Action, work: _Work) -> None:
        action.unanswered += 1
        working = asyncio.ensure_future(work(action))
        working.add_done_callback(lambda _: action.answered())
        try:
            while not action.is_quiet:
                await asyncio.sleep(_POLL_SECONDS)
                if said := await self._answer_a_dialog(action.tab):
                    action.show(said)
            await working
        finally:
            working.cancel()

    async def _answer_a_dialog(self, tab: Tab) -> str:
        """Nobody is there to agree, so a question is declined. Returns what it said."""
        if (dialog := tab.dialog) is None:
            return ""
        tab.dialog, kind = None, part(dialog, str, "type")[:20]
        with contextlib.suppress(SandtrailError):
            await tab.call("Page.handleJavaScriptDialog", accept=kind == "beforeunload")
        return f"[{kind} dialog, dismissed] {part(dialog, str, 'message')}"


async def _wait_for_its_page(action: Action) -> None:
    await action.tab.call("Page.bringToFront")
    await action.tab.call("Page.getFrameTree")
