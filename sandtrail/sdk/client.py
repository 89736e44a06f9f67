"""Asks the daemon about records, starting it if need be."""

import contextlib
import http.client
import socket
import time
import urllib.parse
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, Final, TypeVar

import msgspec

from sandtrail.home import daemon_control
from sandtrail.home.config import load_config
from sandtrail.home.layout import DAEMON_SOCKET, Home, connect_to, connect_to_the_system
from sandtrail.model.account import Account
from sandtrail.model.api import DaemonInfo, EventsEnd, Listing, Scan, Search, SearchAnswer
from sandtrail.model.errors import (
    AccessError,
    NotFoundError,
    SandtrailError,
    TokenError,
    UnreachableError,
    describe,
)
from sandtrail.model.events import Event
from sandtrail.model.findings import Finding
from sandtrail.model.records import SandboxRecord, SpanRecord
from sandtrail.model.rules import RuleSet
from sandtrail.model.text import storable
from sandtrail.options.sandbox import StrPath
from sandtrail.protocol.control import CallResult
from sandtrail.summary.touched import Verdict

T = TypeVar("T")
_START_SECONDS: Final = 120
_FOLLOW_SECONDS: Final = 0.25
_ATTEMPTS: Final = 3  # a daemon may be stopping just as it is asked
_END_OF_EVENTS: Final = b'{"kind":"end"'
_ERRORS: Final = {401: TokenError, 403: AccessError, 404: NotFoundError}
_decode_event = msgspec.json.Decoder(Event).decode


