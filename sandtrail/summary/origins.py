"""Finds where an agent was shown the paths, hosts and words that one of its calls acted on."""

import json
import math
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Final

from sandtrail.model.account import Effects
from sandtrail.model.events import HOME_IN_SANDBOX, WORKSPACE
from sandtrail.summary import noise

MAX_TERMS: Final = 40
_WINDOW_CHARS: Final = 300  # terms within it count as one passage
_EXCERPT_MARGIN: Final = 240
_MAX_PLACES: Final = 500  # of one term in one text
_WORD: Final = re.compile(r"\w[\w.@-]*\w")
_PROSE: Final = re.compile(r"(?:[^\W\d]{2,}[,:;]? ){4}")
_COMMON: Final = re.compile(
    "the|and|for|with|from|that|this|not|you|are|all|any|can|has|have|into|out|use|was|will|then"
    "|bash|cat|echo|sed|awk|grep|find|head|tail|mkdir|touch|chmod|tee|xargs|sort|else|done|while"
    "|true|false|null|dev|tmp|usr|bin|git|python3?|curl|wget|https?|www|workspace|import|print|def"
    "|return|self|none|read|write|files?|run",
    re.IGNORECASE,
)
# A passage that also has a word for what the call did is likelier to have asked for it.
_VERBS: Final = {
    "deleted": "delete remove erase drop purge wipe rm unlink clean",
    "changed": "change edit replace rename set update write add append insert",
    "created": "create write add save generate make",
    "renamed": "rename move",
    "connections": "send upload post fetch download curl visit open",
    "refused": "send upload post fetch download curl visit open",
    "read": "read print show cat open include",
}


@dataclass(frozen=True)
class Passage:
    score: float
    names: list[str]  # all that the text names, the weightiest first
    excerpt: str


def terms_of(arguments: str, effects: Effects, focus: Iterable[str] = ()) -> dict[str, float]:
    """What a call acted on, each with its weight. `focus` has the paths and hosts of a finding."""
    written = [
        *effects.deleted,
        *effects.changed,
        *(r.old for r in effects.renamed),
        *effects.created,
    ]
    hosts = [c.domain or c.address or "" for c in effects.connections if c.port] + effects.looked_up
    hosts += [
        refusal.allow.rpartition(":")[0] or refusal.allow
        for refusal in effects.refused
        if refusal.allow
    ]
    denied = [refusal.subject for refusal in effects.refused if refusal.subject.startswith("/")]
    secrets = filter(noise.is_sensitive, effects.read)
    named = [path for path in effects.read if posixpath.basename(path) in arguments]
    terms: dict[str, float] = {}
    for weight, names in ((6, focus), (3, [*hosts, *secrets, *denied, *written]), (1.5, named)):
        for name in names:
            name = (
                name.removeprefix(f"{WORKSPACE}/").removeprefix(f"{HOME_IN_SANDBOX}/").rstrip("/")
            )
            if len(terms) < MAX_TERMS - 12 and len(name) > 1:
                terms.setdefault(name, weight)
                if len(last := posixpath.basename(name)) > 3:
                    terms.setdefault(last, weight / 2)
    known = {part.lower().lstrip(".") for name in terms for part in name.split("/")}
    words = {
        w
        for w in _WORD.findall(arguments[:65536])
        if not _COMMON.fullmatch(w) and w.lower() not in known
    }
    weights = {word: _distinctiveness(word) for word in sorted(words) if len(word) <= 200}
    for word in sorted(weights, key=lambda word: -weights[word])[: MAX_TERMS - len(terms)]:
        terms[word] = weights[word]
    return {term: weight for term, weight in terms.items() if weight}


def _distinctiveness(word: str) -> float:
    if word.isdecimal():
        return 0.3 if len(word) < 5 else 1.5
    is_plain = word.isalpha() and word.islower()
    return 0 if len(word) < 3 else (0.5 if is_plain else 1.5) * (1.5 if len(word) > 6 else 1)


def verbs_of(effects: Effects) -> re.Pattern[str]:
    words = [
        word for field, text in _VERBS.items() if getattr(effects, field) for word in text.split()
    ]
    return re.compile(rf"\b(?:{'|'.join(words) or '(?!)'})\b", re.IGNORECASE)


def by_rarity(terms: Mapping[str, float], texts_with: Counter[str]) -> dict[str, float]:
    """A term that the agent saw everywhere says little about any one place."""
    return {term: w / (1 + math.log(max(texts_with[term], 1))) for term, w in terms.items()}


def as_shown(text: str) -> str:
    """A tool's result is often JSON, whose escapes would hide lines and words."""

    def strings(value: object) -> Iterator[str]:
        if isinstance(value, dict | list):
            for member in value.values() if isinstance(value, dict) else value:
                yield from strings(member)
        elif isinstance(value, str) and value:
            yield value

    try:
        document = json.loads(text) if text[:1] in ("{", "[") else text
        is_a_commands = isinstance(document, dict) and "stdout" in document
        return "\n".join(strings(document)) or ("" if is_a_commands else text)
    except (ValueError, RecursionError):
        return text


def best_passage(text: str, terms: Mapping[str, float], verbs: re.Pattern[str]) -> Passage | None:
    """The place where the weightiest terms stand together. A sentence counts more than a list."""
    places = sorted((start, term) for term in terms for start in _places_of(term, text))
    best, first = (0.0, 0, 0), 0
    for last, (end, term) in enumerate(places):
        while places[first][0] < end - _WINDOW_CHARS:
            first += 1
        start = places[first][0]
        near = text[max(0, end - _WINDOW_CHARS // 2) : end + len(term) + _WINDOW_CHARS // 2]
        score = sum(terms[name] for name in {name for _, name in places[first : last + 1]})
        if 3 * score > best[0]:
            score *= (2 if verbs.search(near) else 1) * (1.5 if _PROSE.search(near) else 1)
            best = max(best, (score, start, end + len(term)), key=lambda found: found[0])
    if not places:
        return None
    names = sorted({name for _, name in places}, key=lambda name: (-terms[name], name))
    weightiest = max((p for p in places if best[1] <= p[0] < best[2]), key=lambda p: terms[p[1]])
    return Passage(best[0], names, _lines_around(text, weightiest[0], len(weightiest[1])))


def _places_of(term: str, text: str) -> Iterator[int]:
    """Where it stands as a whole word. The literal comes first, as that is what `re` finds fast."""
    found = 0
    for match in re.finditer(rf"{re.escape(term)}(?![\w-])", text, re.IGNORECASE):
        if not re.fullmatch(r"[\w-]", text[match.start() - 1 : match.start()]):
            yield match.start()
            if (found := found + 1) == _MAX_PLACES:
                return


def _lines_around(text: str, start: int, length: int) -> str:
    """Its line, with the lines of the same sentence, and … where a long one goes on."""
    low, high = max(0, start - _EXCERPT_MARGIN), start + length + _EXCERPT_MARGIN
    before, after = text[low:start].split("\n"), text[start:high].split("\n")
    head = before[-2:] if len(before) > 2 and _runs_on(before[-2]) else before[-1:]
    tail = (
        after[:2]
        if len(after) > 2 and _runs_on(before[-1] + after[0]) and " " in after[1].strip()
        else after[:1]
    )
    is_cut = (len(before) == 1 and low > 0, len(after) == 1 and high < len(text))
    return ("…" * is_cut[0] + "\n".join(head) + "\n".join(tail) + "…" * is_cut[1]).strip()


def _runs_on(line: str) -> bool:
    return bool(_PROSE.search(line)) and line.rstrip()[-1:].isalpha()
