"""Replaces secrets by their type and a keyed fingerprint, before anything is written."""

import contextlib
import hmac
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Final, NamedTuple

from sandtrail.model.text import decode, encode, well_formed
from sandtrail.record.secrets import context, memory, shapes, values
from sandtrail.record.secrets.matching import byte_for_character

CONTEXT_CHARS: Final = 8192  # looked at beyond a cut, so that a secret across it is seen whole
_MAX_MARKS: Final = 64
_FORMS: Final = ("plain", "encoded", "file")  # from the mildest

_LITERAL: Final = r"(?=[^\"'\s]{0,200}[\d-])[\w+/=.!@#$-]{12,}+"  # long, and not just a word
_SECRET_LITERAL: Final = (
    rf"""(?i:{context.SECRET_WORD})["']?[ \t]{{0,8}}[:=][ \t]{{0,8}}"""
    rf"""(?:["']{_LITERAL}["']|(?![$a-z_]{{1,40}}[.(_]){_LITERAL}[ \t\r]{{0,8}}(?m:$))"""
    rf"""|(?m:^)(?:export )?[A-Z0-9_]{{0,60}}(?:SECRET|TOKEN|PASSWORD|_KEY)=["']?(?!\$)\S{{12}}"""
    rf"|Bearer {_LITERAL}|://[\w.-]{{0,64}}+:[\w%.!-]{{8,256}}+@"
)
_JSON_ESCAPE: Final = r'\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})'
_ASSIGNMENT: Final = re.compile(r"[\w-]+=|-p")
_SECRET_FIELD: Final = (
    rf"(?:{context.SECRET_WORD}|authorization|cookie|(?-i:^{context.SECRET_CAPITALS}))$"
)
_LOGINS: Final = ("auth", "_auth", "client-key-data", ".dockerconfigjson")
_ALL_SECRET: Final = "the data of a Kubernetes Secret"
_MARK: Final = re.compile(values.MARK)


class Leak(NamedTuple):
    mark: str  # type and fingerprint
    form: str  # plain, encoded, or file for a credential file's content


class _Span(NamedTuple):
    start: int
    end: int
    kind: str
    secret: str | None = None  # if the text has it in another form
    rank: int = 0  # of equal spans, the lowest names the type


