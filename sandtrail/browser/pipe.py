"""Chromium's DevTools pipe, and the recorder's answers, over the connection of one call."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Final

import msgspec

from sandtrail.model.errors import SandtrailError
from sandtrail.model.text import printable, shorten
from sandtrail.protocol import browser, control
from sandtrail.protocol.client import frames_in, raise_if_error
from sandtrail.protocol.control import STDERR, STDIN, STDOUT, CallResult, Message
from sandtrail.protocol.frames import CHUNK_BYTES, Frame, FrameReader

MAX_MESSAGE_BYTES: Final = 64 * 2**20
_NOT_FOUND: Final = 127
_NO_CHROMIUM: Final = (
    "the sandbox has no Chromium; install it on the host (apt install chromium), use an image "
    "that has it, or give its path in the sandbox as `executable`"
)


class Pipe:
    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, request: control.Exec
    ) -> None:
        self._reader, self._writer = reader, writer
        self._unsent = bytearray()
        self._is_sending = False
        self._has_room = asyncio.Event()
        self._answers: list[asyncio.Future[browser.Answer]] = []
        self._telling = asyncio.Lock()  # an end is answered late, and must not be overtaken
        self._stderr = b""
        self.ending: str | None = None  # why it has ended
        writer.write(control.request_frame(request).pack())

    async def send(self, message: bytes) -> None:
        while len(self._unsent) > MAX_MESSAGE_BYTES and not self.ending:
            self._has_room.clear()
            await self._has_room.wait()
        if self.ending:
            raise SandtrailError(self.ending)
        self._unsent += message + b"\0"
        if not self._is_sending:
            self._send_a_chunk()

    def _send_a_chunk(self) -> None:
        self._is_sending = bool(self._unsent)
        if self._unsent:
            self._writer.write(Frame(Message.DATA, STDIN, bytes(self._unsent[:CHUNK_BYTES])).pack())
            del self._unsent[:CHUNK_BYTES]
            self._has_room.set()

    async def tell(self, message: browser.Told) -> None:
        """Returns once the recorder has it on record."""
        async with self._telling:
            if self.ending:
                raise SandtrailError(self.ending)
            self._answers.append(answer := asyncio.get_running_loop().create_future())
            frame = Frame(Message.DATA, browser.ACTIONS, msgspec.msgpack.encode(message))
            self._writer.write(frame.pack())
            if refusal := (await answer).refusal:
                raise SandtrailError(refusal)

    async def messages(self) -> AsyncIterator[bytes]:
        """Chromium's, until it ends."""
        frames, unfinished = FrameReader(), bytearray()
        try:
            while not self.ending:
                data = b""
                with contextlib.suppress(ConnectionError):
                    data = await self._reader.read(4 * CHUNK_BYTES)
                for frame in map(raise_if_error, frames_in(data, frames)):
                    if (frame.type, frame.subject) != (Message.DATA, STDOUT):
                        self._take(frame)
                        continue
                    *ends, rest = frame.payload.split(b"\0")
                    for end in ends:
                        yield bytes(unfinished + end)
                        unfinished.clear()
                    unfinished += rest
                    if len(unfinished) > MAX_MESSAGE_BYTES:
                        raise SandtrailError("the browser sent a message of over 64 MiB")
        except SandtrailError as error:
            self.close(str(error))

    def _take(self, frame: Frame) -> None:
        if frame.type == Message.ACK:
            self._send_a_chunk()
        elif frame.type == Message.REPLY:
            self.close(self._why_it_ended(msgspec.msgpack.decode(frame.payload, type=CallResult)))
        elif (frame.type, frame.subject) == (Message.DATA, STDERR):
            self._stderr = (self._stderr + frame.payload)[-2000:]
        elif (frame.type, frame.subject) == (Message.DATA, browser.ACTIONS) and self._answers:
            self._settle(msgspec.msgpack.decode(frame.payload, type=browser.Answer))

    def _settle(self, answer: browser.Answer) -> None:
        if not (waiting := self._answers.pop(0)).done():
            waiting.set_result(answer)

    def _why_it_ended(self, result: CallResult) -> str:
        call = result.call
        if call.ended_by:
            cause = "a finding" if call.ended_by == "rule" else f"the {call.ended_by} limit"
            return f"the browser was ended by {cause}"
        if call.exit_code == _NOT_FOUND and not self._stderr:
            return _NO_CHROMIUM
        if not call.exit_code:
            return "the browser has been closed"
        said = self._stderr.decode(errors="replace").strip().rpartition("\n")[2]
        ended = f"the browser ended with status {call.exit_code}"
        return ": ".join(filter(None, [ended, printable(shorten(said, 300))]))

    def close(self, ending: str = "the browser has been closed") -> None:
        """The recorder kills a browser that still runs."""
        self.ending = self.ending or ending
        self._writer.close()
        self._has_room.set()
        while self._answers:
            self._settle(browser.Answer(self.ending))
