"""Who is asking, and whether their role allows it."""

import hmac
import re
from typing import Annotated, Final

from fastapi import Depends, Request

from sandtrail.api_types import ROLES, Identity
from sandtrail.errors import AccessError, TokenError
from sandtrail_collector.tokens import Tokens

OPEN_PATHS: Final = re.compile(r"/healthz|/docs(/[\w.-]+)?")
_READERS: Final = ("viewer", "operator", "administrator")
_OPERATORS: Final = ("operator", "administrator")
# What is not listed is for administrators alone.
_ALLOWED: Final = {
    "GET /openapi.json|GET /api/v1/identity": ROLES,
    "POST /v1/traces": ("ingest", *_OPERATORS),
    "GET /api/v1/(daemon|sandboxes|account|spans|touched|events|diff|export|findings)": _READERS,
    "GET /api/v1/views/[a-z]+|POST /api/v1/(search|sql)": _READERS,
    "POST /api/v1/(triage|scan|fingerprint|sandboxes/[^/]+/(pause|resume|stop))": _OPERATORS,
    "POST /execute|POST /api/v1/sandboxes(/[^/]+/(run|run_code|sync|snapshot))?": _OPERATORS,
    "GET /api/v1/holds": _READERS,
    "POST /api/v1/holds": _OPERATORS,
    "GET /api/v1/snapshots|DELETE /api/v1/snapshots/[^/]+": _OPERATORS,
    "(GET|PUT) /api/v1/sandboxes/[^/]+/files": _OPERATORS,
}


class Gate:
    def __init__(self, tokens: Tokens, owner: str, own_token: str | None) -> None:
        self._tokens = tokens
        self._owner = owner
        self._own_token = own_token

    def admit(self, request: Request) -> Identity:
        caller, asked = self._identify(request), f"{request.method} {request.scope['path']}"
        fitting = (roles for routes, roles in _ALLOWED.items() if re.fullmatch(routes, asked))
        if caller.role not in (roles := next(fitting, ("administrator",))):
            raise AccessError(
                f"refused: the token of {caller.name} has the role {caller.role}, "
                f"and this needs {' or '.join(roles)}"
            )
        return caller

    def _identify(self, request: Request) -> Identity:
        header = request.headers.get("authorization")
        if header is None and request.client is None:
            # Whoever can reach the Unix socket can read the home itself.
            return Identity(self._owner, "administrator")
        scheme, _, given = (header or "").partition(" ")
        if scheme.lower() != "bearer" or not (secret := given.strip().encode("latin-1")):
            raise TokenError("this daemon needs a token; set SANDTRAIL_TOKEN")
        if self._own_token and hmac.compare_digest(secret, self._own_token.encode()):
            return Identity("SANDTRAIL_TOKEN", "administrator")
        if identity := self._tokens.holder_of(secret):
            return identity
        raise TokenError("that token is unknown or revoked; `sandtrail token create` makes one")


def _caller(request: Request) -> Identity:
    caller: Identity = request.state.caller
    return caller


Caller = Annotated[Identity, Depends(_caller)]
