"""The options that give a sandbox a network."""

import os
import re
from collections.abc import Mapping

import msgspec

from sandtrail.model.errors import SandtrailError


class Secret(msgspec.Struct, frozen=True):
    name: str
    host: str
    value: str
    source: str = ""  # the host's variable

    def __repr__(self) -> str:
        return f"Secret({self.name}@{self.host})"


class NetworkOptions(msgspec.Struct):
    is_open: bool
    allow: list[str]
    inspect: list[str]
    secrets: list[Secret]
    host_stack: bool = True
    declines_model_sockets: bool = False  # so that the client falls back to HTTP, which is read
    keeps_literals: bool = False  # in statements; it is set only for the gateway

    def in_words(self) -> list[str]:
        return [
            *["--network open"] * self.is_open,
            *(f"--allow {host}" for host in self.allow),
            *(f"--inspect {host}" for host in self.inspect),
            *(f"--secret {secret.name}@{secret.host}" for secret in self.secrets),
        ]


def checked_network(
    network: str | None, *lists: list[str], env: Mapping[str, str]
) -> NetworkOptions | None:
    if network not in (None, "none", "open"):
        raise SandtrailError(f"--network takes none or open, not {network!r}; hosts go by --allow")
    if network == "none" and any(lists):
        raise SandtrailError("--network none leaves nothing to --allow, --inspect or --secret")
    if network != "open" and not any(lists):
        return None
    from sandtrail.options.network_policy import MAX_RULES, Rule  # start-up time counts

    if sum(map(len, lists)) > MAX_RULES:
        raise SandtrailError(f"a sandbox takes up to {MAX_RULES} hosts; use wildcards or ranges")
    allow, inspect, secrets = (
        [part.strip() for text in texts for part in text.split(",")] for texts in lists
    )
    options = NetworkOptions(network == "open", allow, inspect, [_secret(s, env) for s in secrets])
    for option, hosts in [
        ("--allow", allow),
        ("--inspect", inspect),
        ("--secret NAME@", [secret.host for secret in options.secrets]),
    ]:
        for host in hosts:
            Rule.parse(host, option)
    return options


def _secret(text: str, env: Mapping[str, str]) -> Secret:
    name, _, host = text.partition("@")
    if not (host and re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)):
        raise SandtrailError("--secret takes NAME@HOST, and reads the key from the variable NAME")
    if name in env:
        raise SandtrailError(f"--env {name} would put the key into the sandbox; drop that option")
    if name not in os.environ:
        raise SandtrailError(f"--secret {text}: ${name} is not set here; export it first")
    return secret_from(name, name, host)


def secret_from(source: str, name: str, host: str) -> Secret:
    if not re.fullmatch(r"[!-~]{8,8192}", value := os.environ[source].strip()):
        raise SandtrailError(f"as a secret, ${source} must be 8 to 8192 visible ASCII characters")
    return Secret(name, host, value, source)
