"""Finds tokens by their shape, with Betterleaks' patterns and a few wider ones.

`scripts/update_secret_patterns.py` writes `betterleaks.json`. Nothing is loaded until a text could
hold a token, and a pattern is compiled only when its beginning or keyword turns up.
"""

import collections
import functools
import json
import math
import os
import re
import string
from collections.abc import Iterator, Sequence
from typing import Any, Final, NamedTuple

from sandtrail.record.secrets import values
from sandtrail.record.secrets.matching import Found, PatternSet, compiled


class Shape(NamedTuple):
    kind: str
    regex: str
    keywords: Sequence[str] = ()  # one of them must be in the text, in any case
    head: str | None = None  # a short pattern that tells better than those whether to look
    entropy: float | None = None  # in bits a character; None takes every match
    needs_a_name: bool = False  # such as any 32 hex digits after `datadog_key =`


# Betterleaks wants a token's exact length and a whole key. These also take one that is cut short
# or joined to a word, and their types are those that users' rules and stored records have.
_WIDER: Final = [
    Shape("sandtrail-token", r"sandtrail_[0-9a-f]{48}"),
    Shape("anthropic-key", r"sk-ant-[\w-]{20,}"),
    Shape("openai-key", r"sk-(?:(?:proj|svcacct|admin|or)-[\w-]{20,}|[A-Za-z0-9]{20,})"),
    Shape("aws-key-id", r"A[KS]IA[A-Z0-9]{16}"),
    Shape("github-token", r"gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}"),
    Shape("gitlab-token", r"glpat-[\w-]{20,}"),
    Shape("slack-token", r"x(?:ox[abeprs]|app)-[A-Za-z0-9-]{10,}"),
    Shape("google-key", r"AIza[\w-]{35}"),
    Shape("stripe-key", r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}"),
    Shape("npm-token", r"npm_[A-Za-z0-9]{36}"),
    Shape("pypi-token", r"pypi-AgE[\w-]{40,}"),
    Shape("huggingface-token", r"hf_[A-Za-z0-9]{30,}"),
    Shape("jwt", r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*", head=r"\.eyJ"),
    Shape(
        "private-key",
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----"
        r"(?:-{0,4}[^-])*(?:-----END [A-Z ]{0,40}-----)?",
        head="PRIVATE KEY",
    ),
]
WIDER_KINDS: Final = frozenset(shape.kind for shape in _WIDER)

_IN_TOKENS: Final = (string.ascii_letters + string.digits + "_-+=.~:").encode()
_AS_RUNS: Final = bytes(ord("a" if byte in _IN_TOKENS else " ") for byte in range(256))
_SHORTEST: Final = b"a" * 19
_WORD_START: Final = r"(?:\b|\\[nrt]|%[0-9A-F]{2})"
_NAMES_A_SECRET: Final = rb"(?i)key|token|secret|pass|auth|credential"
_BEFORE_A_HASH: Final = rb"(?:sha\d{1,3}[-:=]|h1:)\Z"
_IN_A_CHECKSUM: Final = rb"sha(?:256|384|512)=[\w-]{1,80}"  # as in a wheel's RECORD
_IN_LONGER_DATA: Final = rb"[A-Za-z0-9]|[\w+-]{24}"
_BASE64: Final = rb"[A-Za-z0-9+/\r\n]+=*"


def tokens_in(data: bytes, *, by_name: bool = False) -> list[Found]:
    """The tokens of a sure shape, and if asked those that a vendor's name gives away."""
    if not _may_hold_one(data):
        return []
    clues, owners = _clues(by_name)
    if not (hits := clues.matching(data)):
        return []
    found: list[Found] = []
    lower = data.lower()
    for shape in (_shapes()[number] for number in sorted({owners[hit] for hit in hits})):
        if not shape.keywords or any(keyword.encode() in lower for keyword in shape.keywords):
            found += _matches(shape, data)
    return found


def whole_tokens_in(data: bytes) -> list[Found]:
    """Without those that may be a chance part of longer data: worth hiding, but no evidence."""
    return [
        (start, end, kind)
        for start, end, kind in tokens_in(data)
        if kind == "private-key" or not _follows(_IN_LONGER_DATA, data, start)
    ]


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


@functools.cache
def _shapes() -> list[Shape]:
    with open(os.path.join(os.path.dirname(__file__), "betterleaks.json"), "rb") as file:
        kept = [Shape(**rule) for rule in json.load(file)["rules"]]
    return _WIDER + kept


@functools.cache
def _clues(by_name: bool) -> tuple[PatternSet, list[int]]:
    """The whole patterns in one set would need more states than RE2 can keep."""
    clues = [
        (clue, number)
        for number, shape in enumerate(_shapes())
        if by_name or not shape.needs_a_name
        for clue in _clues_of(shape)
    ]
    return PatternSet(clue for clue, _ in clues), [number for _, number in clues]


def _clues_of(shape: Shape) -> list[str]:
    if shape.head or not shape.keywords:
        return [shape.head or shape.regex]
    # Four letters are in most long stretches of base64, but rarely begin one.
    begins = _WORD_START if _WORD_START in shape.regex else ""
    return [
        f"(?i){begins * (len(keyword) <= 4 and keyword.isalnum())}{re.escape(keyword)}"
        for keyword in shape.keywords
    ]


def _matches(shape: Shape, data: bytes) -> Iterator[Found]:
    for match in compiled(shape.regex).finditer(data):
        start, end = _secret_of(match)
        if shape.entropy is None:
            ends_a_word = data.startswith(b"sk-", start) and _follows(rb"[A-Za-z]", data, start)
            is_token = not (ends_a_word or _follows(_IN_A_CHECKSUM, data, start))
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


def _follows(pattern: bytes, data: bytes, start: int) -> bool:
    """Whether that stands right before it. An escape, such as `\\n`, is no letter."""
    before = data[max(0, start - 80) : start]
    is_escape = re.search(rb"(?:\\.|%[0-9A-Fa-f]{2})\Z", before)
    return not is_escape and re.search(rb"(?:%b)\Z" % pattern, before) is not None
