"""What all of E2B's services share: errors in their form, JSON bodies, and streamed answers."""

import asyncio
import errno
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Any, Final, TypeVar

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from sandtrail.model import errors
from sandtrail.model.text import well_formed
from sandtrail_collector.api.routing import json_body_of, within_limits
from sandtrail_collector.api.shares import StalledError

T = TypeVar("T")
Write = Callable[[bytes], Awaitable[None]]
JSON: Final = "application/json"
FAILURES: Final = (errors.SandtrailError, OSError)
_LAST_SECOND: Final = datetime(9999, 1, 1, tzinfo=UTC).timestamp()
_STATUS_OF_KIND: Final = {
    errors.TokenError: 401,
    errors.AccessError: 403,
    errors.NotFoundError: 404,
    StalledError: 408,
    errors.BusyError: 429,
}
_STATUS_OF_ERRNO: Final = {
    errno.ENOENT: 404,
    errno.EACCES: 403,
    errno.EPERM: 403,
    errno.EROFS: 403,
    errno.ENOSPC: 507,
    errno.EDQUOT: 507,
}


class Refusal(errors.SandtrailError):
    """A failure with the HTTP status by which the SDKs choose their exception."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def unsupported(what: str, instead: str = "") -> Refusal:
    return Refusal(501, f"Sandtrail does not support {what}{f'; {instead}' if instead else ''}")


def status_of(error: Exception) -> int:
    if isinstance(error, Refusal):
        return error.status
    if isinstance(error, OSError):
        return _STATUS_OF_ERRNO.get(error.errno or 0, 400)
    return next((code for kind, code in _STATUS_OF_KIND.items() if isinstance(error, kind)), 400)


def message_of(error: Exception) -> str:
    return well_formed(errors.describe(error))


def as_error(error: Exception) -> Response:
    status = status_of(error)
    return as_json({"code": status, "message": message_of(error)}, status)


def as_json(answer: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(answer), status, media_type=JSON)


def as_time(nanoseconds: int) -> datetime:
    """A file's time can be any number, and the SDKs take only these years."""
    return datetime.fromtimestamp(min(max(nanoseconds / 1e9, 0), _LAST_SECOND), UTC)


def decoded(data: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(within_limits(data) or b"{}", type=kind)
    except (ValueError, RecursionError) as error:
        raise Refusal(400, f"the request is malformed: {error}") from error


async def body_as(request: Request, kind: type[T]) -> T:
    return decoded(await json_body_of(request), kind)


class Stream(Response):
    """An answer that `produce` writes, at the client's pace. A client that hangs up cancels it.
    The headers go with the first write, so a failure before that is an ordinary error."""

    def __init__(self, media_type: str, produce: Callable[[Write], Awaitable[None]]) -> None:
        self.init_headers({"Content-Type": media_type, "X-Content-Type-Options": "nosniff"})
        self._produce = produce

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_begun = False

        async def write(data: bytes, *, is_last: bool = False) -> None:
            nonlocal has_begun
            if not has_begun:
                has_begun = True
                await send(
                    {"type": "http.response.start", "status": 200, "headers": self.raw_headers}
                )
            await send({"type": "http.response.body", "body": data, "more_body": not is_last})

        async def cancel_at_hang_up() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            work.cancel()

        work = asyncio.ensure_future(self._produce(write))
        watching = asyncio.create_task(cancel_at_hang_up())
        try:
            await asyncio.wait([work])
            if not work.cancelled():
                work.result()
                await write(b"", is_last=True)
        except FAILURES as error:
            if not has_begun:  # else it stays unfinished, and the client sees that it broke off
                await as_error(error)(scope, receive, send)
        finally:
            work.cancel()
            watching.cancel()
