"""Routes that act on sandboxes and tokens."""

from typing import Literal

from sandtrail import SandboxRecord
from sandtrail.model import api
from sandtrail.model.errors import SandtrailError
from sandtrail_collector.api.access import ADMINISTRATORS, EVERYONE, OPERATORS, USERS, Caller
from sandtrail_collector.api.routing import Routes
from sandtrail_collector.hub.hub import Hub
from sandtrail_collector.ingest.audit import Audit
from sandtrail_collector.sandboxes import recorders
from sandtrail_collector.services import Services
from sandtrail_collector.store.tokens import Tokens


def operating_routes(services: Services, tokens: Tokens, hub: Hub, audit: Audit) -> Routes:
    routes = Routes()

    @routes.get("/identity", EVERYONE)
    def identity(caller: Caller) -> api.Identity:
        return caller

    @routes.post("/sandboxes/{ref}/pause", OPERATORS)
    def pause(caller: Caller, ref: str) -> SandboxRecord:
        return order(caller, ref, "pause")

    @routes.post("/sandboxes/{ref}/resume", OPERATORS)
    def resume(caller: Caller, ref: str) -> SandboxRecord:
        return order(caller, ref, "resume")

    @routes.post("/sandboxes/{ref}/stop", USERS + OPERATORS)
    def stop(caller: Caller, ref: str) -> SandboxRecord:
        return order(caller, ref, "stop")

    def order(caller: Caller, ref: str, verb: Literal["pause", "resume", "stop"]) -> SandboxRecord:
        """At a hub, it goes to the host that runs the sandbox."""
        if (scope := services.resolve(ref)[1]).trace_id:
            raise SandtrailError(f"{ref} is a trace; give the sandbox to {verb}")
        if (host := hub.host_of(scope.lasting_ref)) and not scope.sandboxes[0].ended_ns:
            sandbox = hub.order(host, scope.lasting_ref, verb)
        else:
            sandbox = recorders.order(services.home, scope.lasting_ref, verb)
        audit.note(caller, verb, sandbox.id)
        return sandbox

    @routes.get("/tokens", ADMINISTRATORS)
    def list_tokens() -> list[api.TokenRecord]:
        return tokens.listed()

    @routes.post("/tokens", ADMINISTRATORS)
    def create_token(caller: Caller, asked: api.TokenRequest) -> api.NewToken:
        """The answer has the secret, which is never shown again. Without one, it is made."""
        name, role = asked.name, asked.role
        created = tokens.create(name, role, asked.secret)
        audit.note(caller, "create token", name, role)
        return api.NewToken(name, role, created)

    @routes.delete("/tokens/{name}", ADMINISTRATORS)
    def revoke_token(caller: Caller, name: str) -> None:
        tokens.revoke(name)
        audit.note(caller, "revoke token", name)

    return routes
