"""Requests and answers as JSON."""

import codecs
from typing import Any, Final, TypeVar

import msgspec
from fastapi import Depends, Request, Response

from sandtrail.model.errors import SandtrailError
from sandtrail.model.text import well_formed

T = TypeVar("T")
MAX_JSON_BYTES: Final = 16 * 2**20
JSON_LINES: Final = "application/x-ndjson"


async def body_of(request: Request, most: int) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most:
            raise SandtrailError(f"this request holds up to {most // 2**20} MiB")
    return bytes(body)


async def parsed(request: Request, struct: type[T]) -> T:
    body = await body_of(request, MAX_JSON_BYTES)
    try:
        return msgspec.json.decode(body.removeprefix(codecs.BOM_UTF8), type=struct)
    except (ValueError, RecursionError) as error:
        raise SandtrailError(f"the request is malformed: {error}") from error


def json_body(struct: type[T]) -> Any:
    """The default for a route's argument that is its parsed body."""

    async def parse(request: Request) -> T:
        return await parsed(request, struct)

    return Depends(parse)


def as_json(value: Any) -> Response:
    return Response(msgspec.json.encode(value), media_type="application/json")


def as_error(status: int, message: str) -> Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "2"}}.get(status)
    detail = well_formed(message)
    return Response(msgspec.json.encode({"detail": detail}), status, headers, "application/json")
