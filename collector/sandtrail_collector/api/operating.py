"""Routes that act on sandboxes and tokens."""

from typing import Annotated, Literal

from fastapi import APIRouter, Response

from sandtrail import SandboxRecord
from sandtrail.model import api
from sandtrail.model.errors import SandtrailError
from sandtrail_collector.api.access import Caller
from sandtrail_collector.api.schemas import described
from sandtrail_collector.api.wire import as_json, json_body
from sandtrail_collector.hub.hub import Hub
from sandtrail_collector.ingest.audit import Audit
from sandtrail_collector.sandboxes import recorders
from sandtrail_collector.services import Services
from sandtrail_collector.store.tokens import Tokens


def operating_routes(services: Services, tokens: Tokens, hub: Hub, audit: Audit) -> APIRouter:
    routes = APIRouter()

    @routes.get("/identity", **described(api.Identity))
    def identity(caller: Caller) -> Response:
        return as_json(caller)

    @routes.post("/sandboxes/{ref}/{verb}", **described(SandboxRecord))
    def order(caller: Caller, ref: str, verb: Literal["pause", "resume", "stop"]) -> Response:
        """At a hub, it goes to the host that runs the sandbox."""
        if (scope := services.resolve(ref)[1]).trace_id:
            raise SandtrailError(f"{ref} is a trace; give the sandbox to {verb}")
        if (host := hub.host_of(scope.lasting_ref)) and not scope.sandboxes[0].ended_ns:
            sandbox = hub.order(host, scope.lasting_ref, verb)
        else:
            sandbox = recorders.order(services.home, scope.lasting_ref, verb)
        audit.note(caller, verb, sandbox.id)
        return as_json(sandbox)

    @routes.get("/tokens", **described(list[api.TokenRecord]))
    def list_tokens() -> Response:
        return as_json(tokens.listed())

    @routes.post("/tokens", **described(api.NewToken, api.TokenRequest))
    def create_token(
        caller: Caller, asked: Annotated[api.TokenRequest, json_body(api.TokenRequest)]
    ) -> Response:
        """The answer has the secret, which is never shown again. Without one, it is made."""
        name, role = asked.name, asked.role
        created = tokens.create(name, role, asked.secret)
        audit.note(caller, "create token", name, role)
        return as_json(api.NewToken(name, role, created))

    @routes.delete("/tokens/{name}", **described(None))
    def revoke_token(caller: Caller, name: str) -> None:
        tokens.revoke(name)
        audit.note(caller, "revoke token", name)

    return routes
