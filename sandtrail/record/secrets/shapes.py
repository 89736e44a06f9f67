"""Finds tokens by their shape, with Betterleaks' patterns and a few wider ones.

`scripts/update_secret_patterns.py` writes `betterleaks.json`. Nothing is loaded until a text could
hold a token, and a pattern is compiled only when its keyword turns up.
"""

import collections
import functools
import json
import math
import os
import re
import string
from collections.abc import Iterator
from typing import Any, Final, NamedTuple

from sandtrail.record.secrets import values
from sandtrail.record.secrets.matching import Found, PatternSet, compiled, literal


class Shape(NamedTuple):
    kind: str
    regex: str
    keywords: list[str]
    entropy: float | None = None  # in bits a character; None takes every match
    needs_a_name: bool = False  # such as any 32 hex digits after `datadog_key =`


# Betterleaks wants a token's exact length and a whole key. These also take one that is cut short
# or joined to a word, and their types are those that users' rules and stored records have.
_WIDER: Final = [
    Shape("sandtrail-token", r"sandtrail_[0-9a-f]{48}", ["sandtrail_"]),
    Shape("anthropic-key", r"sk-ant-[\w-]{20,}", ["sk-ant-"]),
    Shape("openai-key", r"sk-(?:(?:proj|svcacct|admin|or)-[\w-]{20,}|[A-Za-z0-9]{20,})", ["sk-"]),
    Shape("aws-key-id", r"A[KS]IA[A-Z0-9]{16}", ["akia", "asia"]),
    Shape(
        "github-token",
        r"gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}",
        ["ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"],
    ),
    Shape("gitlab-token", r"glpat-[\w-]{20,}", ["glpat-"]),
    Shape("slack-token", r"x(?:ox[abeprs]|app)-[A-Za-z0-9-]{10,}", ["xox", "xapp-"]),
    Shape("google-key", r"AIza[\w-]{35}", ["aiza"]),
    Shape("stripe-key", r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}", ["k_live_", "k_test_"]),
    Shape("npm-token", r"npm_[A-Za-z0-9]{36}", ["npm_"]),
    Shape("pypi-token", r"pypi-AgE[\w-]{40,}", ["pypi-age"]),
    Shape("huggingface-token", r"hf_[A-Za-z0-9]{30,}", ["hf_"]),
    Shape("jwt", r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*", [".eyj"]),
    Shape(
        "private-key",
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----"
        r"(?:-{0,4}[^-])*(?:-----END [A-Z ]{0,40}-----)?",
        ["private key"],
    ),
]
WIDER_KINDS: Final = frozenset(shape.kind for shape in _WIDER)

_IN_TOKENS: Final = (string.ascii_letters + string.digits + "_-+=.~:").encode()
_AS_RUNS: Final = bytes(ord("a" if byte in _IN_TOKENS else " ") for byte in range(256))
_SHORTEST: Final = b"a" * 19
_LONG_BYTES: Final = 32 * 1024  # from here on, one pass for all patterns repays its compiling
_NAMES_A_SECRET: Final = rb"(?i)key|token|secret|pass|auth|credential"
_BEFORE_A_HASH: Final = rb"(?:sha\d{1,3}[-:=]|h1:)\Z"
_BASE64: Final = rb"[A-Za-z0-9+/\r\n]+=*"


def tokens_in(data: bytes, *, by_name: bool = False) -> list[Found]:
    """The tokens of a sure shape, and if asked those that a vendor's name gives away."""
    if not _may_hold_one(data):
        return []
    shapes, lower = _shapes(), data.lower()
    if len(data) < _LONG_BYTES:
        chosen = _by_keyword(lower, by_name)
    else:
        chosen = set(_sure_set().matching(data))
        chosen = {n for n in chosen if any(word.encode() in lower for word in shapes[n].keywords)}
        if by_name:
            chosen |= {n for n in _by_keyword(lower, by_name) if shapes[n].needs_a_name}
    return [found for number in sorted(chosen) for found in _matches(shapes[number], data)]


def _may_hold_one(data: bytes) -> bool:
    """Only base64, Slack's tokens and a key's header can lack a long run without slashes."""
    if len(data) >= 40 and not data.islower():
        return True
    return (
        _SHORTEST in data.translate(_AS_RUNS)
        or data.find(b"xox") >= 0
        or data.find(b"xapp-") >= 0
        or data.find(b"-----") >= 0
    )


def _by_keyword(lower: bytes, by_name: bool) -> set[int]:
    keywords, owners = _keywords(by_name)
    return {owners[number] for number in keywords.matching(lower)}


@functools.cache
def _shapes() -> list[Shape]:
    with open(os.path.join(os.path.dirname(__file__), "betterleaks.json"), "rb") as file:
        kept = [Shape(**rule) for rule in json.load(file)["rules"]]
    return sorted(_WIDER + kept, key=lambda shape: shape.needs_a_name)


@functools.cache
def _keywords(by_name: bool) -> tuple[PatternSet, list[int]]:
    pairs = [
        (literal(keyword.encode()), number)
        for number, shape in enumerate(_shapes())
        for keyword in shape.keywords
        if by_name or not shape.needs_a_name
    ]
    return PatternSet(keyword for keyword, _ in pairs), [number for _, number in pairs]


@functools.cache
def _sure_set() -> PatternSet:
    return PatternSet(shape.regex for shape in _shapes() if not shape.needs_a_name)


def _matches(shape: Shape, data: bytes) -> Iterator[Found]:
    for match in compiled(shape.regex).finditer(data):
        start, end = _secret_of(match)
        if shape.entropy is None:
            is_token = not _continues_a_word(data, start)
        else:
            is_named = re.search(_NAMES_A_SECRET, data[max(0, match.start() - 20) : start])
            is_token = (
                bool(is_named or not shape.needs_a_name)
                and _is_random(data[start:end].decode("latin-1"), shape.entropy)
                and not _is_part_of_other_data(data, start, end)
            )
        if is_token:
            yield start, end, shape.kind


def _secret_of(match: Any) -> tuple[int, int]:
    """The longest group, unless that only serves to repeat a part of the pattern."""
    spans = [match.span(group) for group in range(1, match.re.groups + 1)]
    start, end = max(spans, key=lambda span: span[1] - span[0], default=(0, 0))
    return (start, end) if end - start >= values.MIN_STRONG_LENGTH else match.span()


def _is_random(token: str, least_entropy: float) -> bool:
    shares = [count / len(token) for count in collections.Counter(token).values()]
    entropy = -sum(share * math.log2(share) for share in shares)
    return entropy > least_entropy and not values.reads_as_words(token)


def _is_part_of_other_data(data: bytes, start: int, end: int) -> bool:
    """Whether it is a checksum, or a stretch of base64 that happens to begin like a token."""
    before = data[max(0, start - 24) : start]
    if re.search(_BEFORE_A_HASH, before):
        return True
    return bool(
        len(before) == 24
        and re.fullmatch(_BASE64, before + data[start:end])
        and len(re.findall(rb"[A-Z]", before)) >= 4
    )


def _continues_a_word(data: bytes, start: int) -> bool:
    """Whether it is the end of a word, as `sk-` in `task-0123…`. An escape is no word."""
    before = data[max(0, start - 3) : start]
    is_escape = before[-2:-1] == b"\\" or before[-3:-2] == b"%"
    return data.startswith(b"sk-", start) and before[-1:].isalpha() and not is_escape
