"""Declares a route in one place: its roles beside its path, and its types in its signature.

A `msgspec.Struct` parameter is the JSON body. The return type is encoded as JSON, unless it is
None (204) or `Annotated[Response, MEDIA_TYPE]`. OpenAPI describes the same types.
"""

import codecs
import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, Final, TypeVar, get_args, get_origin

import msgspec
from fastapi import APIRouter, Depends, Header, Request, Response

from sandtrail.model import errors
from sandtrail.model.errors import SandtrailError
from sandtrail.model.text import well_formed
from sandtrail.spans.sizes import has_more_values
from sandtrail_collector.api.access import Roles, require
from sandtrail_collector.api.shares import QUERIES_AT_ONCE, StalledError, held_body, in_turn
from sandtrail_collector.store.clickhouse import DatabaseError

Handler = TypeVar("Handler", bound=Callable[..., Any])
Traceparent = Annotated[str | None, Header()]
MAX_JSON_BYTES: Final = 16 * 2**20
MAX_JSON_VALUES: Final = 500_000
BYTES: Final = "application/octet-stream"
JSON_LINES: Final = "application/x-ndjson"
_JSON: Final = "application/json"
_SCHEMAS: Final[dict[str, Any]] = {}
_STATUS: Final = {
    errors.TokenError: 401,
    errors.AccessError: 403,
    errors.NotFoundError: 404,
    StalledError: 408,
    errors.BusyError: 429,
    DatabaseError: 503,
    errors.UnreachableError: 503,
}


class Problem(msgspec.Struct):
    detail: str  # the cause and the cure


class Routes:
    """The routes of the API. None can be added without its roles."""

    def __init__(self) -> None:
        self.router = APIRouter()
        self.get, self.post, self.put, self.delete = (
            functools.partial(self._add, method) for method in ("GET", "POST", "PUT", "DELETE")
        )

    def _add(
        self, method: str, path: str, roles: Roles, body: Any = None, **openapi: Any
    ) -> Callable[[Handler], Handler]:
        """`body` describes one that the handler reads itself, as a type or a media type."""

        def add(handler: Handler) -> Handler:
            signature, request = inspect.signature(handler), body
            parameters = list(signature.parameters.values())
            for index, parameter in enumerate(parameters):
                kind = parameter.annotation
                if inspect.isclass(kind) and issubclass(kind, msgspec.Struct):
                    request = kind
                    parameters[index] = parameter.replace(annotation=Annotated[kind, _parser(kind)])
            answer = signature.return_annotation
            answer = get_args(answer)[1] if get_origin(answer) is Annotated else answer
            endpoint = _encoding(handler)
            endpoint.__signature__ = inspect.Signature(parameters)
            self.router.add_api_route(
                path,
                endpoint,
                methods=[method],
                dependencies=[require(roles)],
                status_code=204 if answer is None else 200,
                response_class=Response,
                openapi_extra=_described(answer, request) | openapi,
            )
            return handler

        return add


def _encoding(handler: Callable[..., Any]) -> Any:
    def encoded(answer: Any) -> Response | None:
        if answer is None or isinstance(answer, Response):
            return answer
        return Response(msgspec.json.encode(answer), media_type=_JSON)

    async def awaiting(**arguments: Any) -> Response | None:
        return encoded(await handler(**arguments))

    async def blocking(**arguments: Any) -> Response | None:
        return await in_turn(QUERIES_AT_ONCE, lambda: encoded(handler(**arguments)))

    endpoint = functools.wraps(handler)(
        awaiting if inspect.iscoroutinefunction(handler) else blocking
    )
    del endpoint.__wrapped__  # by which FastAPI would take it for blocking
    return endpoint


def _parser(struct: Any) -> Any:
    async def parse(request: Request) -> Any:
        return decoded(await json_body_of(request), struct)

    return Depends(parse)


def decoded(body: bytes, kind: Any) -> Any:
    try:
        return msgspec.json.decode(body.removeprefix(codecs.BOM_UTF8), type=kind)
    except (ValueError, RecursionError) as error:
        raise SandtrailError(f"the request is malformed: {error}") from error


async def json_body_of(request: Request, most: int = MAX_JSON_BYTES) -> bytes:
    async with held_body(request, most) as body:
        return within_limits(body)


def within_limits(json: bytes) -> bytes:
    if has_more_values(json, MAX_JSON_VALUES):
        raise SandtrailError(f"a request holds up to {MAX_JSON_VALUES:,} JSON values")
    return json


def status_of(error: SandtrailError) -> int:
    return _STATUS.get(type(error), 400)


def as_error(status: int, message: str) -> Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "2"}}.get(status)
    return Response(msgspec.json.encode(Problem(well_formed(message))), status, headers, _JSON)


def explained(error: SandtrailError) -> Response:
    return as_error(status_of(error), str(error))


def _described(answer: Any, request: Any) -> dict[str, Any]:
    """Each argument is a type, a media type, or None for no body."""
    problem = {"description": "Refused or failed", "content": _content(Problem)}
    operation: dict[str, Any] = {"responses": {"4XX": problem, "503": problem}}
    if answer is not None:
        operation["responses"]["200"] = {"description": "Done", "content": _content(answer)}
    if request is not None:
        operation["requestBody"] = {"required": request != BYTES, "content": _content(request)}
    return operation


def _content(kind: Any) -> dict[str, Any]:
    if isinstance(kind, str):
        return {kind: {}}
    (schema,), components = msgspec.json.schema_components(
        [kind], ref_template="#/components/schemas/{name}"
    )
    _SCHEMAS.update(components)
    return {_JSON: {"schema": schema}}


def completed(document: dict[str, Any]) -> dict[str, Any]:
    """FastAPI's OpenAPI document, with our schemas and tokens."""
    components = document.setdefault("components", {})
    schemas = components.setdefault("schemas", {})
    schemas |= _SCHEMAS
    components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"token": []}]
    for name in ("HTTPValidationError", "ValidationError"):  # such errors are a Problem too
        schemas.pop(name, None)
    for operation in (op for methods in document["paths"].values() for op in methods.values()):
        operation["responses"].pop("422", None)
    return document
