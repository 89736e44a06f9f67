"""Carries HTTP/1 request by request, so that each is checked and recorded."""

import asyncio
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final

import h11

from sandtrail.model.events import TO_A_MODEL, Event
from sandtrail.options.network_policy import Refusal, plain_name
from sandtrail_runner.network.gateway import messages, model_traffic, pipes
from sandtrail_runner.network.gateway.model_watch import ModelWatch, decoded
from sandtrail_runner.network.gateway.outflow import PIECE_BYTES, Outflow, RefusedError
from sandtrail_runner.network.gateway.pipes import Pipe
from sandtrail_runner.network.gateway.reporter import Clearance, Flow, refuse
from sandtrail_runner.network.gateway.secrets import Scrubber, Swap, filled_in, filled_into_url
from sandtrail_runner.network.gateway.upstream import Proxy

SEARCHED_BYTES: Final = 256 * 1024  # of a request's body, for secrets
_MAX_HEAD_BYTES: Final = 64 * 1024
# After such a pause, the part of a body that has come goes on. A chunked one may be a dialogue.
_PAUSE_SECONDS: Final = 1
_BRIEF_PAUSE_SECONDS: Final = 0.02
_ABSOLUTE: Final = re.compile(rb"https?://(?:[^/?#]*@)?([^/?#]*)(.*)", re.IGNORECASE | re.DOTALL)
# AWS refuses a request whose signed headers were changed.
_SIGNS_ENCODING: Final = re.compile(rb"AWS4-[^,]*, ?SignedHeaders=[^,]*accept-encoding")


@dataclass
class Site:
    """How requests for one host are treated."""

    swaps: list[Swap]
    is_inspected: bool
    declines_model_sockets: bool = False


def split_target(target: bytes) -> tuple[bytes | None, bytes]:
    """The host that a URL in the request line names, and the rest of it."""
    if not (absolute := _ABSOLUTE.fullmatch(target)):
        return None, target
    return absolute[1], absolute[2] if absolute[2].startswith(b"/") else b"/" + absolute[2]


def host_and_port(authority: bytes) -> tuple[str, int | None]:
    parts = re.fullmatch(r"(.*?)(?::(\d{1,5}))?", authority[:300].decode("latin-1"), re.DOTALL)
    assert parts
    return plain_name(parts[1]), int(parts[2]) if parts[2] else None


def refusal_page(status: int, words: str, allow: str | None = None) -> bytes:
    cure = f"; --allow {allow} would permit it" if allow else ""
    body = f"Sandtrail's gateway: {words}{cure}\n".encode()
    head = f"HTTP/1.1 {status} Not carried by Sandtrail\r\nContent-Type: text/plain\r\n"
    return f"{head}Content-Length: {len(body)}\r\nConnection: close\r\n\r\n".encode() + body


class _Side:
    def __init__(self, pipe: Pipe, role: Any) -> None:
        self.pipe = pipe
        self.http = h11.Connection(role, _MAX_HEAD_BYTES)

    async def next(self) -> Any:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.pipe.read())
        return event

    async def next_within(self, seconds: float | None) -> Any:
        try:
            async with asyncio.timeout(seconds) as timeout:
                return await self.next()
        except TimeoutError:
            if timeout.expired():
                return None
            raise

    def pack(self, *events: Any) -> bytes:
        return b"".join(self.http.send(event) or b"" for event in events)


@dataclass
class HttpRelay:
    flow: Flow
    connection: Event  # its net.close, as far as it is known
    admit: Callable[[str], Site]  # raises RefusedError
    is_encrypted: bool
    is_single: bool = False  # a proxy's client may name another host in its next request
    through: Proxy | None = None
    destination: str = ""  # the name or address that was judged

    async def run(self, sandbox: Pipe, server: Pipe) -> None:
        inner, outer = _Side(sandbox, h11.SERVER), _Side(server, h11.CLIENT)
        while True:
            if not inner.http.trailing_data[0]:
                await pipes.until_one_speaks(sandbox, server)
                if not sandbox.waiting:
                    break
                # Servers take raw bytes in a URL, and h11 does not.
                line = await sandbox.read_until(b"\n", _MAX_HEAD_BYTES)
                quoted = re.sub(rb"[\x80-\xff]", lambda byte: b"%%%02X" % byte[0][0], line)
                sandbox.waiting = quoted + sandbox.waiting[len(line) :]
            if not isinstance(request := await inner.next(), h11.Request):
                break
            await self.flow.reporter.keep_pace()
            await _Exchange(self, inner, outer, request).run()
            if outer.http.their_state is h11.SWITCHED_PROTOCOL:
                for side in (inner, outer):
                    side.pipe.waiting = side.http.trailing_data[0] + side.pipe.waiting
                await pipes.join(sandbox, server)
                return
            if any(set(side.http.states.values()) != {h11.DONE} for side in (inner, outer)):
                break
            inner.http.start_next_cycle()
            outer.http.start_next_cycle()
        await sandbox.write_end()


