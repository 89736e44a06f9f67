"""Where a sandbox may connect. Nothing here does I/O."""

import ipaddress
import re
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network
from typing import Final, NamedTuple

from sandtrail.model.errors import SandtrailError

MAX_RULES: Final = 1000
HOST_ALIAS: Final = "host.sandtrail.internal"  # the host's loopback, which is not the sandbox's
_OPENING_PREFIX: Final = 8
_LABEL = r"[a-z0-9_](?:[a-z0-9_-]{0,61}[a-z0-9_])?"
_NAME: Final = re.compile(rf"(?:{_LABEL}\.){{0,126}}(?=[0-9_-]*[a-z]){_LABEL}")
_CLOSED: Final = [
    IPv4Network(network)
    for network in (
        "0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16",
        "172.16.0.0/12", "192.0.0.0/24", "192.168.0.0/16", "198.18.0.0/15", "224.0.0.0/3",
        "168.63.129.16/32",  # Azure's host agent
    )
]  # fmt: skip


def plain_name(text: str) -> str:
    return text.lower().removesuffix(".")


def is_name(text: str) -> bool:
    return len(text) <= 253 and _NAME.fullmatch(text) is not None


def as_address(text: str) -> IPv4Address | None:
    try:
        return IPv4Address(text)
    except ValueError:
        return None


@dataclass(frozen=True)
class Rule:
    """Hosts to let through: a name, *.name, an address or a range, with or without a port."""

    name: str | None = None  # or a pattern, if it starts with "*."
    network: IPv4Network | None = None
    port: int | None = None

    @classmethod
    def parse(cls, text: str, option: str = "--allow") -> "Rule":
        def refused(why: str) -> SandtrailError:
            return SandtrailError(f"{option} {text[:300]}: {why}")

        if "://" in text:
            raise refused("give only the host, such as example.com or example.com:443")
        if text.count(":") > 1:
            raise refused("the gateway carries IPv4 only; give a name or an IPv4 address")
        host, has_port, port = plain_name(text.strip()).partition(":")
        if has_port and not (re.fullmatch(r"[0-9]{1,5}", port) and 0 < int(port) < 65536):
            raise refused("a port is a number from 1 to 65535")
        number, host = int(port) if has_port else None, host.removesuffix(".")
        if host == "localhost":
            raise refused(f"that is the sandbox itself; allow 127.0.0.1, and use {HOST_ALIAS}")
        try:
            if re.fullmatch(r"[0-9./]+", host):
                return cls(network=ipaddress.IPv4Network(host), port=number)
            wildcard = "*." * host.startswith("*.")
            name = host.removeprefix("*.").encode("idna").decode()
        except ValueError as error:
            raise refused(f"it is no address, range or name ({error})") from error
        if not is_name(name):
            raise refused("give a name, *.name, an address or a range; for all, --network open")
        return cls(name=wildcard + name, port=number)

    def __str__(self) -> str:
        return f"{self.name or self.network}" + f":{self.port}" * bool(self.port)

    def overlap(self, other: "Rule") -> "Rule | None":
        """The rule for what both rules let through."""
        if self.port and other.port and self.port != other.port:
            return None
        for wide, narrow in ((self, other), (other, self)):
            if wide.has_hosts_of(narrow):
                return Rule(narrow.name, narrow.network, self.port or other.port)
        return None

    def has_hosts_of(self, other: "Rule") -> bool:
        if self.network and other.network:
            opens_more = self.network.prefixlen < _OPENING_PREFIX <= other.network.prefixlen
            return other.network.subnet_of(self.network) and not opens_more
        return bool(other.name and self.has_name(other.name))

    def has_name(self, name: str) -> bool:
        if not self.name:
            return False
        return name.endswith(self.name[1:]) if self.name[0] == "*" else name == self.name

    def has_host(self, host: str, port: int) -> bool:
        """`host` is a name or an address."""
        address = as_address(host)
        is_inside = address in self.network if address and self.network else self.has_name(host)
        return is_inside and self.port in (None, port)


class Refusal(NamedTuple):
    reason: str
    allow: str | None = None  # the rule that would permit it


class Policy:
    def __init__(self, rules: Iterable[Rule], is_open: bool) -> None:
        self._rules = list(rules)
        self._is_open = is_open

    def widened(self, allow: str) -> "Policy":
        return Policy([*self._rules, Rule.parse(allow)], self._is_open)

    def judge_lookup(self, name: str) -> Refusal | None:
        if not is_name(name):
            return Refusal("it is no host's name")
        if name == HOST_ALIAS:
            loopback = IPv4Address("127.0.0.1")
            named = any(r.network and _opens(r.network, loopback) for r in self._rules)
            return None if named else Refusal("the host is closed", "127.0.0.1:PORT")
        if self._is_open or any(rule.has_name(name) for rule in self._rules):
            return None
        return Refusal("the name is not allowed", name)

    def judge(
        self, address: IPv4Address | None, port: int, name: str | None, *, is_own: bool = False
    ) -> Refusal | None:
        """`name` is one that resolved to the address, which only a proxy may know."""
        ranges = [r.network for r in self._rules if r.network and r.port in (None, port)]
        if address and (is_own or any(address in network for network in _CLOSED)):
            if any(_opens(network, address) for network in ranges):
                return None
            return Refusal("a private address, or the host's", f"{address}:{port}")
        if self._is_open or (address and any(address in network for network in ranges)):
            return None
        if name and any(rule.has_host(name, port) for rule in self._rules):
            return None
        what = "port" if name else "address"
        return Refusal(f"the {what} is not allowed", f"{name or address}:{port}")

    def judge_claim(self, claim: str, address: IPv4Address | None, port: int) -> Refusal | None:
        """One address may serve many sites, so the name that the client states must pass too."""
        if claim == str(address):
            return None
        if not (is_name(claim) or as_address(claim)):
            return Refusal("that is no host's name")
        return self.judge(address, port, claim) and Refusal(
            "that name is not allowed", f"{claim}:{port}" if is_name(claim) else None
        )


def _opens(network: IPv4Network, address: IPv4Address) -> bool:
    """A range as wide as 0.0.0.0/0 does not name what is closed within it."""
    return address in network and network.prefixlen >= _OPENING_PREFIX
