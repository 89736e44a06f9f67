"""Routes that act on sandboxes and tokens."""

from typing import Annotated, Literal

from fastapi import APIRouter, Body, Response

from sandtrail import api_types
from sandtrail_collector import recorders
from sandtrail_collector.api.access import Caller
from sandtrail_collector.api.wire import as_json
from sandtrail_collector.audit import Audit
from sandtrail_collector.services import Services
from sandtrail_collector.tokens import Tokens

_Text = Annotated[str, Body()]


def operating_routes(services: Services, tokens: Tokens, audit: Audit) -> APIRouter:
    routes = APIRouter()

    @routes.get("/identity")
    def identity(caller: Caller) -> Response:
        return as_json(caller)

    @routes.post("/sandboxes/{ref}/{verb}")
    def order(caller: Caller, ref: str, verb: Literal["pause", "resume", "stop"]) -> Response:
        sandbox = recorders.order(services.home, services.resolve(ref)[1], verb)
        audit.note(caller, verb, sandbox.id)
        return as_json(sandbox)

    @routes.get("/tokens")
    def list_tokens() -> Response:
        return as_json(tokens.listed())

    @routes.post("/tokens")
    def create_token(
        caller: Caller, name: _Text, role: _Text, secret: Annotated[str | None, Body()] = None
    ) -> Response:
        """The answer has the secret, which is never shown again. Without one, it is made."""
        created = tokens.create(name, role, secret)
        audit.note(caller, "create token", name, role)
        return as_json(api_types.NewToken(name, role, created))

    @routes.delete("/tokens/{name}", status_code=204)
    def revoke_token(caller: Caller, name: str) -> None:
        tokens.revoke(name)
        audit.note(caller, "revoke token", name)

    return routes
