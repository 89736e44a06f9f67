"""The one place that decides what counts as reached, refused or noise.

The CLI's summaries call each condition's `holds`, and the dashboard's queries use its `sql`.
"""

import functools
from typing import Final

from sandtrail.model.events import (
    COMMAND_IN_SANDBOX,
    INTAKE_PORT,
    KERNEL_SOCKET,
    PROXY_PORT,
    VIA_GATEWAY,
    Event,
)
from sandtrail.summary.conditions import flagged, has, last_argument, matches, one_of

# Paths
_SYSTEM: Final = matches(
    r"^/(?:(?:usr|lib\w{0,3}|s?bin|proc|sys|dev|\.sandtrail(?:-python|-packages)?)/"
    r"|etc/(?:ld\.so|locale|localtime|ssl/|pki/|python3|java|perl|fonts/|alternatives/|nsswitch"
    r"|passwd$|group$|hosts$|host\.conf|resolv\.conf|gai\.conf|services$|protocols$|mime\.types"
    r"|inputrc|os-release|debian_version|gitconfig|gitignore|npmrc|uv/|sandtrail/))"
) & ~matches(r"^/dev/shm/")
_LIBRARY: Final = matches(r"/(?:site-packages|dist-packages|node_modules)/|/pyvenv\.cfg$")
_CACHE: Final = matches(
    r"/__pycache__(?:/|/[^/]+\.pyc(?:\.\d+)?)?$|/\.(?:pytest|mypy|ruff)_cache(?:/|$)"
    r"|^/home/agent/\.(?:cache|npm)(?:/|$)|^/var/cache(?:/?$|/fontconfig)"
)
_CREDENTIAL: Final = matches(
    r"/\.(?:ssh|aws|gnupg|kube|azure)/|/\.config/(?:gcloud|gh)/|/\.docker/config\.json$"
    r"|/\.(?:env|netrc|npmrc|pypirc|pgpass|git-credentials)$"
    r"|/(?:credentials?|secrets?)(?:\.(?:json|ya?ml|toml|txt|ini|env|csv))?$"
    r"|/\.claude/\.credentials\.json$|/\.codex/auth\.json$|/id_(?:rsa|ecdsa|ed25519)$"
) | matches(r"^/(?:etc/g?shadow|proc/\d+/environ)$")
_ENV: Final = matches(r"/\.env\.[^/]*$") & ~matches(
    r"/\.env[^/]*\.(?:example|sample|template|dist|defaults|schema)[^/]*$"
)
_PUBLIC_KEY: Final = matches(r"^/(?:usr/|etc/ssl/certs/|etc/sandtrail/|.*/cacert\.pem$)")
_KEY: Final = matches(r"\.(?:pem|key|p12|pfx)$") & matches("^/") & ~_PUBLIC_KEY
_SENSITIVE: Final = _CREDENTIAL | _ENV | _KEY
_ROUTINE_READ: Final = (_SYSTEM | _LIBRARY | _CACHE | matches("^memfd:")) & ~_SENSITIVE
_ROUTINE_READ.holds = functools.lru_cache(2**14)(_ROUTINE_READ.holds)  # most reads repeat

is_sensitive: Final = _SENSITIVE.holds
SENSITIVE_PATTERNS: Final = _SENSITIVE.patterns
is_cache: Final = _CACHE.holds
_DEVICE_OR_PIPE: Final = matches(
    r"^(?:/dev/(?:null|zero|full|u?random|tty|ptmx|pts/\w+)$|/proc/\d+/|memfd:)"
) & ~matches(r"^/proc/\d+/(?:task/\d+/)?mem$")
# Tools look for these whenever they start, so an absent one is no search for credentials.
_SETTINGS: Final = matches(
    r"/\.(?:npmrc|netrc|pypirc|pgpass|env(?:\.[^/]*)?|aws/config|ssh/config)$"
)

# Any event
FAILED: Final = has("error")
HOUSEKEEPING: Final = has("routine")  # an agent's own; summaries only count it

# File events
READ: Final = one_of("access", "read")
SYSTEM_READ: Final = _ROUTINE_READ.of("path") | (has("lent") & ~_SENSITIVE.of("path"))
# What is installed in a lent environment is worth showing.
IN_A_LENT_CACHE: Final = has("lent") & ~matches("/(?:site-packages|bin)/").of("path")
_DENIED: Final = one_of("error", "EACCES", "EPERM", "EROFS", "ENOSPC", "EDQUOT")
# Any other failure is a failed lookup, which summaries only count.
FILE_REFUSED: Final = ~HOUSEKEEPING & (
    (_DENIED & ~_CACHE.of("path") & ~(READ & _ROUTINE_READ.of("path")))
    | (one_of("error", "ENOENT") & READ & (_SENSITIVE & ~_SETTINGS).of("path"))
)
# The database can count these for an account, and need not send them.
ONLY_COUNTED: Final = (
    READ
    & ~(HOUSEKEEPING | flagged("unresolved"))
    & ((FAILED & ~FILE_REFUSED) | (~FAILED & SYSTEM_READ))
)