class Client:
    """Reads records. `ref` is a sandbox's name or id, or a trace id."""

    def __init__(
        self, *, home: StrPath | None = None, url: str | None = None, token: str | None = None
    ) -> None:
        self._home = Home.open(home)
        config = load_config(self._home.config)
        self._url = url or (None if home else config.url)
        self._further_headers: dict[str, str] = {}
        # On the home's own socket, its owner needs none.
        self._token = config.token if token is None and self._url else token

    @property
    def _is_remote(self) -> bool:
        """Whether the records are in another home than this process's."""
        return bool(self._url or self._home.system)

    def sandboxes(self, limit: int = 1000) -> list[SandboxRecord]:
        """The newest first."""
        return self._listing(limit).sandboxes

    def spans(self, ref: str) -> list[SpanRecord]:
        return self._get(list[SpanRecord], "spans", ref=ref)

    def account(self, ref: str) -> Account:
        return self._get(Account, "account", ref=ref)

    def touched(self, ref: str, path_or_host: str) -> Verdict:
        return self._get(Verdict, "touched", ref=ref, subject=path_or_host)

    def events(
        self, ref: str, *, kinds: Iterable[str] = (), path: str | None = None, follow: bool = False
    ) -> Iterator[Event]:
        """In order, sandbox by sandbox. With `follow`, goes on until they have all ended."""
        kinds, after = [kinds] if isinstance(kinds, str) else list(kinds), list[str]()
        while True:
            end = None
            with self._request(
                "GET", _route("events", ref=ref, kind=kinds, path=path, after=after)
            ) as answer:
                for line in answer:
                    if not line.endswith(b"\n"):
                        break
                    if line.startswith(_END_OF_EVENTS):
                        end = msgspec.json.decode(line, type=EventsEnd)
                    else:
                        yield _decode_event(line)
            if end is None:
                raise self._broke_off()
            if not follow or all(sandbox.ended_ns for sandbox in end.sandboxes):
                return
            ref = end.trace_id or end.sandboxes[0].id  # its name may pass to another sandbox
            after = [f"{sandbox.id}:{sandbox.events}" for sandbox in end.sandboxes]
            time.sleep(_FOLLOW_SECONDS)

    def findings(self, ref: str | None = None) -> list[Finding]:
        """The most severe first, suppressed ones included. Without `ref`, of every record."""
        return self._get(list[Finding], "findings", ref=ref)

    def triage(self, finding_id: str, status: str, reason: str | None = None) -> Finding:
        """`status` is acknowledged, suppressed (which needs a reason) or open."""
        fields = {
            "id": storable(finding_id),
            "status": status,
            "reason": reason and storable(reason),
        }
        return self._post(Finding, "triage", fields)

    def diff(self, ref: str, *, call: str | None = None) -> bytes:
        """The workspace's changes, as a patch."""
        with self._request("GET", _route("diff", ref=ref, call=call)) as answer:
            return answer.read()

    def _download(self, ref: str, form: str, file: BinaryIO) -> None:
        with self._request("GET", _route("export", ref=ref, format=form)) as answer:
            while chunk := answer.read(2**20):
                file.write(chunk)
            if answer.length:
                raise self._broke_off()

    def _account_of_call(self, result: CallResult) -> Account:
        return self._post(Account, "call", result)

    def _scan(self, ref: str | None, rules: RuleSet) -> list[Finding]:
        return self._post(list[Finding], "scan", Scan(ref and storable(ref), rules))

    def _search(self, search: Search) -> SearchAnswer:
        search.text = storable(search.text)
        return self._post(SearchAnswer, "search", search)

    def _post(self, answer_type: type[T], name: str, body: object) -> T:
        with self._request("POST", _route(name), msgspec.json.encode(body)) as answer:
            return msgspec.json.decode(answer.read(), type=answer_type)

    def sql(self, query: str) -> list[dict[str, Any]]:
        columns, *rows = self._table(query)
        return [dict(zip(columns, row, strict=True)) for row in rows]

    def _table(self, query: str) -> list[list[Any]]:
        body = msgspec.json.encode({"query": storable(query)})
        with self._request("POST", _route("sql"), body) as answer:
            return msgspec.json.Decoder(list[Any]).decode_lines(answer.read())

    def _send_spans(self, request: bytes, content_type: str) -> bytes:
        with self._request("POST", "/v1/traces", request, content_type) as answer:
            return answer.read()

    def _send_hook(self, body: bytes, traceparent: str | None) -> None:
        with self._request("POST", _route("hook", traceparent=traceparent), body):
            pass

    def _listing(self, limit: int) -> Listing:
        return self._get(Listing, "sandboxes", limit=str(limit))

    def _get(self, answer_type: type[T], name: str, **parameters: str | None) -> T:
        with self._request("GET", _route(name, **parameters)) as answer:
            return msgspec.json.decode(answer.read(), type=answer_type)

    @contextlib.contextmanager
    def _request(
        self,
        method: str,
        route: str,
        body: bytes | None = None,
        content_type: str = "application/json",
    ) -> Iterator[http.client.HTTPResponse]:
        headers = {"Content-Type": content_type} | self._further_headers
        if self._token is not None:
            if not (self._token.isascii() and self._token.isprintable()):
                raise TokenError("a token is one line of ASCII; copy it again")
            headers["Authorization"] = f"Bearer {self._token}"
        for attempt in range(1, _ATTEMPTS + 1):
            connection, prefix = self._connect()
            with contextlib.closing(connection):
                answer = None
                try:
                    connection.request(method, prefix + route, body, headers)
                    answer = connection.getresponse()
                    _raise_for_status(answer)
                    yield answer
                    return
                except (OSError, http.client.HTTPException, msgspec.DecodeError) as error:
                    if answer or attempt == _ATTEMPTS:
                        raise self._broke_off() from error

    def _connect(self) -> tuple[http.client.HTTPConnection, str]:
        if not self._url:
            return _over(_connect_to_own_daemon(self._home)), ""
        try:
            url = urllib.parse.urlsplit(self._url)
            kinds = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}
            if url.scheme not in kinds or not url.hostname:
                raise ValueError("it must start with http:// or https://")
            connection = kinds[url.scheme](url.hostname, url.port, timeout=30)
            connection.connect()
        except (OSError, ValueError) as error:
            raise UnreachableError(
                f"cannot reach {self._url} ({error}); check SANDTRAIL_URL"
            ) from error
        connection.sock.settimeout(None)
        return connection, url.path.rstrip("/")

    def _broke_off(self) -> SandtrailError:
        where = self._url or self._home.daemon_log
        return UnreachableError(f"the daemon broke off its answer; try again, and see {where}")


def _route(name: str, **parameters: str | list[str] | None) -> str:
    pairs = [
        (key, storable(value))
        for key, values in parameters.items()
        for value in ([values] if isinstance(values, str) else values or [])
    ]
    return f"/api/v1/{name}?{urllib.parse.urlencode(pairs)}"


def _raise_for_status(answer: http.client.HTTPResponse) -> None:
    if answer.status < 300:
        return
    try:
        fields = msgspec.json.decode(answer.read(), type=dict[str, Any])
        detail = fields.get("detail") or fields["message"]
    except (msgspec.DecodeError, KeyError):
        detail = f"the daemon answered {answer.status} {answer.reason}; see daemon_control.log in its home"
    raise _ERRORS.get(answer.status, SandtrailError)(str(detail))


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
            connection.request(method, _route(name))
            return connection.getresponse().read()
    except (OSError, http.client.HTTPException):
        return None


def running_daemon(home: Home) -> DaemonInfo | None:
    answer = ask_running_daemon(home, "GET", "daemon")
    return msgspec.json.decode(answer, type=DaemonInfo) if answer else None
