"""Chromium in a sandbox, and the endpoint through which Playwright drives it."""

import asyncio
import concurrent.futures
import contextlib
import threading
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Final, Self, TypeVar

from sandtrail.browser.actions import Actions
from sandtrail.browser.devtools import DevTools
from sandtrail.browser.driver import Driver
from sandtrail.browser.endpoint import open_endpoint
from sandtrail.browser.pipe import Pipe
from sandtrail.browser.relay import Services
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import COMMAND_IN_SANDBOX
from sandtrail.options.checks import StrPath, checked_command
from sandtrail.protocol import control
from sandtrail.sdk.ambient import traceparent_for
from sandtrail.sdk.async_files import AsyncFiles
from sandtrail.sdk.handle import Handle

START_SECONDS: Final = 180
_CLOSE_SECONDS: Final = 30
T = TypeVar("T")


class BaseBrowser:
    """The relay has a thread of its own, so that it goes on while its caller blocks."""

    def __init__(self, handle: Handle, executable: StrPath | None, traceparent: str | None) -> None:
        self.endpoint = ""
        self._handle = handle
        program = [] if executable is None else [executable]
        self._request = control.Exec(
            argv=checked_command([COMMAND_IN_SANDBOX, "browser", *program]),
            traceparent=traceparent_for(traceparent),
            browser=True,
            is_open_ended=True,
        )
        self._attributed: list[str | None] = []
        self._started = concurrent.futures.Future[None]()
        self._closing = concurrent.futures.Future[None]()
        self._thread = threading.Thread(target=self._run, name="sandtrail-browser", daemon=True)
        self._thread.start()

    @contextlib.contextmanager
    def attributed(self, traceparent: str | None = None) -> Iterator[None]:
        """Actions that begin in this block belong to the current span or tool call.

        Playwright sends them from another process, so they cannot carry it themselves.
        """
        self._attributed.append(given := traceparent_for(traceparent))
        try:
            yield
        finally:
            self._attributed.remove(given)

    def _traceparent(self) -> str | None:
        return next(filter(None, self._attributed[::-1]), None)

    async def _read_file(self, path: str, traceparent: str | None) -> bytes:
        return await AsyncFiles(self._handle).read_bytes(path, traceparent=traceparent)

    def _run(self) -> None:
        try:
            asyncio.run(self._live())
        except Exception as error:
            if self._started.done():
                raise
            self._started.set_exception(error)

    async def _live(self) -> None:
        self._loop = asyncio.get_running_loop()
        pipe = Pipe(*await asyncio.open_connection(sock=self._handle.connection()), self._request)
        with contextlib.closing(pipe):
            actions = Actions(devtools := DevTools(pipe))
            await actions.prepare(START_SECONDS)
            services = Services(devtools, actions, self._traceparent, self._read_file)
            self._driver = Driver(devtools, actions)
            server, self.endpoint = await open_endpoint(services)
            self._handle.before_stop.append(self._close)
            self._started.set_result(None)
            ends: list[asyncio.Future[None]] = [
                devtools.reading,
                asyncio.wrap_future(self._closing),
            ]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            with contextlib.suppress(SandtrailError, TimeoutError):
                async with asyncio.timeout(_CLOSE_SECONDS), actions.turn:
                    await actions.end()
                    await devtools.send({"id": 0, "method": "Browser.close"})
                    await asyncio.shield(devtools.reading)
            server.close()
            self._handle.before_stop.remove(self._close)

    def _ask_to_close(self) -> None:
        with contextlib.suppress(concurrent.futures.InvalidStateError):
            self._closing.set_result(None)

    def _close(self) -> None:
        self._ask_to_close()
        self._thread.join()


class Browser(BaseBrowser):
    """Give `endpoint` to Playwright's `connect_over_cdp`. It ends with its `with` block,
    `close()`, its sandbox or this process."""

    def wait_for_start(self) -> Self:
        try:
            self._started.result()
        except BaseException:
            self._ask_to_close()
            raise
        return self

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncBrowser(BaseBrowser):
    """`Browser` for asyncio."""

    async def wait_for_start(self) -> Self:
        try:
            await asyncio.shield(asyncio.wrap_future(self._started))
        except BaseException:
            self._ask_to_close()
            raise
        return self

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    async def drive(self, action: Callable[[Driver], Coroutine[Any, Any, T]]) -> T:
        """For Sandtrail's MCP server, which acts without Playwright."""
        done = asyncio.run_coroutine_threadsafe(action(self._driver), self._loop)
        return await asyncio.shield(asyncio.wrap_future(done))  # an action that began must end

    async def close(self) -> None:
        await asyncio.to_thread(self._close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
