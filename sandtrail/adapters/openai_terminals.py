"""The commands of an OpenAI agent that go on between its tool calls."""

import asyncio
import codecs
import contextlib
from typing import Final

from agents.sandbox.session.pty_types import truncate_text_by_tokens

from sandtrail import SandtrailError
from sandtrail.sdk.async_process import AsyncProcess

_MAX_UNREAD_CHARS: Final = 8 * 1024 * 1024


class RunningCommand:
    """Gathers a process's output until the model asks for it. Of too much, the end is kept."""

    def __init__(self, process: AsyncProcess, *, takes_input: bool) -> None:
        self.process, self.takes_input = process, takes_input
        self._unread: list[str] = []
        self._unread_chars = self._left_out = 0
        self._reading = asyncio.create_task(self._read())

    @property
    def has_ended(self) -> bool:
        return self._reading.done()

    async def gather(
        self, seconds: float, max_tokens: int | None
    ) -> tuple[str, int | None, int | None]:
        """Its new output, how many tokens that had if it was cut, and its exit code if any."""
        await asyncio.wait([self._reading], timeout=seconds)
        exit_code = self._reading.result() if self._reading.done() else None
        mark = f"[… {self._left_out:,} characters left out …]\n" if self._left_out else ""
        text, self._unread = mark + "".join(self._unread), []
        self._unread_chars = self._left_out = 0
        return *truncate_text_by_tokens(text, max_tokens), exit_code

    async def end(self) -> None:
        with contextlib.suppress(SandtrailError):  # the sandbox has ended
            if not self.has_ended:
                await self.process.kill()
            await self._reading

    async def _read(self) -> int:
        decoder = codecs.getincrementaldecoder("utf-8")
        decoders = {name: decoder("replace") for name in ("stdout", "stderr")}
        async for stream, chunk in self.process.output():
            self._unread.append(text := decoders[stream].decode(chunk))
            self._unread_chars += len(text)
            while self._unread_chars > _MAX_UNREAD_CHARS:
                dropped = len(self._unread.pop(0))
                self._unread_chars -= dropped
                self._left_out += dropped
        self._unread += (each.decode(b"", True) for each in decoders.values())
        return (await self.process.wait()).exit_code
