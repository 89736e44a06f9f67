"""Routes that act on the daemon, sandboxes and tokens."""

from typing import Literal

from sandtrail import SandboxRecord, SandtrailError
from sandtrail.model import api
from sandtrail.model.events import rfc3339
from sandtrail_collector.api.access import ADMINISTRATORS, OPERATORS, READERS, USERS, Caller
from sandtrail_collector.api.parts import Daemon
from sandtrail_collector.api.routing import Routes
from sandtrail_collector.sandboxes import recorders


def add_operating_routes(routes: Routes, daemon: Daemon) -> None:
    @routes.get("/api/v1/identity", USERS + READERS + ("ingest", "proxy"))
    def identity(caller: Caller) -> api.Identity:
        return caller

    @routes.get("/api/v1/daemon", USERS + READERS)
    async def describe() -> api.DaemonInfo:
        return daemon.describe()

    @routes.post("/api/v1/daemon/stop", ADMINISTRATORS)
    def stop(caller: Caller) -> None:
        try:
            daemon.audit(caller, "stop daemon", "")
        finally:
            daemon.shut_down()

    @routes.post("/api/v1/sandboxes/{ref}/pause", OPERATORS)
    def pause_sandbox(caller: Caller, ref: str) -> SandboxRecord:
        return order(caller, ref, "pause")

    @routes.post("/api/v1/sandboxes/{ref}/resume", OPERATORS)
    def resume_sandbox(caller: Caller, ref: str) -> SandboxRecord:
        return order(caller, ref, "resume")

    @routes.post("/api/v1/sandboxes/{ref}/stop", USERS + OPERATORS)
    def stop_sandbox(caller: Caller, ref: str) -> SandboxRecord:
        return order(caller, ref, "stop")

    def order(caller: Caller, ref: str, verb: Literal["pause", "resume", "stop"]) -> SandboxRecord:
        """At a hub, it goes to the host that runs the sandbox."""
        if (scope := daemon.services.resolve(ref)[1]).trace_id:
            raise SandtrailError(f"{ref} is a trace; give the sandbox to {verb}")
        if (host := daemon.hub.host_of(scope.lasting_ref)) and not scope.sandboxes[0].ended_ns:
            sandbox = daemon.hub.order(host, scope.lasting_ref, verb)
        else:
            sandbox = recorders.order(daemon.services.home, scope.lasting_ref, verb)
        daemon.audit(caller, verb, sandbox.id)
        return sandbox

    @routes.get("/api/v1/tokens", ADMINISTRATORS)
    def list_tokens() -> list[api.TokenRecord]:
        return daemon.tokens.listed()

    @routes.post("/api/v1/tokens", ADMINISTRATORS)
    def create_token(caller: Caller, asked: api.TokenRequest) -> api.NewToken:
        """The answer has the secret, which is never shown again. Without one, it is made."""
        secret = daemon.tokens.create(asked.name, asked.role, asked.secret, asked.expires_ns)
        until = f", until {rfc3339(asked.expires_ns)}" if asked.expires_ns else ""
        daemon.audit(caller, "create token", asked.name, asked.role + until)
        return api.NewToken(asked.name, asked.role, secret, asked.expires_ns)

    @routes.delete("/api/v1/tokens/{name}", ADMINISTRATORS)
    def revoke_token(caller: Caller, name: str) -> None:
        daemon.tokens.revoke(name)
        daemon.audit(caller, "revoke token", name)
