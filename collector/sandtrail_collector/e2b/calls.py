"""What every call takes from E2B's request: its trace, its user, and its paths."""

import base64
import posixpath
from typing import Final, TypedDict

from starlette.requests import Request

from sandtrail.model.events import E2B_HOME
from sandtrail.sdk.ambient import traceparent_for
from sandtrail_collector.api.parts import Daemon
from sandtrail_collector.e2b.sandboxes import Reached
from sandtrail_collector.e2b.wire import Refusal

USER: Final = "user"
HOME: Final = E2B_HOME
SHELL_COMMAND: Final = ["sh", "-c"]  # a call recorded so is shown as its command alone
_MAX_PATH_CHARS: Final = 4096


def trace_of(request: Request, env: dict[str, str]) -> str | None:
    """Takes TRACEPARENT out of `env`: the recorder sets it, to the trace that is chosen."""
    in_env = env.pop("TRACEPARENT", None)
    given = request.headers.get("traceparent") or in_env
    return traceparent_for(given) if given else None


class _AsAsked(TypedDict):
    traceparent: str | None
    user: str | None


class Call:
    """A request to a running sandbox."""

    def __init__(self, daemon: Daemon, request: Request, sandbox: Reached) -> None:
        self._daemon = daemon
        self.request, self.sandbox, self.box = request, sandbox, sandbox.box

    def audit(self, call_id: str) -> None:
        self._daemon.audit(self.sandbox.caller, "run", self.sandbox.entry.id, call_id)

    @property
    def as_asked(self) -> _AsAsked:
        """For an operation on files."""
        return {"traceparent": self.traceparent(), "user": self.user}

    def traceparent(self, env: dict[str, str] | None = None) -> str | None:
        return trace_of(self.request, env or {}) or self.sandbox.entry.traceparent

    @property
    def user(self) -> str | None:
        """None is the sandbox's own."""
        name = self.request.query_params.get("username")
        scheme, _, login = self.request.headers.get("authorization", "").partition(" ")
        if not name and scheme.lower() == "basic":
            try:
                name = base64.b64decode(login).decode().partition(":")[0]
            except ValueError as error:
                raise Refusal(400, "the Authorization header is malformed") from error
        return None if name == USER else name or None


def absolute(path: str) -> str:
    if len(path) > _MAX_PATH_CHARS or "\0" in path:
        raise Refusal(400, f"a path has up to {_MAX_PATH_CHARS} characters, and no NUL")
    if path == "~" or path.startswith("~/"):
        path = HOME + path[1:]
    return posixpath.normpath(posixpath.join(HOME, path))
