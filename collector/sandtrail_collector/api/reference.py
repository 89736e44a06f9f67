"""The page that renders the OpenAPI document. It loads nothing from elsewhere."""

import json
from importlib import resources
from typing import Final, Literal

from fastapi import FastAPI, Response

_PAGE: Final = """<!doctype html>
<meta charset="utf-8"><title>Sandtrail's API</title><link rel="icon" href="data:,">
<link rel="stylesheet" href="docs/swagger-ui.css"><div id="page"></div>
<script src="docs/swagger-ui-bundle.js"></script>
<script>SwaggerUIBundle({dom_id: "#page", validatorUrl: null, spec: SPEC})</script>
"""


def add_reference_routes(app: FastAPI) -> None:
    """These need no token, because a browser has none until it is typed into this page."""

    @app.get("/docs", include_in_schema=False)
    def page() -> Response:
        spec = json.dumps(app.openapi()).replace("<", "\\u003c")
        return Response(_PAGE.replace("SPEC", spec), media_type="text/html")

    @app.get("/docs/{name}", include_in_schema=False)
    def asset(name: Literal["swagger-ui.css", "swagger-ui-bundle.js"]) -> Response:
        content = resources.files("fastapi_offline").joinpath("static", name).read_bytes()
        return Response(content, media_type="text/css" if ".css" in name else "text/javascript")