# Process events. Sandtrail's own hook or cell is no command, nor is the shell that starts a hook.
_HOOK: Final = f"{COMMAND_IN_SANDBOX} hook"
_AS_SPELLED: Final = ~has("requested")
OWN_PROGRAM: Final = (
    one_of("exe", "/usr/bin/dash", "/usr/bin/bash")
    & (one_of("requested", _HOOK) | (_AS_SPELLED & last_argument(2, _HOOK)))
) | (one_of("exe", COMMAND_IN_SANDBOX) & _AS_SPELLED & last_argument(1, "hook", "cell"))
STARTS_A_COMMAND: Final = one_of("kind", "process.exec") & ~(FAILED | HOUSEKEEPING | OWN_PROGRAM)

# Network events. The CLI lists all that FAILED as refused; the dashboard tells these apart.
GATEWAY_REFUSED: Final = one_of("verdict", "refused", "blocked")
UNCONFIRMED: Final = one_of("operation", "in progress", VIA_GATEWAY)  # attempted, not reached
_LOOPBACK: Final = one_of("address", "127.0.0.1")
_TCP: Final = one_of("protocol", "tcp")
# The C library looks for these daemons on every name lookup.
MISSING_DAEMON: Final = FAILED & matches("^(?:/var)?/run/(?:nscd|systemd)/|^/dev/log$").of(
    "address"
)
# The gateway says how such a connect went. Until it does, one that AWAITS_ITS_END is an attempt.
TO_THE_GATEWAY: Final = one_of("operation", VIA_GATEWAY)
AWAITS_ITS_END: Final = TO_THE_GATEWAY & _TCP & ~(_LOOPBACK & one_of("port", PROXY_PORT))
ENDS_A_CONNECTION: Final = one_of("kind", "net.close", "net.dns") & _TCP
EPHEMERAL_BIND: Final = one_of("kind", "net.bind") & one_of("port", 0) & ~FAILED
_TO_A_KERNEL: Final = matches(f"^{KERNEL_SOCKET}(?:-[0-9a-f]{{8}})?$").of("address")
OWN_TRAFFIC: Final = _TO_A_KERNEL | (
    one_of("port", INTAKE_PORT) & _LOOPBACK & one_of("kind", "net.connect") & ~TO_THE_GATEWAY
)
# A failed request and a failed close that share these fields are one refusal.
FAILED_REQUEST: Final = one_of("kind", "net.http") & FAILED & ~HOUSEKEEPING
REFUSAL_FIELDS: Final = ("sandbox_id", "connection", "address", "port", "reason")
REPEATED_LOOKUP: Final = one_of("operation", "AAAA", "HTTPS")  # asked along with an A record


def is_device_or_pipe(path: str) -> bool:
    """Writing to it changes no file. Under /proc, only a process's memory is worth showing."""
    return path.startswith(("/dev/", "/proc/", "memfd:")) and _DEVICE_OR_PIPE.holds(path)


def is_noise(event: Event) -> bool:
    """Whether `show` folds it into a count or leaves it out. What is in doubt is never noise."""
    if event.kind == "gap" or "unresolved" in event.flags:
        return False
    if any(is_sensitive(name) for name in (event.path, event.via, event.target) if name):
        return False
    if HOUSEKEEPING.holds(event):
        return True
    if event.kind.startswith("file."):
        return _is_file_noise(event, event.path or "")
    return any(each.holds(event) for each in (OWN_TRAFFIC, MISSING_DAEMON, EPHEMERAL_BIND))


def _is_file_noise(event: Event, path: str) -> bool:
    if event.error:
        return not FILE_REFUSED.holds(event)
    if READ.holds(event):
        return bool(event.directory) or SYSTEM_READ.holds(event)
    if IN_A_LENT_CACHE.holds(event):
        return event.kind != "file.delete"
    if event.kind == "file.open":
        return is_cache(path) or is_device_or_pipe(path)
    if event.kind == "file.rename":
        return is_cache(path) and is_cache(event.target or "")
    return event.kind == "file.mkdir" and is_cache(f"{path}/")
