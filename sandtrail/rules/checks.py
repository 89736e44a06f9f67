"""Evaluates a rule's checks."""

import functools
import ipaddress
import re
from collections.abc import Callable, Collection, Iterable
from typing import Any, Final

from sandtrail.model.rules import Check

Facts = Callable[[str], Any]
Decide = Callable[[Check], bool | None]
_SEQUENCES: Final = (list, tuple)
_compiled = functools.lru_cache(maxsize=None)(re.compile)


def values_of(fact: Any) -> Iterable[Any]:
    return fact if isinstance(fact, _SEQUENCES) else [fact]


def holds(check: Check, facts: Facts) -> bool:
    """Whether the facts meet the check. Plain loops, because this is a recorder's hot path."""
    how = check.how
    if not check.fact:
        decisive = how != "all"
        for part in check.parts:
            if holds(part, facts) == decisive:
                return how == "any"
        return how != "any"
    fact = facts(check.fact)
    if how == "present":
        return bool(fact) == bool(check.value)
    if how == "matches" and type(fact) is str:
        return _compiled(check.value).search(fact) is not None
    if how == "equals":
        return any(value in check.value for value in values_of(fact))
    texts = (str(value) for value in values_of(fact) if value is not None)
    if how == "within":
        return any(_is_within(text, check.value) for text in texts)
    return any(map(_compiled(check.value).search, texts))


ALWAYS: Final = Check("all")
NEVER: Final = Check("any")


def leaves_of(check: Check) -> list[Check]:
    return [check] if check.fact else [leaf for part in check.parts for leaf in leaves_of(part)]


def narrowed(check: Check, facts: Facts, known: Collection[str]) -> Check:
    """What is left to check once the known facts are put in."""
    return decided(check, lambda leaf: holds(leaf, facts) if leaf.fact in known else None)


def decided(check: Check, decide: Decide) -> Check:
    """What is left to check, without the leaves that have an answer."""
    if check.fact:
        answer = decide(check)
        return check if answer is None else ALWAYS if answer else NEVER
    decisive, left = NEVER if check.how == "all" else ALWAYS, []
    for part in check.parts:
        if (rest := decided(part, decide)) is decisive:
            return ALWAYS if check.how == "any" else NEVER
        if rest is not ALWAYS and rest is not NEVER:
            left.append(rest)
    if not left:
        return NEVER if check.how == "any" else ALWAYS
    is_single = len(left) == 1 and check.how != "none"
    return left[0] if is_single else Check(check.how, parts=tuple(left))


def _is_within(address: str, network: str) -> bool:
    try:
        return ipaddress.ip_address(address) in ipaddress.ip_network(network, strict=False)
    except ValueError:
        return False
