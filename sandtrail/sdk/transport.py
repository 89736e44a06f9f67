"""HTTP to a daemon: the home's own, which is started if need be, or one at a URL."""

import contextlib
import http.client
import socket
import time
import urllib.parse
from collections.abc import Iterator
from typing import Any, Final, TypeVar

import msgspec

from sandtrail.home import daemon_control
from sandtrail.home.layout import DAEMON_SOCKET, Home, connect_to, connect_to_the_system
from sandtrail.model.api import DaemonInfo
from sandtrail.model.errors import (
    AccessError,
    BusyError,
    NotFoundError,
    SandtrailError,
    TokenError,
    UnreachableError,
    describe,
)
from sandtrail.model.text import storable

T = TypeVar("T")
Parameter = str | int | list[str] | None
CONNECT_SECONDS: Final = 30
_START_SECONDS: Final = 120
_ATTEMPTS: Final = 3  # a daemon may be stopping just as it is asked
_ERRORS: Final = {401: TokenError, 403: AccessError, 404: NotFoundError, 429: BusyError}


class Transport:
    """Sends requests, and turns every failure into a `SandtrailError`."""

    def __init__(self, home: Home, url: str | None, token: str | None) -> None:
        self._home, self._url, self._token = home, url, token
        self.headers: dict[str, str] = {}

    @property
    def is_remote(self) -> bool:
        return bool(self._url or self._home.system)

    def get(self, answer_type: type[T], name: str, /, **parameters: Parameter) -> T:
        with self.request("GET", route(name, **parameters)) as answer:
            return msgspec.json.decode(answer.read(), type=answer_type)

    def post(self, answer_type: type[T], name: str, body: object) -> T:
        with self.request("POST", route(name), msgspec.json.encode(body)) as answer:
            return msgspec.json.decode(answer.read(), type=answer_type)

    @contextlib.contextmanager
    def request(
        self,
        method: str,
        target: str,
        body: bytes | None = None,
        content_type: str = "application/json",
    ) -> Iterator[http.client.HTTPResponse]:
        headers = {"Content-Type": content_type} | self.authorized()
        for attempt in range(1, _ATTEMPTS + 1):
            connection, prefix = self._connect()
            with contextlib.closing(connection):
                answer = None
                try:
                    connection.request(method, prefix + target, body, headers)
                    answer = connection.getresponse()
                    if answer.status >= 300:
                        raise error_for(answer.status, answer.read(), answer.reason)
                    yield answer
                    return
                except (OSError, http.client.HTTPException, msgspec.DecodeError) as error:
                    if answer or attempt == _ATTEMPTS:
                        raise self.broke_off() from error

    def authorized(self) -> dict[str, str]:
        if self._token is None:
            return self.headers
        if not (self._token.isascii() and self._token.isprintable()):
            raise TokenError("a token is one line of ASCII; copy it again")
        return self.headers | {"Authorization": f"Bearer {self._token}"}

    def checked_url(self) -> urllib.parse.SplitResult:
        try:
            url = urllib.parse.urlsplit(self._url or "")
            if url.scheme not in ("http", "https") or not url.hostname:
                raise ValueError("it must start with http:// or https://")
        except ValueError as error:
            raise self.unreachable(error) from error
        return url

    def unreachable(self, error: Exception) -> SandtrailError:
        return UnreachableError(f"cannot reach {self._url} ({error}); check SANDTRAIL_URL, or url=")

    def _connect(self) -> tuple[http.client.HTTPConnection, str]:
        if not self._url:
            return _over(_connect_to_own_daemon(self._home)), ""
        url = self.checked_url()
        kinds = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}
        try:
            connection = kinds[url.scheme](url.hostname, url.port, timeout=CONNECT_SECONDS)
            connection.connect()
        except (OSError, ValueError) as error:
            raise self.unreachable(error) from error
        connection.sock.settimeout(None)
        return connection, url.path.rstrip("/")

    def broke_off(self) -> SandtrailError:
        where = self._url or self._home.daemon_log
        return UnreachableError(f"the daemon broke off its answer; try again, and see {where}")


def route(name: str, /, **parameters: Parameter) -> str:
    pairs = [
        (key, storable(str(value)))
        for key, values in parameters.items()
        for value in (values if isinstance(values, list) else [values])
        if value is not None
    ]
    return f"/api/v1/{name}?{urllib.parse.urlencode(pairs)}"


def segment(text: str) -> str:
    return urllib.parse.quote(storable(text), safe="")


def error_for(status: int, body: bytes, reason: str) -> SandtrailError:
    try:
        fields = msgspec.json.decode(body, type=dict[str, Any])
        detail = fields.get("detail") or fields["message"]
    except (msgspec.DecodeError, KeyError):
        detail = f"the daemon answered {status} {reason}; see daemon.log in its home"
    return _ERRORS.get(status, SandtrailError)(str(detail))


def _over(connected: socket.socket) -> http.client.HTTPConnection:
    connection = http.client.HTTPConnection("sandtrail")
    connection.sock = connected
    return connection


def _connect_to_own_daemon(home: Home) -> socket.socket:
    if home.system:
        return connect_to_the_system(home.system / DAEMON_SOCKET)
    started, deadline = None, time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline and not (started and started.returncode):
        try:
            return connect_to(home.daemon_socket)
        except (FileNotFoundError, ConnectionError):
            pass
        try:
            if started is None or started.returncode == 0:
                started = daemon_control.start_unless_running(home)
        except OSError as error:
            raise SandtrailError(
                f"cannot start the daemon as {home.owner.name} ({describe(error)}); "
                "install Sandtrail where that user can read it"
            ) from error
        time.sleep(0.02)
    raise UnreachableError(f"the daemon did not start; {home.daemon_log} says why")


def ask_running_daemon(home: Home, method: str, name: str) -> bytes | None:
    """The answer of the home's own daemon, or None if none listens. Never starts one."""
    try:
        with contextlib.closing(_over(connect_to(home.daemon_socket))) as connection:
            connection.request(method, route(name))
            return connection.getresponse().read()
    except (OSError, http.client.HTTPException):
        return None


def running_daemon(home: Home) -> DaemonInfo | None:
    answer = ask_running_daemon(home, "GET", "daemon")
    return msgspec.json.decode(answer, type=DaemonInfo) if answer else None
