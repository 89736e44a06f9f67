"""Docker's logins, in a form that skopeo reads. By itself it ignores `credsStore`, which is where
`docker login` puts them on a desktop, and asks helpers for Docker Hub under the wrong name."""

import base64
from pathlib import Path
from typing import Any, Final

import msgspec

from sandtrail.model.errors import SandtrailError, describe
from sandtrail.options.images.names import DOCKER_HUB
from sandtrail.options.images.tools import ToolError, Tools, say

_HUB_IN_LOGINS: Final = "https://index.docker.io/v1/"
_HELPER_SECONDS: Final = 120  # it may ask for a passphrase


class _Settings(msgspec.Struct, rename="camel"):
    auths: dict[str, Any] | None = None
    cred_helpers: dict[str, str] | None = None
    creds_store: str | None = None


class _Login(msgspec.Struct, rename="pascal"):
    username: str
    secret: str


def docker_logins(registry: str, tools: Tools) -> bytes:
    """A config.json. It keeps the other registries' entries, as one may be this one's mirror."""
    settings = _settings(tools)
    auths, helpers = settings.auths or {}, settings.cred_helpers or {}
    server = _HUB_IN_LOGINS if registry == DOCKER_HUB else registry
    named = [helpers.pop(key) for key in (server, registry) if key in helpers]
    helper = named[0] if named else settings.creds_store
    if helper and (entry := _ask(f"docker-credential-{helper}", server, tools)):
        auths[registry] = entry
    return msgspec.json.encode({"auths": auths, "credHelpers": helpers})


def _settings(tools: Tools) -> _Settings:
    path = Path(tools.env.get("DOCKER_CONFIG") or tools.owner.folder / ".docker", "config.json")
    try:
        with tools.owner.acting():
            text = path.read_text("utf-8-sig")
        return msgspec.json.decode(text.strip() or "{}", type=_Settings)
    except (FileNotFoundError, NotADirectoryError):
        return _Settings()
    except OSError as error:  # as Docker does; `sudo docker login` often leaves it root's
        say(f"going on without the logins in {describe(error)}")
        return _Settings()
    except (ValueError, RecursionError) as error:
        raise SandtrailError(f"{path} is damaged ({error}); mend it, or log in again") from error


def _ask(program: str, server: str, tools: Tools) -> dict[str, str] | None:
    """A public image needs no login, so a helper's failure is only mentioned."""
    try:
        answer = tools.run(program, "get", question=server.encode(), seconds=_HELPER_SECONDS)
        login = msgspec.json.decode(answer, type=_Login)
    except (ToolError, ValueError) as error:
        if "credentials not found" not in str(error):
            say(f"going on without a login from {program} ({error})")
        return None
    is_a_token = login.username == "<token>"
    pair = f"{login.username}:{'' if is_a_token else login.secret}"
    entry = {"auth": base64.b64encode(pair.encode()).decode()}
    return entry | {"identitytoken": login.secret} if is_a_token else entry
