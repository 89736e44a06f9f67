"""The host names of a sandbox's ports: PORT-ID.DOMAIN."""

import re
from typing import Final, NamedTuple

from starlette.datastructures import Headers
from starlette.requests import Request

from sandtrail.home.listening import is_loopback
from sandtrail_collector.e2b.wire import Refusal

ENVD_PORT: Final = 49983  # processes and files
INTERPRETER_PORT: Final = 49999
_HOST: Final = re.compile(r"(\d{1,5})-([0-9a-f]{20})\.([^.:]*)", re.ASCII)


class Target(NamedTuple):
    sandbox_id: str
    port: int
    next_label: str = ""  # of its host name; on loopback, a token


def domain_for(request: Request, token: str) -> str:
    """The domain by which the caller has reached us. On loopback no certificate has to match, so
    it can carry the token for the sandbox's ports."""
    if is_loopback(request.url.hostname or "") and request.url.scheme == "http":
        return f"{token}.localhost:{request.url.port or 80}"
    return request.url.netloc.removeprefix("api.")


def target_of(headers: Headers) -> Target | None:
    """None for a request to the API itself."""
    if named := _HOST.match(headers.get("host", "").lower()):
        port, sandbox_id, next_label = named.groups()
    elif sandbox_id := headers.get("e2b-sandbox-id", ""):
        port, next_label = headers.get("e2b-sandbox-port", str(ENVD_PORT)), ""
    else:
        return None
    if not (re.fullmatch(r"[0-9]{1,5}", port) and 0 < int(port) <= 65535):
        raise Refusal(400, "a sandbox's port is a number from 1 to 65535")
    return Target(sandbox_id, int(port), next_label)
