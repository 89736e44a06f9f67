"""Relays one client's DevTools messages, and makes an action of each that does something."""

import asyncio
import contextlib
import json
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final

from sandtrail.browser.actions import Action, Actions
from sandtrail.browser.devtools import DevTools, Json, parsed, part
from sandtrail.browser.recognition import Intent, intent_of, shown_by
from sandtrail.browser.tab import Tab
from sandtrail.model.errors import SandtrailError
from sandtrail.protocol.browser import DOWNLOADS

MAX_COPIED_BYTES: Final = 2**30  # of one client's downloads
_MAX_QUEUED: Final = 1000
_MAX_CONTEXTS: Final = 10_000
# A page may stand still until these come, so they never wait for its screenshot.
_URGENT: Final = re.compile(r"Fetch\..*|Page\.handleJavaScriptDialog")
_CLOSING: Final = ("Page.close", "Target.closeTarget", "Target.disposeBrowserContext")
_BACKSPACE: Final = ["press", "Backspace"]
_GUID: Final = re.compile(r"[0-9a-f-]{36}")


@dataclass
class _Session:
    tab: str  # the target of the tab that it lies in, if any
    own_worlds: set[str] = field(default_factory=set)  # the contexts that are not the page's


@dataclass
class Services:
    """What a relay needs of the browser that it belongs to."""

    devtools: DevTools
    actions: Actions
    traceparent: Callable[[], str | None]
    read_file: Callable[[str, str | None], Awaitable[bytes]]


