"""The page that renders the OpenAPI document. It loads nothing from elsewhere."""

import json
from collections.abc import Callable
from importlib import resources
from typing import Any, Final, Literal

from fastapi import APIRouter, Response

_PAGE: Final = """<!doctype html>
<meta charset="utf-8"><title>Sandtrail's API</title><link rel="icon" href="data:,">
<link rel="stylesheet" href="docs/swagger-ui.css"><div id="page"></div>
<script src="docs/swagger-ui-bundle.js"></script>
<script>SwaggerUIBundle({dom_id: "#page", validatorUrl: null, spec: SPEC})</script>
"""


def reference_routes(document: Callable[[], dict[str, Any]]) -> APIRouter:
    """These need no token, because a browser has none until it is typed into this page."""
    routes = APIRouter(include_in_schema=False)

    @routes.get("/docs")
    def page() -> Response:
        spec = json.dumps(document()).replace("<", "\\u003c")
        return Response(_PAGE.replace("SPEC", spec), media_type="text/html")

    @routes.get("/docs/{name}")
    def asset(name: Literal["swagger-ui.css", "swagger-ui-bundle.js"]) -> Response:
        content = resources.files("fastapi_offline").joinpath("static", name).read_bytes()
        return Response(content, media_type="text/css" if ".css" in name else "text/javascript")

    return routes
