"""Puts each action on record: its start at once, and its page when it is over.

One action is open at a time. It is over when its tab has been quiet for a moment, or when the
next one begins. Whoever calls `begin` or `end` holds `turn`.
"""

import asyncio
import contextlib
import time
from dataclasses import dataclass, field
from typing import Final

from sandtrail.browser.devtools import DevTools, Json, part
from sandtrail.browser.passwords import outline, without
from sandtrail.browser.tab import Tab
from sandtrail.model.errors import SandtrailError
from sandtrail.model.text import shorten, well_formed
from sandtrail.protocol.browser import DOWNLOADS, MAX_TEXT_CHARS, Begin, End

QUIET_SECONDS: Final = 0.5
TYPING_SECONDS: Final = 3  # between the keys of one action
BUSY_SECONDS: Final = 10  # the longest that a page's own loading keeps an action open
_POLL_SECONDS: Final = 0.05
_WORD_CHARS: Final = 16 * 1024
_MAX_REMARKS: Final = 50
# They put nothing into a field, and must not wait for a page that hangs.
_LEAVE_FIELDS_ALONE: Final = ("navigate", "reload", "history", "read", "screenshot", "print")


@dataclass(eq=False)
class Action:
    tab: Tab
    words: list[str]
    traceparent: str | None = None
    typed: str | None = None
    is_secret: bool = False  # what is typed
    is_key_by_key: bool = False
    unanswered: int = 0  # of its commands
    answered_at: float = field(default_factory=time.monotonic)
    shown: str = ""  # what its commands returned
    error: str = ""
    remarks: list[str] = field(default_factory=list)
    downloads: set[str] = field(default_factory=set)  # that are under way

    def answered(self) -> None:
        self.unanswered, self.answered_at = self.unanswered - 1, time.monotonic()

    def show(self, text: str) -> None:
        if text not in self.shown:
            self.shown = f"{self.shown}\n\n{text}".lstrip()[:MAX_TEXT_CHARS]

    def remark(self, text: str) -> None:
        if len(self.remarks) < _MAX_REMARKS:
            self.remarks.append(shorten(text, 1000))

    @property
    def is_quiet(self) -> bool:
        now, tab = time.monotonic(), self.tab
        if self.unanswered:
            return False
        is_busy = tab.pending or self.downloads or now - tab.last_active < QUIET_SECONDS
        pause = TYPING_SECONDS if self.is_key_by_key else QUIET_SECONDS
        return now - self.answered_at > (BUSY_SECONDS if is_busy else pause)

    def for_the_record(self) -> tuple[list[str], str | None]:
        """Its words, and the password if it typed one."""
        typed = [] if self.typed is None else [self.typed]
        words = [well_formed(word[:_WORD_CHARS]) for word in (*self.words, *typed)]
        return (words[:-1], words[-1]) if typed and self.is_secret else (words, None)


class Actions:
    def __init__(self, devtools: DevTools) -> None:
        self.turn = asyncio.Lock()
        self.open: Action | None = None
        self.newest_popup: tuple[str, str] = ("", "")  # its opener's target, and its own
        self._devtools = devtools
        self._tabs: dict[str, Tab] = {}
        self._watcher: asyncio.Task[None] | None = None
        devtools.listeners[""] = self._note

    async def prepare(self, seconds: float) -> None:
        call = self._devtools.call
        await call("Target.setDiscoverTargets", seconds=seconds, discover=True)
        await self.allow_downloads()

    async def allow_downloads(self) -> None:
        await self._devtools.call(
            "Browser.setDownloadBehavior",
            behavior="allow",
            downloadPath=DOWNLOADS,
            eventsEnabled=True,
        )

    async def _note(self, message: Json, _: bytes) -> None:
        method, params, action = part(message, str, "method"), message.get("params"), self.open
        if method == "Target.detachedFromTarget":
            self._devtools.forget(session := part(params, str, "sessionId"))
            self._tabs = {key: tab for key, tab in self._tabs.items() if tab.session != session}
        elif method == "Target.targetCreated" and part(params, str, "targetInfo", "openerId"):
            info = part(params, dict, "targetInfo")
            self.newest_popup = part(info, str, "openerId"), part(info, str, "targetId")
        elif method == "Browser.downloadWillBegin" and action:
            if len(action.remarks) < _MAX_REMARKS:
                action.downloads.add(part(params, str, "guid")[:100])
            action.remark(f"download from {part(params, str, 'url')}")
        elif method == "Browser.downloadProgress" and action:
            guid = part(params, str, "guid")[:100]
            if part(params, str, "state") != "inProgress" and guid in action.downloads:
                action.downloads.remove(guid)
                path = part(params, str, "filePath")
                action.remark(f"saved as {path}" if path else "the download did not finish")

    async def tab(self, target: str) -> Tab:
        if not (tab := self._tabs.get(target)):
            await (tab := Tab(self._devtools, target)).attach()
            self._tabs[target] = tab
        return tab

    async def begin(self, action: Action, *, ends_by_itself: bool = True) -> None:
        await self.end()
        action.tab.hosts.clear()
        action.tab.pending.clear()
        if action.words[0] not in _LEAVE_FIELDS_ALONE:
            await action.tab.look_for_passwords()
        action.tab.passwords.fresh.clear()
        words, password = action.for_the_record()
        if words[0] == "evaluate":
            words[1:] = map(outline, words[1:])
        await self._devtools.pipe.tell(Begin(words, action.traceparent, password))
        self.open, action.answered_at = action, time.monotonic()
        if ends_by_itself:
            self._watcher = asyncio.create_task(self._end_when_quiet(action))

    async def _end_when_quiet(self, action: Action) -> None:
        with contextlib.suppress(SandtrailError):  # the browser has ended, and the record says so
            while self.open is action and not self._devtools.pipe.ending:
                await asyncio.sleep(_POLL_SECONDS)
                if action.is_quiet:
                    async with self.turn:
                        if self.open is action and action.is_quiet:
                            await self.end()

    async def end(self, *, with_controls: bool = False) -> End | None:
        """End the open action, with the page as it is now."""
        if not (action := self.open):
            return None
        tab, text, image, url = action.tab, "", b"", ""
        try:
            url = await tab.url()
            if tab.dialog is not None:
                action.show(part(tab.dialog, str, "message"))
                raise SandtrailError("a dialog is open")
            text = await self._text_of(tab, with_controls)
            await tab.look_for_passwords()
            image = await tab.screenshot()
        except SandtrailError as error:
            action.remark(f"no screenshot{'' if text else ' or text'}: {error}")
        # Only a page that has changed is kept again, unless it was asked for.
        new, tab.last_text = text if text != tab.last_text or with_controls else "", text
        text = "\n\n".join(filter(None, ["" if action.shown in new else action.shown, new]))
        with contextlib.suppress(SandtrailError):  # the next message fails too, and says why
            await tab.passwords.tell()
        words, password = action.for_the_record()
        if words[0] == "evaluate":
            words[1:] = (without(tab.passwords.fresh, script) for script in words[1:])
        end = End(
            words=words, password=password, url=url[:_WORD_CHARS], hosts=list(tab.hosts)[:100],
            text=text, error=action.error[:_WORD_CHARS], remarks=action.remarks, screenshot=image,
        )  # fmt: skip
        self.open = None
        await self._devtools.pipe.tell(end)
        return end

    async def _text_of(self, tab: Tab, with_controls: bool) -> str:
        text = await tab.text()
        if with_controls and (controls := part(await tab.ask("controls"), str)):
            return f"{text}\n\n{controls[: MAX_TEXT_CHARS // 4]}"
        return text
