"""Who is asking, and whether their role allows it."""

import hmac
import re
from typing import Annotated, Any, Final

from fastapi import Depends
from starlette.requests import HTTPConnection

from sandtrail.home.config import Config
from sandtrail.model.api import Identity
from sandtrail.model.errors import AccessError, TokenError
from sandtrail.protocol.peers import name_of
from sandtrail_collector.api.system_sockets import LOCAL_USER
from sandtrail_collector.store.tokens import Tokens

OPEN_PATHS: Final = re.compile(r"/healthz|/docs(/[\w.-]+)?")

Roles = tuple[str, ...]
ADMINISTRATORS: Final = ("administrator",)
OPERATORS: Final = ("operator", *ADMINISTRATORS)
READERS: Final = ("viewer", *OPERATORS)
# In system mode every local user has this role, and sees only the rows of their own runs.
USERS: Final = ("user",)


class Authenticator:
    """Finds out who sent a request, from its socket or its token."""

    def __init__(self, tokens: Tokens, owner: str, config: Config) -> None:
        self._tokens = tokens
        self._owner = owner
        self._own_token = config.token
        self._header = config.identity_header
        self._roles = {name.lower(): role for name, role in config.roles.items()}

    def identify(self, request: HTTPConnection) -> Identity:
        header = request.headers.get("authorization")
        if request.scope["type"] == "websocket":  # which does not tell who is on a Unix socket
            header = header or ""
        if header is None and request.client is None:
            # Whoever can reach the Unix socket can read the home itself.
            return Identity(self._owner, "administrator")
        if header is None and request.client and request.client.host == LOCAL_USER:
            uid = request.client.port
            return Identity(name_of(uid), "user" if uid else "administrator")
        scheme, _, given = (header or "").partition(" ")
        if scheme.lower() != "bearer" or not (secret := given.strip().encode("latin-1")):
            raise TokenError("this daemon needs a token; set SANDTRAIL_TOKEN")
        if self._own_token and hmac.compare_digest(secret, self._own_token.encode()):
            return Identity("SANDTRAIL_TOKEN", "administrator")
        if identity := self._tokens.holder_of(secret):
            return self._behind_the_proxy(request) if identity.role == "proxy" else identity
        raise TokenError("that token is unknown or revoked; `sandtrail token create` makes one")

    def _behind_the_proxy(self, request: HTTPConnection) -> Identity:
        names = request.headers.getlist(self._header)
        if len(names) != 1 or not re.fullmatch(r"[!-+\--~]{1,256}", name := names[0].strip()):
            raise TokenError(f"a proxy's token needs exactly one name in {self._header}")
        if not (role := self._roles.get(name.lower()) or self._roles.get("*")):
            raise AccessError(
                f"refused: `roles` in the daemon's configuration does not have {name}"
            )
        return Identity(name, role)


async def _caller(request: HTTPConnection) -> Identity:
    caller: Identity = request.state.caller
    return caller


Caller = Annotated[Identity, Depends(_caller)]


def refuse_unless(caller: Identity, roles: Roles) -> None:
    if caller.role not in roles:
        raise AccessError(
            f"refused: {caller.name} has the role {caller.role}, "
            f"and this needs {' or '.join(roles)}"
        )


def require(roles: Roles) -> Any:
    """A dependency that refuses other roles, before the request's body is read."""

    async def check(caller: Caller) -> None:
        refuse_unless(caller, roles)

    return Depends(check)
