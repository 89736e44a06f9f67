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
from sandtrail.protocol.peers import pid_of_peer
from sandtrail.sdk.deadlines import HEALTH_SECONDS, SilenceError, WatchedSocket

T = TypeVar("T")
Parameter = str | int | list[str] | None
CONNECT_SECONDS: Final = 30
_START_SECONDS: Final = 120
_ANSWER_SECONDS: Final = 600
_LONG_SECONDS: Final = 24 * 3600
_LONG_ROUTES: Final = ("export", "originals", "prune", "reindex", "scan", "verify")
_ATTEMPTS: Final = 3  # a daemon may be stopping just as it is asked
_ERRORS: Final = {401: TokenError, 403: AccessError, 404: NotFoundError, 429: BusyError}


class Transport:
    """Sends requests, and turns every failure into a `SandtrailError`."""

    def __init__(
        self,
        home: Home,
        url: str | None,
        token: str | None,
        *,
        timeout: float | None = None,
        unattended: bool = False,
    ) -> None:
        if timeout is not None and not timeout > 0:
            raise SandtrailError("timeout= takes a number of seconds above 0")
        self._home, self._url, self._token = home, url, token
        self._timeout, self._is_unattended = timeout, unattended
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
        is_long = target.startswith(tuple(map(route, _LONG_ROUTES)))
        timeout = self._timeout or (_LONG_SECONDS if is_long else _ANSWER_SECONDS)
        for attempt in range(1, _ATTEMPTS + 1):
            connection, prefix = self._connect()
            pid = None if self._url else pid_of_peer(connection.sock)
            connection.sock = WatchedSocket(connection.sock, timeout, self._is_healthy)
            with contextlib.closing(connection):
                answer = None
                try:
                    connection.request(method, prefix + target, body, headers)
                    answer = connection.getresponse()
                    if answer.status >= 300:
                        raise error_for(answer.status, answer.read(), answer.reason)
                    yield answer
                    return
                except SilenceError as silence:
                    raise self._silent(silence, pid) from None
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
            try:
                return _over(self._connect_locally()), ""
            except BlockingIOError:
                raise _takes_no_connection(self._home) from None
        try:
            return self._connect_to_url(min(CONNECT_SECONDS, self._timeout or CONNECT_SECONDS))
        except (OSError, ValueError) as error:
            raise self.unreachable(error) from error

    def _connect_to_url(self, seconds: float) -> tuple[http.client.HTTPConnection, str]:
        url = self.checked_url()
        kinds = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}
        connection = kinds[url.scheme](url.hostname or "", url.port, timeout=seconds)
        connection.connect()
        return connection, url.path.rstrip("/")

    def _connect_locally(self) -> socket.socket:
        home = self._home
        if home.system:
            return connect_to_the_system(home.system / DAEMON_SOCKET, CONNECT_SECONDS)
        started, deadline = None, time.monotonic() + (self._timeout or _START_SECONDS)
        while time.monotonic() < deadline and not (started and started.returncode):
            with contextlib.suppress(FileNotFoundError, ConnectionError):
                return connect_to(home.daemon_socket, CONNECT_SECONDS)
            try:
                if started is None or started.returncode == 0:
                    started = daemon_control.start_unless_running(
                        home, unattended=self._is_unattended
                    )
            except OSError as error:
                raise SandtrailError(
                    f"cannot start the daemon as {home.owner.name} ({describe(error)}); "
                    "install Sandtrail where that user can read it"
                ) from error
            time.sleep(0.02)
        raise UnreachableError(f"the daemon did not start; {home.daemon_log} says why")

    def _is_healthy(self, seconds: float) -> bool:
        try:
            if self._url:
                connection, prefix = self._connect_to_url(seconds)
            else:
                path = (self._home.system or self._home.path) / DAEMON_SOCKET
                connection, prefix = _over(connect_to(path, seconds)), ""
            with contextlib.closing(connection):
                connection.request("GET", f"{prefix}/healthz")
                return connection.getresponse().status < 500  # a proxy may refuse this path
        except TimeoutError:
            raise
        except (OSError, http.client.HTTPException):
            return False

    def _silent(self, silence: SilenceError, pid: int | None) -> SandtrailError:
        if silence.is_alive:
            return UnreachableError(
                f"the daemon runs, but does not answer this request within {silence.seconds:g} s; "
                f"see {self._url or self._home.daemon_log}, and run `sandtrail doctor`"
            )
        return _hangs(silence.seconds, pid, self._url)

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


def _hangs(seconds: float, pid: int | None, url: str | None = None) -> SandtrailError:
    cure = f"end it with `kill -9 {pid}`, which loses no record" if pid else "restart it"
    where = f" at {url}" if url else ""
    return UnreachableError(
        f"the daemon{where} does not answer (waited {seconds:g} s); if that lasts, {cure}"
    )


def _takes_no_connection(home: Home) -> SandtrailError:
    return UnreachableError(
        f"the daemon does not answer, and takes no more connections; see {home.daemon_log}"
    )


def ask_running_daemon(home: Home, method: str, name: str) -> bytes | None:
    """The answer of the home's own daemon, or None if none listens. Never starts one."""
    pid = None
    try:
        with contextlib.closing(
            _over(connect_to(home.daemon_socket, HEALTH_SECONDS))
        ) as connection:
            pid = pid_of_peer(connection.sock)
            connection.request(method, route(name))
            return connection.getresponse().read()
    except TimeoutError:
        raise _hangs(HEALTH_SECONDS, pid) from None
    except BlockingIOError:
        raise _takes_no_connection(home) from None
    except (OSError, http.client.HTTPException):
        return None


def running_daemon(home: Home) -> DaemonInfo | None:
    answer = ask_running_daemon(home, "GET", "daemon")
    return msgspec.json.decode(answer, type=DaemonInfo) if answer else None
