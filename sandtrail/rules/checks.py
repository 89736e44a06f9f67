"""Evaluates a rule's checks."""

import functools
import ipaddress
import re
from collections.abc import Callable, Collection, Iterable
from typing import Any

from sandtrail.rules.model import Check

Facts = Callable[[str], Any]
_compiled = functools.lru_cache(maxsize=None)(re.compile)


def values_of(fact: Any) -> Iterable[Any]:
    return fact if isinstance(fact, list | tuple) else [fact]


def holds(check: Check, facts: Facts) -> bool:
    if check.how == "all":
        return all(holds(part, facts) for part in check.parts)
    if check.how in ("any", "none"):
        return any(holds(part, facts) for part in check.parts) == (check.how == "any")
    fact = facts(check.fact)
    if check.how == "present":
        return bool(fact) == bool(check.value)
    if check.how == "equals":
        return any(value in check.value for value in values_of(fact))
    texts = (str(value) for value in values_of(fact) if value is not None)
    if check.how == "within":
        return any(_is_within(text, check.value) for text in texts)
    return any(map(_compiled(check.value).search, texts))


def may_hold(check: Check, facts: Facts, known: Collection[str]) -> bool | None:
    """Judged by the known facts alone. None if it depends on others."""
    if not check.parts and check.fact:
        return holds(check, facts) if check.fact in known else None
    decisive, is_open = check.how != "all", False
    for part in check.parts:
        if (answer := may_hold(part, facts, known)) is decisive:
            return check.how == "any"
        is_open |= answer is None
    return None if is_open else check.how != "any"


def _is_within(address: str, network: str) -> bool:
    try:
        return ipaddress.ip_address(address) in ipaddress.ip_network(network, strict=False)
    except ValueError:
        return False
