"""Downloads and uploads of any size, in bounded memory."""

import asyncio
import posixpath
import zlib
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator
from typing import Final
from urllib.parse import unquote

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.responses import Response

from sandtrail_collector.api.routing import BYTES
from sandtrail_collector.e2b import wire
from sandtrail_collector.e2b.calls import Call, absolute
from sandtrail_collector.e2b.files import make_room_for
from sandtrail_collector.e2b.wire import Refusal

MAX_FILES: Final = 10_000  # in one form
_MAX_HEADER_BYTES: Final = 16 * 1024  # of one of its parts
_CHUNK_BYTES: Final = 256 * 1024


async def download(call: Call) -> Response:
    path = _path_in(call)

    async def produce(write: wire.Write) -> None:
        async for chunk in call.box.files.read_stream(path, **call.as_asked):
            await write(chunk)

    # Never as a page, which would have the origin of the API.
    return wire.Stream(BYTES, produce)


async def upload(call: Call) -> Response:
    headers, written = call.request.headers, list[dict[str, str]]()
    body: AsyncIterator[bytes] = call.request.stream()
    if (encoding := headers.get("content-encoding", "identity")) == "gzip":
        body = unzipped(body)
    elif encoding != "identity":
        raise wire.unsupported(f"the content encoding {encoding[:40]}")

    async def write(path: str, chunks: AsyncIterable[bytes]) -> None:
        await make_room_for(call, path)
        await call.box.files.write_stream(path, chunks, **call.as_asked)
        written.append({"name": posixpath.basename(path), "type": "file", "path": path})

    kind, parameters = parse_options_header(headers.get("content-type", ""))
    if kind.lower() != b"multipart/form-data":
        await write(_path_in(call), body)
        return wire.as_json(written)
    form = Form(body, parameters.get(b"boundary", b""))
    while (name := await form.next_file()) is not None:
        if len(written) >= MAX_FILES:
            raise Refusal(400, f"a request holds up to {MAX_FILES:,} files")
        await write(_path_in(call, otherwise=name), form.content())
    return wire.as_json(written)


def _path_in(call: Call, otherwise: str = "") -> str:
    if not (path := call.request.query_params.get("path") or otherwise):
        raise Refusal(400, "give the file's path")
    return absolute(path)


async def unzipped(chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    inflater = zlib.decompressobj(16 + zlib.MAX_WBITS)
    try:
        async for chunk in chunks:
            while data := inflater.decompress(chunk, _CHUNK_BYTES):
                yield data
                await asyncio.sleep(0)  # a part that is skipped never waits, however large it is
                chunk = inflater.unconsumed_tail
            if inflater.unused_data:
                raise Refusal(400, "the body goes on after the end of its gzip stream")
    except zlib.error as error:
        raise Refusal(400, f"the body is not gzip: {error}") from error
    if not inflater.eof:
        raise Refusal(400, "the body ends within its gzip stream")


class Form:
    """The parts named "file" of a multipart body, one after the other."""

    def __init__(self, chunks: AsyncIterator[bytes], boundary: bytes) -> None:
        self._chunks, self._has_ended = chunks, False
        self._headers = bytearray()
        # A file's name, its content in pieces, and None at its end.
        self._events = deque[str | bytes | None]()
        if not 0 < len(boundary) <= 70:
            raise Refusal(400, "a multipart body needs a boundary of up to 70 characters")
        self._parser = MultipartParser(
            boundary,
            {
                "on_header_value": lambda data, start, end: self._add_to_header(data[start:end]),
                "on_header_end": lambda: self._add_to_header(b"\n"),
                "on_headers_finished": self._begin_part,
                "on_part_data": lambda data, start, end: self._events.append(data[start:end]),
                "on_part_end": lambda: self._events.append(None),
                "on_end": self._end,
            },
        )

    async def next_file(self) -> str | None:
        while self._events or not self._has_ended:
            if not self._events:
                await self._read()
            elif isinstance(event := self._events.popleft(), str):
                return event
        return None

    async def content(self) -> AsyncIterator[bytes]:
        while True:
            if not self._events:
                await self._read()
            elif isinstance(event := self._events.popleft(), bytes):
                yield event
            else:
                return

    async def _read(self) -> None:
        if (chunk := await anext(self._chunks, None)) is None:
            raise Refusal(400, "the multipart body ends before its last boundary")
        try:
            self._parser.write(chunk)
        except FormParserError as error:
            raise Refusal(400, f"the multipart body is malformed: {error}") from error

    def _add_to_header(self, data: bytes) -> None:
        self._headers += data
        if len(self._headers) > _MAX_HEADER_BYTES:
            raise Refusal(400, f"a part's headers hold up to {_MAX_HEADER_BYTES // 1024} KiB")

    def _begin_part(self) -> None:
        for value in bytes(self._headers).splitlines():
            kind, parameters = parse_options_header(value)
            if (kind.lower(), parameters.get(b"name")) == (b"form-data", b"file"):
                name = parameters.get(b"filename", b"").decode(errors="replace")
                for escape in ("%22", "%0A", "%0D"):  # as HTML's forms write them
                    name = name.replace(escape, unquote(escape))
                self._events.append(name)
                break
        self._headers.clear()

    def _end(self) -> None:
        self._has_ended = True
