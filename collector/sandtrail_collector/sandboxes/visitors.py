"""Lets a visitor through to an exposed port, if they have its token.

The token is the start of the URL's path, so that a program can add to the URL. A browser is sent
on to the path without it, and has it in a cookie from then on. The server inside sees neither.
"""

import hmac
import re
from collections.abc import Callable
from typing import Final

from starlette.datastructures import Headers
from starlette.requests import cookie_parser
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from sandtrail.sdk.handle import Handle
from sandtrail_collector.sandboxes import ports

OnVisit = Callable[[str, str], None]  # the sandbox's id, and the port with the request's line
PREFIX: Final = "/.sandtrail/"
_COOKIE: Final = "sandtrail_port"
_IN_THE_PATH: Final = re.compile(re.escape(PREFIX).encode() + rb"([^/]*)(.*)", re.DOTALL)
_OWN_COOKIE: Final = re.compile(rb"\s*(__Host-)?%b\s*=" % _COOKIE.encode())


class Door:
    """The ASGI application of one exposed port. `is_secure` if visitors reach it over TLS."""

    def __init__(
        self, handle: Handle, port: int, token: str, on_visit: OnVisit, *, is_secure: bool
    ) -> None:
        self._on_visit = on_visit
        self._handle, self._port, self._token, self._is_secure = handle, port, token, is_secure
        # The prefix keeps a page on a neighbouring name from setting one for us.
        self._name = "__Host-" * is_secure + _COOKIE
        self._cookie = f"{self._name}={token}; Path=/; HttpOnly; SameSite=Lax"
        self._cookie += "; Secure" * is_secure

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, given = Headers(scope=scope), _IN_THE_PATH.fullmatch(scope["raw_path"])
        cookie = cookie_parser("; ".join(headers.getlist("cookie"))).get(self._name, "")
        if not hmac.compare_digest(given[1] if given else cookie.encode(), self._token.encode()):
            words = "this needs its token; use the whole URL that `expose` gave"
            await ports.refuse(scope, receive, send, 401, words)
        elif not given and _is_from_another_page(scope, headers):
            await ports.refuse(
                scope, receive, send, 403, "refused: another origin's page sent this"
            )
        elif given and _opens_a_page(scope, headers):
            await self._redirection(given[2], scope["query_string"])(scope, receive, send)
        else:
            inner = self._without_the_token(scope, (given[2] or b"/") if given else None)
            line = f"{scope.get('method', 'WebSocket')} {inner['raw_path'].decode('latin-1')}"
            self._on_visit(self._handle.start().id, f"{self._port} {line}")
            answer = self._with_the_cookie(send) if given else send
            await ports.forward(inner, receive, answer, self._handle, self._port)

    def _redirection(self, path: bytes, query: bytes) -> Response:
        """With one slash in front, because two would name another host."""
        place = b"/" + path.lstrip(b"/\\") + b"?" * bool(query) + query
        headers = {"Location": place.decode("latin-1"), "Set-Cookie": self._cookie}
        return Response(None, 303, headers | {"Cache-Control": "no-store"})

    def _without_the_token(self, scope: Scope, path: bytes | None) -> Scope:
        headers = []
        for name, value in scope["headers"]:
            if name == b"cookie":
                value = b";".join(c for c in value.split(b";") if not _OWN_COOKIE.match(c)).strip()
            elif name == b"referer":
                value = value.replace((PREFIX + self._token).encode(), b"")
            # With a traceparent, the sandbox's own page could put events into any trace.
            if name != b"traceparent" and (value or name != b"cookie"):
                headers.append((name, value))
        scheme = "https" if self._is_secure else "http"
        return {
            **scope,
            "headers": headers,
            "raw_path": path or scope["raw_path"],
            "scheme": scheme,
        }

    def _with_the_cookie(self, send: Send) -> Send:
        """For a program that follows the server's own redirects."""

        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"set-cookie", self._cookie.encode())]
            await send(message)

        return sending


def _opens_a_page(scope: Scope, headers: Headers) -> bool:
    return scope.get("method") == "GET" and headers.get("sec-fetch-dest") == "document"


def _is_from_another_page(scope: Scope, headers: Headers) -> bool:
    """A browser sends the cookie for any page of the same site, such as another sandbox's."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none") and not _opens_a_page(scope, headers)
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")