class Relay:
    """The client gets a browser session of its own, which it takes for the whole connection."""

    def __init__(self, services: Services, deliver: Callable[[str], Awaitable[None]]) -> None:
        self._services, self._deliver = services, deliver
        self._devtools, self._actions = services.devtools, services.actions
        self._root = ""
        self._sessions: dict[str, _Session] = {}
        self._queue: asyncio.Queue[Json] = asyncio.Queue(_MAX_QUEUED)
        self._asked: dict[tuple[str, int], Action] = {}
        self._last: Action | None = None
        self._download_folder: Path | None = None  # on this machine
        self._room = MAX_COPIED_BYTES
        self._copies: set[asyncio.Task[None]] = set()

    async def open(self) -> None:
        attached = await self._devtools.call("Target.attachToBrowserTarget")
        self._root = part(attached, str, "sessionId")
        self._add_session(self._root, "")

    async def close(self) -> None:
        with contextlib.suppress(SandtrailError):
            async with self._actions.turn:
                await self._actions.end()
            await self._devtools.call("Target.detachFromTarget", sessionId=self._root)
            await self._actions.allow_downloads()  # the client's own setting has gone with it
        for session in self._sessions:
            self._devtools.forget(session)

    def _add_session(self, session: str, tab: str) -> None:
        self._sessions[session] = _Session(tab)
        self._devtools.listen(session, self._from_browser)

    async def from_client(self, text: str | bytes) -> None:
        message = parsed(text)
        message["sessionId"] = part(message, str, "sessionId") or self._root
        method = part(message, str, "method")
        if message["sessionId"] not in self._sessions:
            await self._refuse(message, "Session with given id not found.", -32001)
        elif method == "Target.sendMessageToTarget":
            await self._refuse(message, "only flat sessions are recorded; use flatten: true")
        elif _URGENT.fullmatch(method):
            await self._devtools.send(message)
        else:
            await self._queue.put(message)

    async def pass_on(self) -> None:
        """Send the client's commands in their order, each action only once it is on record."""
        while True:
            message = await self._queue.get()
            try:
                await self._send(message)
            except SandtrailError as error:
                await self._refuse(message, f"sandtrail: {error}")

    async def _refuse(self, message: Json, reason: str, code: int = -32000) -> None:
        error = {"code": code, "message": reason}
        await self._answer({"id": message.get("id"), "error": error}, message["sessionId"])

    async def _answer(self, message: Json, session: str) -> None:
        message.pop("sessionId", None)
        if session != self._root:
            message["sessionId"] = session
        await self._deliver(json.dumps(message))

    async def _send(self, message: Json) -> None:
        method, params = part(message, str, "method"), part(message, dict, "params")
        session = self._sessions.get(message["sessionId"]) or _Session("")
        # An object's id has its context's in the middle.
        context = params.get("contextId") or params.get("executionContextId")
        context = context or "".join(part(params, str, "objectId").split(".")[1:2])
        is_the_pages = str(context) not in session.own_worlds
        intent = intent_of(method, params, is_in_the_pages_world=is_the_pages)
        if method.endswith(".setDownloadBehavior"):
            self._redirect_downloads(params)
        if intent and session.tab:
            async with self._actions.turn:
                action = await self._action_for(intent, await self._actions.tab(session.tab))
                action.unanswered += 1
                self._asked[message["sessionId"], part(message, int, "id")] = action
                await self._devtools.send(message)
            return
        if method in (*_CLOSING, "Browser.close"):
            async with self._actions.turn:
                await self._actions.end()
        await self._devtools.send(message)

    async def _action_for(self, intent: Intent, tab: Tab) -> Action:
        action = Action(tab, [intent.verb], self._services.traceparent())
        element: object = None
        with contextlib.suppress(SandtrailError):
            if intent.verb == "type":
                element = await tab.ask("focused")
            elif intent.point and not intent.goes_on:
                element = await tab.ask("at", *intent.point)
        action.words += words_for(element)
        if intent.verb == "type":
            action.typed, action.is_secret = intent.detail, not part(element, bool, "isPlain")
        elif intent.detail:
            action.words.append(intent.detail)
        action.is_key_by_key = intent.goes_on and intent.verb == "type"
        last = self._last
        if action.words == _BACKSPACE and last and last.tab is tab and last.is_secret:
            action.typed, action.is_secret = (last.typed or "")[:-1], True
        if intent.goes_on and last and last.tab is tab and _continues(action, last):
            whole = action.typed and (last.typed or "") + action.typed
            is_open = last is self._actions.open and last.words != _BACKSPACE
            if is_open and last.traceparent == action.traceparent:
                last.typed = whole
                return last
            if action.is_secret:  # it has to be known whole, however slowly it is typed
                action.typed = whole
        await self._actions.begin(action)
        self._last = action
        return action

    def _redirect_downloads(self, params: Json) -> None:
        """The client names a folder on its own machine, which the sandbox does not have."""
        if params.get("behavior") == "allowAndName" and part(params, str, "downloadPath"):
            self._download_folder = Path(params["downloadPath"])
        if params.get("behavior") != "deny":
            params.update(behavior="allow", downloadPath=DOWNLOADS)

    async def _from_browser(self, message: Json, text: bytes) -> None:
        session = part(message, str, "sessionId")
        method, params = part(message, str, "method"), part(message, dict, "params")
        if action := self._asked.pop((session, part(message, int, "id")), None):
            _note_answer(action, message)
        elif known := self._sessions.get(session):
            self._note_event(known, method, params)
        if method == "Browser.downloadProgress" and params.get("state") == "completed":
            if len(self._copies) < _MAX_QUEUED:
                self._copies.add(copy := asyncio.create_task(self._hand_over(message, session)))
                copy.add_done_callback(self._copies.discard)
        elif session == self._root:
            await self._answer(message, session)
        else:
            await self._deliver(text.decode(errors="replace"))

    def _note_event(self, session: _Session, method: str, params: Json) -> None:
        if method == "Target.attachedToTarget":
            is_a_tab = part(params, str, "targetInfo", "type") == "page"
            tab = part(params, str, "targetInfo", "targetId")[:100] if is_a_tab else session.tab
            self._add_session(part(params, str, "sessionId")[:100], tab)
        elif method == "Target.detachedFromTarget":
            if self._sessions.pop(gone := part(params, str, "sessionId"), None):
                self._devtools.forget(gone)
            for key in [key for key in self._asked if key[0] == gone]:
                self._asked.pop(key).answered()
        elif method == "Runtime.executionContextsCleared":
            session.own_worlds.clear()
        elif method == "Runtime.executionContextCreated":
            context = part(params, dict, "context")
            is_own = part(context, str, "auxData", "type") == "isolated"
            if is_own and len(session.own_worlds) < _MAX_CONTEXTS:
                session.own_worlds.add(str(part(context, int, "id")))

    async def _hand_over(self, event: Json, session: str) -> None:
        """Copy a download to where the client looks for it, and only then say that it is done."""
        params, folder = event["params"], self._download_folder
        guid, path = part(params, str, "guid"), part(params, str, "filePath")
        try:
            if folder:
                if not (_GUID.fullmatch(guid) and path.startswith(f"{DOWNLOADS}/")):
                    raise SandtrailError("that is no download")
                content = await self._services.read_file(path, self._services.traceparent())
                self._room -= len(content)
                if self._room < 0:
                    raise SandtrailError("there have been too many")
                folder.mkdir(parents=True, exist_ok=True)
                with (folder / guid).open("xb") as file:
                    file.write(content)
        except (SandtrailError, OSError):
            params["state"] = "canceled"
        await self._answer(event, session)


def words_for(element: object) -> list[str]:
    """Such as `link` and its text."""
    return [word[:100] for key in ("kind", "name") if (word := part(element, str, key))]


def _continues(action: Action, last: Action) -> bool:
    is_alike = last.words == action.words or last.words[0] == action.words[0] == "click"
    is_alike |= last.is_secret and last.words == _BACKSPACE
    return is_alike and last.is_secret == action.is_secret


def _note_answer(action: Action, answer: Json) -> None:
    action.answered()
    result = part(answer, dict, "result")
    thrown = part(result, str, "exceptionDetails", "exception", "description")
    is_a_download = part(result, bool, "isDownload")
    if error := part(answer, str, "error", "message") or thrown or part(result, str, "errorText"):
        action.error = "" if is_a_download else error
    elif action.words[0] in ("read", "evaluate"):
        action.show(shown_by(result, action.words[0]))