class _Exchange:
    """Checks, relays and records one request and its response."""

    def __init__(self, relay: HttpRelay, inner: _Side, outer: _Side, request: h11.Request) -> None:
        self._relay, self._inner, self._outer = relay, inner, outer
        self._request = request
        self._started_ns = time.time_ns()
        named, self._target = split_target(request.target)
        own = relay.connection
        fallback = f"{own.domain or own.address}:{own.port}".encode()
        self._authority = named or dict(request.headers).get(b"host") or fallback
        scheme = b"https://" if relay.is_encrypted else b"http://"
        self._event = Event("net.http", 0, method=request.method.decode()[:32], verdict="allowed")
        self._event.url = (scheme + self._authority + self._target).decode("latin-1")
        self._event.bytes_sent = self._event.bytes_received = 0
        self._headers = [*request.headers.raw_items()]
        self._clearance = Clearance(relay.flow, self._event)
        self._body = bytearray()
        self._endpoint: model_traffic.Endpoint | None = None
        self._watch: ModelWatch | None = None
        self._is_whole = False

    async def run(self) -> None:
        try:
            if self._request.method == b"CONNECT":
                raise RefusedError(Refusal("a tunnel through another server would hide its host"))
            headers = dict(self._request.headers)
            if b"content-length" in headers and b"transfer-encoding" in headers:
                raise RefusedError(Refusal("it states two lengths, which could hide a request"))
            site = self._relay.admit(host_and_port(self._authority)[0])
            if site.declines_model_sockets and self._is_for_a_model_socket():
                self._event.status = 426
                await self._inner.pipe.write(refusal_page(426, "ask the model over HTTP"))
                return
            await self._clear_the_head()
            sending = asyncio.create_task(self._send(self._head_for(site)))
            answering = asyncio.create_task(self._answer(self._scrubber(site)))
            try:
                await asyncio.wait([sending, answering], return_when=asyncio.FIRST_COMPLETED)
                if sending.done():
                    sending.result()
                await answering
                # An early answer does not end an upload, unless the client had asked first.
                is_coming = self._body or b"expect" not in headers
                if is_coming and self._outer.http.our_state is h11.SEND_BODY:
                    await asyncio.wait([sending])
                    if isinstance(refused := sending.exception(), RefusedError):
                        raise refused
            finally:
                for task in (sending, answering):
                    task.cancel()
                await asyncio.gather(sending, answering, return_exceptions=True)
        except RefusedError as error:
            refuse(self._event, error.refusal)
            if (self._event.status or 0) < 200:
                await self._inner.pipe.write(refusal_page(403, *error.refusal))
            raise
        finally:
            self._record()

    def _is_for_a_model_socket(self) -> bool:
        upgrade = dict(self._request.headers).get(b"upgrade", b"").lower()
        url = self._event.url or ""
        return upgrade == b"websocket" and bool(model_traffic.endpoint_of("POST", url))

    async def _clear_the_head(self) -> None:
        event, headers = self._event, dict(self._request.headers)
        self._name_the_server()
        is_json = b"json" in headers.get(b"content-type", b"")
        if is_json and model_traffic.endpoint_of(event.method or "", event.url or ""):
            event.operation = TO_A_MODEL
        await self._clear(self._headers)

    async def _clear(self, headers: list[tuple[bytes, bytes]]) -> None:
        if refusal := await self._clearance.check(headers=headers):
            raise RefusedError(refusal)

    def _name_the_server(self) -> None:
        event, own = self._event, self._relay.connection
        event.address, event.port, event.protocol = own.address, own.port, own.protocol
        event.domain, event.via = own.domain, own.via

    def _head_for(self, site: Site) -> bytes:
        relay, target = self._relay, filled_into_url(self._target, site.swaps)
        own = {b"Host": self._authority}
        if site.is_inspected:
            self._endpoint = model_traffic.endpoint_of(
                self._event.method or "", self._event.url or ""
            )
        is_signed = _SIGNS_ENCODING.match(dict(self._request.headers).get(b"authorization", b""))
        if site.swaps or (self._endpoint and not is_signed):  # to read the answer as it passes
            own[b"Accept-Encoding"] = b"identity"
        if relay.through:
            # What was judged, and not the Host, by which the proxy would go elsewhere.
            judged = f"http://{relay.destination}:{relay.connection.port}".removesuffix(":80")
            target = judged.encode() + target
            if relay.through.authorization:
                own[b"Proxy-Authorization"] = relay.through.authorization
        dropped = {b"proxy-authorization", b"proxy-connection", *(name.lower() for name in own)}
        if b"h2" in dict(self._request.headers).get(b"upgrade", b"").lower():
            dropped |= {b"upgrade", b"http2-settings", b"connection"}  # it goes on in HTTP/1.1
        self._headers = [
            (name, filled_in(value, site.swaps))
            for name, value in self._headers
            if name.lower() not in dropped
        ]
        headers = [*own.items(), *self._headers]
        head = h11.Request(method=self._request.method, target=target, headers=headers)
        return self._outer.pack(head)

    async def _send(self, head: bytes) -> None:
        """The head waits a moment for the body's first piece, so that a refusal stops both."""
        most, sent = model_traffic.MAX_BYTES if self._endpoint else SEARCHED_BYTES, 0
        headers = dict(self._request.headers)
        is_a_dialogue = b"transfer-encoding" in headers or b"expect" in headers
        outflow, end = Outflow(self._clearance), list[Any]()
        while not end:
            is_brief = is_a_dialogue and (head or b"transfer-encoding" in headers)
            pause = _BRIEF_PAUSE_SECONDS if is_brief else _PAUSE_SECONDS
            event = await self._inner.next_within(pause if head or outflow.holds_bytes else None)
            if is_data := isinstance(event, h11.Data):
                self._body += event.data[: most - len(self._body)]
                outflow.unseen += event.data
                if len(outflow.unseen) < PIECE_BYTES:
                    continue
            elif event is not None:
                end = [event]
                if trailers := [*getattr(event, "headers", ())]:
                    await self._clear(trailers)
            data = await outflow.release(expects_more=is_data)
            self._event.bytes_sent = sent = sent + len(data)
            try:
                pieces = [h11.Data(data=data)] * bool(data)
                self._clearance.note_delivery()
                data, head = head + self._outer.pack(*pieces, *end), b""
                await self._outer.pipe.write(data)
            except OSError:
                return  # the server may have answered early, and that answer counts
        if not (self._is_whole or self._inner.pipe.waiting):
            await pipes.until_one_speaks(self._inner.pipe)
            if not self._inner.pipe.waiting:  # it has hung up, and the server should know
                await self._outer.pipe.write_end()

    def _scrubber(self, site: Site) -> Scrubber:
        scrubber = Scrubber(site.swaps)
        for _, value in self._request.headers:
            if value[:6].lower() == b"basic " and (sent := filled_in(value, site.swaps)) != value:
                scrubber.also_hide(sent[6:].rstrip(b"="), value[6:].rstrip(b"="))
        return scrubber

    async def _answer(self, scrubber: Scrubber) -> None:
        inner, relay = self._inner, self._relay
        while True:
            head = await self._outer.next()
            if not isinstance(head, h11.Response | h11.InformationalResponse):
                raise ConnectionResetError
            headers = [(name, scrubber.whole(value)) for name, value in head.headers.raw_items()]
            if is_final := isinstance(head, h11.Response):
                headers += [(b"Connection", b"close")] * relay.is_single
            self._event.status = status = head.status_code
            reason = scrubber.whole(head.reason)
            out = inner.pack(type(head)(status_code=status, headers=headers, reason=reason))
            await inner.pipe.write(out)
            if is_final or status == 101:
                break
        if is_final:
            if self._endpoint:
                self._watch = ModelWatch(relay.flow, self._endpoint, self._sent(), self._started_ns)
                self._watch.begin(status, dict(head.headers))
            await self._carry_the_body(scrubber)
        elif self._is_for_a_model_socket():
            relay.flow.reporter.say(messages.Unread("it went over a WebSocket", hides_results=True))
        self._is_whole = True

    async def _carry_the_body(self, scrubber: Scrubber) -> None:
        """What has arrived goes on at once, and together with the end if that has come too."""
        received, is_last = 0, False
        while not is_last:
            event, data = await self._outer.next(), b""
            while isinstance(event, h11.Data):
                data += event.data
                event = self._outer.http.next_event()
            is_last = event is not h11.NEED_DATA
            self._event.bytes_received = received = received + len(data)
            data = scrubber.feed(data) + (scrubber.finish() if is_last else b"")
            if self._watch:
                await self._watch.see(data, is_last=is_last)
            events = [h11.Data(data=data)] * bool(data) + [h11.EndOfMessage()] * is_last
            await self._inner.pipe.write(self._inner.pack(*events))

    def _sent(self) -> bytes:
        return decoded(bytes(self._body), dict(self._request.headers).get(b"content-encoding", b""))

    def _record(self) -> None:
        event, flow = self._event, self._relay.flow
        if self._endpoint:
            watch = self._watch or ModelWatch(flow, self._endpoint, self._sent(), self._started_ns)
            watch.finish(is_whole=self._is_whole)
        self._name_the_server()
        event.duration_ns = time.time_ns() - self._started_ns
        if not (self._is_whole or event.error):
            event.reason = "it broke off"
        body = self._sent()
        if max(len(body), event.bytes_sent or 0) > SEARCHED_BYTES:
            event.flag("truncated")
        head = b"\n".join(name + b": " + value for name, value in self._headers)
        searched = body[:SEARCHED_BYTES]
        flow.record(event, head=head.decode("latin-1"), body=searched.decode("latin-1"))
