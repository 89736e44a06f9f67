"""Our own session on one tab: what it shows, and whether it is still busy."""

import base64
import binascii
import contextlib
import json
import time
import urllib.parse
from importlib import resources
from typing import Final

from sandtrail.browser.devtools import DevTools, Json, part
from sandtrail.browser.passwords import WORLD, Passwords
from sandtrail.model.errors import SandtrailError
from sandtrail.model.records import CUT_MARK
from sandtrail.protocol.browser import MAX_SCREENSHOT_BYTES, MAX_TEXT_CHARS

LOOK_SECONDS: Final = 10
_SCRIPT: Final = resources.files(__package__).joinpath("page.js").read_text()
_MAX_FRAMES: Final = 20
_MAX_TRACKED: Final = 1000
_BEGINS: Final = ("Network.requestWillBeSent", "Page.frameStartedLoading")
_ENDS: Final = ("Network.loadingFinished", "Network.loadingFailed", "Page.frameStoppedLoading")


class Tab:
    passwords: Passwords  # once it is attached

    def __init__(self, devtools: DevTools, target: str) -> None:
        self.target, self.session = target, ""
        self._devtools = devtools
        self.pending: set[str] = set()  # requests and frames that are loading
        self.last_active = 0.0
        self.hosts: dict[str, None] = {}
        self.dialog: Json | None = None  # while it is open, the page stands still
        self.last_text = ""

    async def attach(self) -> None:
        self.session = await self._devtools.attach(self.target, self._note)
        self.passwords = Passwords(self._devtools, self.session)
        # They are not answered while the page stands still, so nobody waits for that.
        for method in ("Page.enable", "Network.enable"):
            await self._devtools.send({"id": 0, "method": method, "sessionId": self.session})
        await self.passwords.watch(_SCRIPT)

    async def _note(self, message: Json, _: bytes) -> None:
        method, params = part(message, str, "method"), part(message, dict, "params")
        key = (part(params, str, "requestId") or part(params, str, "frameId"))[:100]
        if method in _BEGINS and len(self.pending) < _MAX_TRACKED:
            self.pending.add(key)
            self.last_active = time.monotonic()
        elif method in _ENDS:
            self.pending.discard(key)
            self.last_active = time.monotonic()
        elif method == "Network.responseReceived":
            self._note_response(part(params, dict, "response"))
        elif method in ("Page.javascriptDialogOpening", "Page.javascriptDialogClosed"):
            self.dialog = params if method.endswith("Opening") else None
        else:
            self.passwords.note_event(method, params)

    def _note_response(self, response: Json) -> None:
        is_remote = response.get("remoteIPAddress") and not response.get("fromDiskCache")
        with contextlib.suppress(ValueError):
            host = urllib.parse.urlsplit(part(response, str, "url")[:1000]).hostname
            if host and is_remote and len(self.hosts) < _MAX_TRACKED:
                self.hosts[host] = None

    async def call(self, method: str, *, seconds: float = LOOK_SECONDS, **params: object) -> Json:
        return await self._devtools.call(method, self.session, seconds=seconds, **params)

    async def ask(self, function: str, *arguments: object, frame: str = "") -> object:
        """Call a function of page.js."""
        if self.dialog is not None:
            raise SandtrailError("a dialog is open")
        place = {"frameId": frame or self.target, "worldName": WORLD}
        world = await self.call("Page.createIsolatedWorld", seconds=LOOK_SECONDS, **place)
        answer = await self.call(
            "Runtime.evaluate",
            expression=f"{_SCRIPT}.{function}(...{json.dumps(arguments)})",
            contextId=part(world, int, "executionContextId"),
            returnByValue=True,
        )
        if "exceptionDetails" in answer:
            raise SandtrailError("the page could not be read")
        return part(answer, dict, "result").get("value")

    async def url(self) -> str:
        info = await self._devtools.call("Target.getTargetInfo", targetId=self.target)
        return part(info, str, "targetInfo", "url")

    async def look_for_passwords(self) -> None:
        if self.dialog is not None:
            return
        fields: list[object] = []
        with contextlib.suppress(SandtrailError):  # as when it is amid a navigation
            pending = [part(await self.call("Page.getFrameTree"), dict, "frameTree")]
            for _ in range(_MAX_FRAMES):
                if pending:
                    pending += part(tree := pending.pop(0), list, "childFrames")
                    found = await self.ask("secrets", frame=part(tree, str, "frame", "id"))
                    fields += part(found, list)
            await self.passwords.note_fields(fields)

    async def text(self) -> str:
        """The title and text of the page, and then of its frames."""
        pending = [part(await self.call("Page.getFrameTree"), dict, "frameTree")]
        texts, room = list[str](), MAX_TEXT_CHARS
        while pending and len(texts) < _MAX_FRAMES and room > 0:
            pending += part(tree := pending.pop(0), list, "childFrames")
            try:
                found = await self.ask("text", room, frame=part(tree, str, "frame", "id"))
            except SandtrailError as error:
                if not texts:
                    raise
                texts.append(f"[a frame could not be read: {error}]")
                break
            title, text = part(found, str, "title")[:1000], part(found, str, "text")[:room]
            if (length := part(found, int, "length")) > room:
                text += f"\n{CUT_MARK}{length:,} characters …]"
            texts.append(text if text.startswith(title) else f"{title}\n\n{text}")
            room -= len(text)
        texts += [f"{CUT_MARK}{len(pending) + len(texts):,} frames …]"] * bool(pending)
        return "\n\n".join(filter(None, texts))

    async def screenshot(self) -> bytes:
        """A JPEG of the part that is in view."""
        for quality in (70, 20):
            taken = await self.call("Page.captureScreenshot", format="jpeg", quality=quality)
            with contextlib.suppress(binascii.Error, ValueError):
                if len(image := base64.b64decode(part(taken, str, "data"))) <= MAX_SCREENSHOT_BYTES:
                    return image
        raise SandtrailError("it is larger than 1 MiB")
