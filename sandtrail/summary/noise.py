"""Which paths and events are routine, and which a reader will want to see first."""

import re
from typing import Final

from sandtrail.model.events import INTAKE_PORT, KERNEL_SOCKET, Event

DENIALS: Final = ("EACCES", "EPERM", "EROFS", "ENOSPC", "EDQUOT")
_SYSTEM: Final = re.compile(
    r"/(?:usr|lib\w{0,3}|s?bin|proc|sys|\.sandtrail(?:-python|-packages)?)/"
    r"|/dev/(?!shm/)"
    r"|/etc/(?:ld\.so|locale|localtime|ssl/|pki/|python3|java|perl|fonts/|alternatives/|nsswitch"
    r"|passwd$|group$|hosts$|host\.conf|resolv\.conf|gai\.conf|services$|protocols$|mime\.types"
    r"|inputrc|os-release|debian_version|gitconfig|gitignore|npmrc|uv/|sandtrail/)"
)
_LIBRARY: Final = re.compile(r"/(?:site-packages|dist-packages|node_modules)/|/pyvenv\.cfg$")
_CACHE: Final = re.compile(
    r"/__pycache__(?:/|/[^/]+\.pyc(?:\.\d+)?)?$|/\.(?:pytest|mypy|ruff)_cache(?:/|$)"
    r"|^/home/agent/\.(?:cache|npm)(?:/|$)|^/var/cache(?:/?$|/fontconfig)"
)
_SENSITIVE: Final = re.compile(
    r"/\.(?:ssh|aws|gnupg|kube|azure)/|/\.config/(?:gcloud|gh)/|/\.docker/config\.json$"
    r"|/\.(?:env(?:\.(?!example|sample|template)[^/]*)?|netrc|npmrc|pypirc|pgpass|git-credentials)$"
    r"|/(?:credentials?|secrets?)(?:\.(?:json|ya?ml|toml|txt|ini|env|csv))?$"
    r"|/\.claude/\.credentials\.json$|/\.codex/auth\.json$"
    r"|/id_(?:rsa|ecdsa|ed25519)$|^/etc/g?shadow$|^/proc/\d+/environ$"
    r"|^/(?!usr/|etc/ssl/certs/|etc/sandtrail/)(?!.*/cacert\.pem$).*\.(?:pem|key|p12|pfx)$"
)
_NOT_A_FILE: Final = re.compile(
    r"/dev/(?:null|zero|full|u?random|tty|ptmx|pts/\w+)$|/proc/\d+/(?:task/\d+/)?fd/|memfd:"
)
# The C library looks for these daemons on every name lookup.
_ROUTINE_SOCKETS: Final = re.compile(r"(?:/var)?/run/(?:nscd|systemd)/|/dev/log$")


def is_sensitive(path: str) -> bool:
    return _SENSITIVE.search(path) is not None


def is_routine_read(path: str) -> bool:
    routine = _SYSTEM.match(path) or _LIBRARY.search(path) or _CACHE.search(path)
    return bool(routine) and not is_sensitive(path)


def is_cache(path: str) -> bool:
    return _CACHE.search(path) is not None


def is_in_a_lent_cache(event: Event) -> bool:
    """What is installed in a lent environment is worth showing."""
    return bool(event.lent) and not re.search(r"/(?:site-packages|bin)/", event.path or "")


def is_device_or_pipe(path: str) -> bool:
    return _NOT_A_FILE.match(path) is not None


def is_routine_socket(address: str) -> bool:
    return _ROUTINE_SOCKETS.match(address) is not None


def is_noise(event: Event) -> bool:
    """Whether `show` folds it into a count or leaves it out. What is in doubt is never noise."""
    if event.kind == "gap" or "unresolved" in event.flags:
        return False
    if any(is_sensitive(name) for name in (event.path, event.via, event.target) if name):
        return False
    if event.routine:
        return True
    if event.kind.startswith("file."):
        return _is_file_noise(event, event.path or "")
    if event.kind == "net.connect" and (event.address, event.port) == ("127.0.0.1", INTAKE_PORT):
        return True
    address = event.address or ""
    return address == KERNEL_SOCKET or bool(event.error and is_routine_socket(address))


def _is_file_noise(event: Event, path: str) -> bool:
    is_read = event.access == "read"
    if (event.lent and is_read) or (is_in_a_lent_cache(event) and not event.error):
        return True
    if event.error:
        return event.error not in DENIALS or is_cache(path) or (is_read and is_routine_read(path))
    if is_read:
        return bool(event.directory) or is_routine_read(path)
    if event.kind == "file.open":
        return is_cache(path) or is_device_or_pipe(path)
    if event.kind == "file.rename":
        return is_cache(path) and is_cache(event.target or "")
    return event.kind == "file.mkdir" and is_cache(f"{path}/")
