"""Describes the routes in OpenAPI from the types that they really encode and decode."""

from typing import Any, Final

import msgspec
from fastapi import Response

BYTES: Final = "application/octet-stream"
_JSON: Final = "application/json"
_REF: Final = "#/components/schemas/{name}"


class Problem(msgspec.Struct):
    detail: str  # the cause and the cure


COMPONENTS: Final[dict[str, Any]] = {}


def described(answer: Any, request: Any = None) -> dict[str, Any]:
    """Options for a route. Each argument is a type, a media type, or None for no body."""
    problem = {"description": "Refused or failed", "content": _content(Problem)}
    responses: dict[str, Any] = {"4XX": problem, "503": problem}
    if answer is not None:
        responses["200"] = {"description": "Done", "content": _content(answer)}
    extra: dict[str, Any] = {"responses": responses}
    if request is not None:
        extra["requestBody"] = {"required": request != BYTES, "content": _content(request)}
    return {
        "openapi_extra": extra,
        "status_code": 204 if answer is None else 200,
        "response_class": Response,
    }


def _content(kind: Any) -> dict[str, Any]:
    if isinstance(kind, str):
        return {kind: {}}
    (schema,), components = msgspec.json.schema_components([kind], ref_template=_REF)
    COMPONENTS.update(components)
    return {_JSON: {"schema": schema}}


def completed(document: dict[str, Any]) -> dict[str, Any]:
    components = document.setdefault("components", {})
    schemas = components.setdefault("schemas", {})
    schemas |= COMPONENTS
    components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"token": []}]
    for name in ("HTTPValidationError", "ValidationError"):  # such errors are a Problem too
        schemas.pop(name, None)
    for operation in (op for methods in document["paths"].values() for op in methods.values()):
        operation["responses"].pop("422", None)
    return document
