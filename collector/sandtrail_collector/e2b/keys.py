"""Who is asking: by a Sandtrail token as the API key, or by a token for one sandbox.

A sandbox's tokens are derived from the caller's own, so they need no storage, say who acts, and
end when the caller's expires or is revoked.
"""

import base64
import hashlib
import hmac
import re
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Final, Literal

from starlette.requests import Request

from sandtrail.model.api import Identity
from sandtrail.model.errors import TokenError
from sandtrail_collector.api.access import OPERATORS, Authenticator, refuse_unless
from sandtrail_collector.api.parts import Daemon
from sandtrail_collector.e2b.registry import Entry

# Commands, files and cells; the sandbox's ports; and the same, as part of a host name.
Purpose = Literal["access", "traffic", "host"]
_TOKEN_CHARS: Final = 40


class Keys:
    def __init__(self, daemon: Daemon) -> None:
        home = daemon.services.home
        self._daemon, self._key = daemon, home.secret("e2b.key")
        self._authenticator = Authenticator(daemon.tokens, home.owner.name, daemon.config)

    def operator(self, request: Request) -> Identity:
        if not (key := request.headers.get("x-api-key")):
            raise TokenError("set E2B_API_KEY to a token from `sandtrail token create`")
        as_a_bearer = [(b"authorization", f"Bearer {key}".encode("latin-1"))]
        caller = self._authenticator.identify(Request({"type": "http", "headers": as_a_bearer}))
        refuse_unless(caller, OPERATORS)
        return caller

    def token(self, entry: Entry, caller: Identity, purpose: Purpose) -> str:
        tokens = (token for holder, token in self._tokens(entry, purpose) if holder == caller)
        if not (token := next(tokens, None)):
            raise TokenError("that token has expired or been revoked")
        return token

    def holder(
        self, entry: Entry, purpose: Purpose, given: str, shown_as: Callable[[str], str] = str
    ) -> Identity | None:
        for holder, token in self._tokens(entry, purpose):
            if hmac.compare_digest(shown_as(token).encode(), given.encode(errors="replace")):
                return holder
        return None

    def signer(self, request: Request, entries: Iterable[Entry]) -> tuple[Entry, Identity]:
        """Of a URL from `download_url` or `upload_url`, which need not name its sandbox."""
        query, operation = request.query_params, "read" if request.method == "GET" else "write"
        expiry = query.get("signature_expiration")
        if expiry is not None and not re.fullmatch(r"-?[0-9]{1,20}", expiry):
            raise TokenError("signature_expiration is a number of seconds since 1970")

        def signature(token: str) -> str:
            parts = [query.get("path", ""), operation, query.get("username", ""), token]
            signed = ":".join(parts if expiry is None else [*parts, expiry])
            digest = base64.b64encode(hashlib.sha256(signed.encode(errors="replace")).digest())
            return f"v1_{digest.decode().rstrip('=')}"

        for entry in entries:
            if holder := self.holder(entry, "access", query["signature"], signature):
                if expiry is not None and int(expiry) < time.time():
                    raise TokenError("that URL's signature has expired")
                return entry, holder
        raise TokenError("that URL's signature is wrong, or its sandbox has ended")

    def _tokens(self, entry: Entry, purpose: Purpose) -> Iterator[tuple[Identity, str]]:
        """One for each caller who may use the sandbox."""
        holders = [
            (Identity(token.name, token.role), str(token.created_ns))
            for token in self._daemon.tokens.listed()
            if not token.has_expired
            if token.role == "administrator"
            or (token.name, token.role) == (entry.owner, "operator")
        ]
        if own := self._daemon.config.token:
            holders.append((Identity("SANDTRAIL_TOKEN", "administrator"), own))
        for holder, generation in holders:
            subject = "\0".join((purpose, entry.id, holder.name, generation)).encode()
            yield holder, hmac.new(self._key, subject, "sha256").hexdigest()[:_TOKEN_CHARS]
