"""Options that may only be narrower than others: a child's, or a caller's under a root-owned
policy. Nothing here does I/O."""

from typing import TypeVar

import msgspec

from sandtrail.model.errors import AccessError
from sandtrail.options.network import NetworkOptions
from sandtrail.options.network_policy import Rule

Number = TypeVar("Number", int, float)


def narrowed_limit(
    flag: str, asked: Number | None, most: Number | None, whose: str
) -> Number | None:
    if asked and most and asked > most:
        raise AccessError(f"refused: {whose} --{flag} is {most}; ask for no more")
    return asked or most


def narrowed_network(
    asked: NetworkOptions | None, most: NetworkOptions | None, whose: str
) -> NetworkOptions | None:
    """Refuse a wider network. Hosts that `most` inspects stay inspected, so none is hidden."""
    if asked is None:
        return None
    if most is None or (asked.is_open and not most.is_open):
        raise AccessError(f"refused: {whose} network is {'narrower' if most else 'none'}")
    inspected = [Rule.parse(host) for host in (*most.inspect, *(s.host for s in most.secrets))]
    allowed = [*map(Rule.parse, most.allow), *inspected]
    hosts = (*asked.allow, *asked.inspect, *(secret.host for secret in asked.secrets))
    wanted = [Rule.parse(host) for host in hosts]
    for host, rule in zip(hosts, wanted, strict=True):
        # An open network leaves private addresses closed, and a range could name one.
        if not (most.is_open and rule.name) and all(rule.overlap(a) != rule for a in allowed):
            raise AccessError(f"refused: {whose} network does not have {host}")
    overlaps = [
        *(rule.overlap(seen) for rule in wanted for seen in inspected),
        *(seen for seen in inspected if asked.is_open and seen.name),
    ]
    inspect = dict.fromkeys([*asked.inspect, *(str(rule) for rule in overlaps if rule)])
    host_stack = asked.host_stack and most.host_stack
    return msgspec.structs.replace(asked, inspect=list(inspect), host_stack=host_stack)