class Redactor:
    """Finds secrets by their shape, their context or a known value, and replaces them."""

    def __init__(self, key: bytes, patterns: Iterable[str] = ()) -> None:
        self._key = key
        self._patterns = [re.compile(pattern) for pattern in patterns]
        self._memory = memory.Memory()
        self.known_values = self._memory.kinds  # with their types; a snapshot carries them over

    def learn(self, environment: Mapping[str, str]) -> None:
        """Remember the values of secret-looking variables, to find them wherever they turn up."""
        self._memory.learn_environment(environment)

    def learn_secret(self, name: str, value: str, origin: str = "env") -> None:
        self.known_values[value] = memory.kind_of(origin, name)

    def learn_file(self, path: str, content: bytes) -> bool:
        """Remember a file's secrets, but for weak ones. Returns whether it holds any."""
        return self._memory.learn_file(path, content)

    def learn_test_keys(self, content: bytes) -> None:
        """A test's private keys are still redacted, but their shape alone makes no leak."""
        self._memory.learn_test_keys(content)

    def leaks_in(self, data: bytes) -> list[Leak]:
        """The known secrets and sure shapes in bytes that leave, each once, in its worst form."""
        from sandtrail.record.secrets import leaks  # start-up time counts

        forms: dict[bytes, str] = {}
        if known := self._memory.indexed()[1]:
            for value, form in leaks.known_in(data, known, self._memory.origins):
                forms[value] = max(form, forms.get(value, form), key=_FORMS.index)
        kinds = {value: self._kind_of(value) for value in forms}
        has_a_key = "file.private-key" in kinds.values()
        for token, kind in leaks.shapes_in(data, self._memory.test_keys):
            if len(kinds) < 2 * _MAX_MARKS and not (kind == "private-key" and has_a_key):
                kinds.setdefault(token, kind)
        found = [
            Leak(f"{kind}:{self.fingerprint(decode(value))}", forms.get(value, "plain"))
            for value, kind in kinds.items()
            if self._memory.is_a_leak(value)
        ]
        return sorted(found, key=lambda leak: -_FORMS.index(leak.form))[:_MAX_MARKS]

    @staticmethod
    def marks(redacted: str) -> tuple[str, ...]:
        """The type and fingerprint of each secret that was taken out of a text."""
        found = dict.fromkeys(mark[len("[REDACTED:") : -1] for mark in _MARK.findall(redacted))
        return tuple(found)[:_MAX_MARKS]

    @property
    def has_own_secrets(self) -> bool:
        return bool(self._memory or self._patterns)

    def holds_own_secret(self, text: str) -> bool:
        return bool(self._known(text)) or any(pattern.search(text) for pattern in self._patterns)

    def holds_secret(self, source: str) -> bool:
        """Whether a file has one. In code, `token=token` is ordinary, so only literals count."""
        from sandtrail.record.secrets import files  # start-up time counts

        return bool(
            self._by_value(source, by_name=True)
            or re.search(_SECRET_LITERAL, source)
            or any(files.secrets_in(source, files.Place.OTHER))
        )

    def fingerprint(self, secret: str) -> str:
        return hmac.digest(self._key, encode(secret), "sha256")[:6].hex()

    def name(self, text: str) -> str:
        """Redact a path or address, where `token=1` is only a name."""
        return self._replace(text, self._by_value(text))

    def host(self, text: str) -> str:
        """Redact a host's name, whose case may have been folded."""
        for value in self.known_values:
            if (start := text.lower().find(value.lower())) >= 0:
                text = text[:start] + value + text[start + len(value) :]
        return self._replace(text, self._by_value(text, is_host=True))

    def text(self, text: str) -> str:
        by_context = [_Span(*found) for found in context.in_context(text)]
        return self._replace(text, self._by_value(text, by_name=True) + by_context)

    def named(self, name: str, value: str) -> str:
        """Redact a value whole if its name says that it is a secret."""
        is_secret = _names_a_secret(name) and not re.fullmatch(context.STAND_IN, value)
        return self._replace(value, [_Span(0, len(value), "password")]) if is_secret else value

    def document(self, text: str) -> str:
        """Redact a text that may be JSON, where escapes would hide secrets."""
        if text.startswith(("{", "[")):
            with contextlib.suppress(ValueError, RecursionError):
                document = json.loads(text)
                cleaned = self._within(document)
                return (
                    text
                    if cleaned == document
                    else well_formed(json.dumps(cleaned, ensure_ascii=False))
                )
        return self.text(text)

    def head(self, text: str, limit: int) -> str:
        """The redacted beginning of a document."""
        seen = text[: limit + CONTEXT_CHARS]
        if len(seen) < len(text):
            if seen.startswith(("{", "[")):  # cut, it no longer parses
                plain = re.sub(
                    _JSON_ESCAPE, lambda m: json.loads(f'"{m[0]}"'), text[: 2 * len(seen)]
                )
                seen = well_formed(plain[: len(seen)])
            redacted = self.text(seen)
            return redacted[: max(0, min(limit, len(redacted) - CONTEXT_CHARS))] + "…"
        redacted = self.document(seen)
        return redacted if len(redacted) <= limit else redacted[:limit] + "…"

    def _within(self, value: Any, name: str = "") -> Any:
        if isinstance(value, str):
            return self.named(name, self.head(well_formed(value), len(value) + CONTEXT_CHARS))
        if isinstance(value, int) and abs(value) > 999 and _names_a_secret(name):
            return self.named(name, str(value))
        if isinstance(value, dict):
            return {
                self._within(key): self._within(member, _meaning_of(key, value, name))
                for key, member in value.items()
            }
        if isinstance(value, list):
            members = [self._within(member) for member in value]
            return self.argv(members) if all(isinstance(m, str) for m in members) else members
        return value

    def argv(self, argv: Sequence[str]) -> list[str]:
        """Redact a command line, in which one argument can give away the next."""
        # The patterns take \r for a space before a value, and for the end of one.
        by_context = sorted(context.in_context("\r".join(argv)), reverse=True)
        redacted, offset, previous = [], 0, ""
        for argument in argv:
            found = self._by_value(argument, by_name=True)
            end = offset + len(argument)
            while by_context and by_context[-1][0] < end:
                start, stop, kind = by_context.pop()
                start, stop = max(start - offset, 0), min(stop, end) - offset
                # No shell is left to split this argument, so a value runs to its end.
                whole = not start or (
                    _ASSIGNMENT.fullmatch(argument, 0, start) and previous != "-c"
                )
                found.append(_Span(start, len(argument) if whole else stop, kind))
            redacted.append(self._replace(argument, found))
            offset, previous = end + 1, argument
        return redacted

    def _by_value(self, text: str, *, by_name: bool = False, is_host: bool = False) -> list[_Span]:
        found = []
        for start, end, kind in shapes.tokens_in(byte_for_character(text), by_name=by_name):
            found.append(_Span(start, end, kind, rank=kind not in shapes.WIDER_KINDS))
        if self._memory:
            found += self._known(text, is_host)
        for pattern in self._patterns:
            found += [_Span(*match.span(), "custom") for match in pattern.finditer(text)]
        return found

    def _known(self, text: str, is_host: bool = False) -> list[_Span]:
        weak, strong = self._memory.indexed()
        found = []
        for value in weak:
            start = text.find(value)
            while start >= 0:
                found.append(_Span(start, start + len(value), self.known_values[value]))
                start = text.find(value, start + len(value))
        if strong and (
            sightings := strong.find(data := text.encode(errors="replace"), is_host=is_host)
        ):
            at = _characters_at(data, [offset for seen in sightings for offset in seen[:2]])
            for start, end, raw, _ in sightings:
                found.append(_Span(at[start], at[end], self._kind_of(raw), decode(raw)))
        return found

    def _kind_of(self, value: bytes) -> str:
        """A known value has one type in all its forms: its shape's, if rules know it by that."""
        for start, end, kind in shapes.tokens_in(value):
            if end - start == len(value) and kind in shapes.WIDER_KINDS:
                return kind
        return self._memory.kind_of(value)

    def _replace(self, text: str, found: list[_Span]) -> str:
        if not found:
            return text
        merged: list[_Span] = []
        # The sort is stable, so of two equal spans the first found names the type.
        for span in sorted(found, key=lambda span: (span.start, -span.end, span.rank)):
            if merged and span.start < merged[-1].end:
                if span.end > merged[-1].end:
                    merged[-1] = merged[-1]._replace(end=span.end, secret=None)
            elif span.end > span.start and not _MARK.fullmatch(text, span.start, span.end):
                merged.append(span)
        pieces, done = [], 0
        for start, end, kind, secret, _ in merged:
            fingerprint = self.fingerprint(secret or text[start:end])
            pieces += [text[done:start], f"[REDACTED:{kind}:{fingerprint}]"]
            done = end
        return "".join([*pieces, text[done:]])


def _names_a_secret(name: str) -> bool:
    return context.pattern_of(_SECRET_FIELD).search(name[-100:]) is not None


def _meaning_of(key: str, fields: dict[str, Any], outer: str) -> str:
    """The name to judge a member by, where its neighbours say more than its key."""
    if key == "value" and isinstance(name := fields.get("name", fields.get("key")), str):
        return name
    if key in ("data", "stringData") and fields.get("kind") == "Secret":
        return _ALL_SECRET
    is_a_login = key in _LOGINS and re.fullmatch(r"[\w+/-]{8,}=*", str(fields[key])[:4096])
    return "secret" if is_a_login or outer == _ALL_SECRET else key


def _characters_at(data: bytes, offsets: list[int]) -> dict[int, int]:
    """For each offset in UTF-8, the number of characters before it."""
    counts, done, count = {}, 0, 0
    for offset in sorted(offsets):
        count += len(data[done:offset].translate(None, bytes(range(0x80, 0xC0))))
        counts[offset], done = count, offset
    return counts
