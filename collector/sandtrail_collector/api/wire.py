"""Requests and answers as JSON."""

from typing import Any, Final, TypeVar

import msgspec
from fastapi import Response

from sandtrail.errors import SandtrailError

T = TypeVar("T")
JSON_LINES: Final = "application/x-ndjson"


def converted(body: dict[str, Any], struct: type[T]) -> T:
    try:
        return msgspec.convert(body, struct)
    except msgspec.ValidationError as error:
        raise SandtrailError(f"the request is malformed: {error}") from error


def as_json(value: Any) -> Response:
    return Response(msgspec.json.encode(value), media_type="application/json")


def as_error(status: int, message: str) -> Response:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return Response(msgspec.json.encode({"detail": message}), status, headers, "application/json")
