"""Replaces secrets by their type and a keyed fingerprint, before anything is written.

The patterns run on text that the sandbox chose, so their repeats are bounded or possessive.
A group is never possessive: Python before 3.11.5 matches those wrongly.
"""

import contextlib
import hmac
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Final, NamedTuple

from sandtrail.model.text import encode, well_formed

CONTEXT_CHARS: Final = 8192  # looked at beyond a cut, so that a secret across it is seen whole
MIN_SECRET_LENGTH: Final = 4  # shorter values would blot out ordinary text
_MAX_MARKS: Final = 64

_TOKEN_SHAPES: Final = {
    "sandtrail-token": r"sandtrail_[0-9a-f]{48}",
    "anthropic-key": r"sk-ant-[\w-]{20,}+",
    "openai-key": r"sk-(?:(?:proj|svcacct|admin|or)-[\w-]{20,}+|[A-Za-z0-9]{20,}+)",
    "aws-key-id": r"A(?:KIA|SIA)[A-Z0-9]{16}",
    "github-token": r"g(?:h[pousr]_[A-Za-z0-9]{30,}+|ithub_pat_\w{30,}+)",
    "gitlab-token": r"glpat-[\w-]{20,}+",
    "slack-token": r"x(?:ox[abeprs]|app)-[A-Za-z0-9-]{10,}+",
    "google-key": r"AIza[\w-]{35}",
    "stripe-key": r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}+",
    "npm-token": r"npm_[A-Za-z0-9]{36}",
    "pypi-token": r"pypi-AgE[\w-]{40,}+",
    "huggingface-token": r"hf_[A-Za-z0-9]{30,}+",
    "jwt": r"eyJ[\w-]{8,4096}+\.eyJ[\w-]{8,}+\.[\w-]*+",
    "private-key": r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----"
    r"[^-]*+(?:-(?!----)[^-]*+)*(?:-----END [A-Z ]{0,40}-----)?",
}
_TOKENS: Final = re.compile("|".join(_TOKEN_SHAPES.values()), re.ASCII)

_SECRET_WORD = (
    r"(?:pass(?:word|wd|phrase)|secret(?:[_-]?(?:access[_-]?)?key)?|token|credentials?"
    r"|(?:api|access|private|auth)[_-]?key|[_-](?:pass|pwd))"
)
_VALUE = r"""(?:"((?:[^"\\\r]|\\.){1,4096})"|'([^'\r]{1,4096}+)'|["']?([^\s"'&;|]++))"""
_SECRET_CAPITALS = (
    r"[A-Z0-9_]{0,60}?(?:SECRET|TOKEN|PASSWORD|PASSWD|_KEY)(?:_[A-Z0-9_]{1,40}+)?"
    r"(?<!_FILE)(?<!_PATH)(?<!_URL)(?<!_ID)"
)
_SAME_COMMAND = r"\b[^\n;|&]{0,400}?\s"
# Secrets known by what stands before them. The last group that matched is the secret.
_IN_CONTEXT: Final = [
    (kind, re.compile(pattern, re.IGNORECASE))
    for kind, pattern in [
        ("url-password", r"://[^\s/:@]{0,256}+:(?!\d{1,5}/)([^\s/]{1,1024}|[^\s@]{1,256})@"),
        ("url-password", r"https?://([\w.~-]{16,512}+)@"),  # a token where the user's name goes
        ("url-secret", r"[?&](?:key|auth|code|sig|(?:x-\w{1,8}-)?signature)=([\w.~%+/=-]{16,}+)"),
        ("authorization", r"\b(?-i:Bearer) ([\w.~+/=-]{8,}+)"),
        ("password", rf"""(?<![\w$])(?-i:{_SECRET_CAPITALS})=(?!/\S*\.\w+\b)(?!["'])([^\s;]++)"""),
        (
            "password",
            rf"""(?<![\w$])(?-i:{_SECRET_CAPITALS})(?:=|\\?"? ?: )(?!/\S*\.\w+\b){_VALUE}""",
        ),
        ("password", r"\b(?:machine|login) \S{1,256}+\s{1,20}+password (\S++)"),
        (
            "authorization",
            r"""(?:authorization|x-api-key|api-key|x-auth-token|private-token)\\?["']?:"""
            r"""[ \t]{0,8}+\\?["']?(?:(?:bearer|basic|token|digest|negotiate) ++)?"""
            r"""([^\r\n"'\\]++)""",
        ),
        ("cookie", r"""\bcookie:[ \t]{0,8}+([^\r\n"']++)"""),
        ("password", rf"(?<![\w-])--?[\w-]{{0,40}}?{_SECRET_WORD}[ \t\r]++(?!-){_VALUE}"),
        ("password", rf"(?<![\w-])--pass[ \t\r]++(?!-){_VALUE}"),
        ("password", rf"{_SECRET_WORD}(?:=(?!=|/\S*\.\w+\b)| = (?=[\"'])){_VALUE}"),
        ("password", rf"""{_SECRET_WORD}\\?["'] ?: {{0,8}}\\?["']([^"'\\]{{1,4096}}+)"""),
        (
            "password",
            rf"(?m:^)[ \t-]{{0,40}}+[\w.-]{{0,40}}?{_SECRET_WORD}(?::| =)[ \t]{{1,40}}+{_VALUE}"
            r"(?=[ \t]{0,40}+(?:#|\r|\n|\Z))",
        ),
        ("password", rf"(?:aws_secret_access_key|aws_session_token)(?: = |\s){_VALUE}"),
        ("password", rf"\b(?:mysql|mariadb)\w{{0,8}}{_SAME_COMMAND}(?-i:-p){_VALUE}"),
        ("password", rf"\b(?:sshpass|login){_SAME_COMMAND}(?-i:-p)\s?{_VALUE}"),
        ("password", rf"\bredis-cli{_SAME_COMMAND}(?-i:-a)\s{_VALUE}"),
        (
            "password",
            rf"""\bcurl{_SAME_COMMAND}(?:-[a-z]{{0,8}}u\s?|--(?:proxy-)?user[\s=])["']?"""
            r"""[^\s:]{0,256}+:([^\s"']++)""",
        ),
    ]
]
# Each of those patterns needs one of these words. Ignoring case, `re` takes four more letters.
_CLUES: Final = (
    "://", "_key", "-key", "apikey", "accesskey", "privatekey", "authkey", "key=",
    "auth=", "authorization", "code=", "sig=", "signature=", "bearer ", "secret", "token", "pass",
    "pwd", "credential", "cookie:", "mysql", "mariadb", "login", "redis-cli", "curl",
)  # fmt: skip
_FOLDED: Final = str.maketrans("\u0130\u0131\u017f\u212a", "iisk")
_LONG_CHARS: Final = 16 * 1024
_LINES_AROUND: Final = 2
_MAX_QUOTED_CHARS: Final = 4096
_LITERAL = r"(?=[^\"'\s]{0,200}[\d-])[\w+/=.!@#$-]{12,}+"  # long, and not just a word
_SECRET_LITERAL: Final = re.compile(
    rf"""(?i:{_SECRET_WORD})["']?[ \t]{{0,8}}[:=][ \t]{{0,8}}"""
    rf"""(?:["']{_LITERAL}["']|(?![$a-z_]{{1,40}}[.(_]){_LITERAL}[ \t\r]{{0,8}}(?m:$))"""
    rf"""|(?m:^)(?:export )?[A-Z0-9_]{{0,60}}(?:SECRET|TOKEN|PASSWORD|_KEY)=["']?(?!\$)\S{{12}}"""
    rf"|Bearer {_LITERAL}|://[\w.-]{{0,64}}+:[\w%.!-]{{8,256}}+@"
)
_JSON_ESCAPE: Final = re.compile(r'\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})')
_ASSIGNMENT: Final = re.compile(r"[\w-]+=|-p")
_SECRET_VARIABLE: Final = re.compile(
    r"PASS(?:WORD|WD|PHRASE)|SECRET|CREDENTIAL|APIKEY|TOKEN(?!S|IZ)"
    r"|(?:^|_)(?:KEY|PASS|AUTH|PAT|DSN|COOKIE)(?:$|_)|_PWD$",
    re.IGNORECASE,
)
_SECRET_FIELD: Final = re.compile(
    rf"(?:{_SECRET_WORD}|authorization|cookie|(?-i:^{_SECRET_CAPITALS}))$", re.IGNORECASE
)
_NAMES_A_FILE: Final = re.compile(r"\w*(?:_FILE|_PATH|_DIR|CREDENTIALS)=[/~.]\S*|\w+=/\S*\.\w+")
_MARK: Final = re.compile(r"\[REDACTED:[\w.-]{1,80}:[0-9a-f]{12}\]")
# A shell variable or an earlier mark where the secret would stand.
_PLACEHOLDER: Final = re.compile(rf"\$\{{?[A-Z_][A-Z0-9_]*\}}?|\$\(.*|{_MARK.pattern}")

_Found = tuple[int, int, str]  # start, end, type


class Leak(NamedTuple):
    mark: str  # type and fingerprint
    form: str  # plain, encoded, or file for a credential file's content


class Redactor:
    """Finds secrets by their shape, their context or a known value, and replaces them."""

    def __init__(self, key: bytes, patterns: Iterable[str] = ()) -> None:
        self._key = key
        self._patterns = [re.compile(pattern) for pattern in patterns]
        self.known_values: dict[str, str] = {}  # with their types; a snapshot carries them over

    def learn(self, environment: Mapping[str, str]) -> None:
        """Remember the values of secret-looking variables, to find them wherever they turn up."""
        for name, value in environment.items():
            is_secret = _SECRET_VARIABLE.search(name) and len(value) >= MIN_SECRET_LENGTH
            if is_secret and not _NAMES_A_FILE.fullmatch(f"{name}={value[:4096]}"):
                self.learn_secret(name, value)
            for start, end, kind in _in_context(value):
                if end - start >= MIN_SECRET_LENGTH:
                    self.known_values[value[start:end]] = kind

    def learn_secret(self, name: str, value: str, origin: str = "env") -> None:
        self.known_values[value] = f"{origin}." + re.sub(r"\W", "_", name, flags=re.ASCII)[:64]

    def learn_file(self, path: str, content: bytes) -> bool:
        """Remember a file's secrets. Returns whether it holds any."""
        return self.holds_secret(content.decode("latin-1"))

    def leaks_in(self, data: bytes) -> list[Leak]:
        """The secrets in bytes that leave the sandbox: known ones, and those of a sure shape."""
        return [Leak(mark, "plain") for mark in self.marks(self.name(data.decode("latin-1")))]

    @staticmethod
    def marks(redacted: str) -> tuple[str, ...]:
        """The type and fingerprint of each secret that was taken out of a text."""
        found = dict.fromkeys(mark[len("[REDACTED:") : -1] for mark in _MARK.findall(redacted))
        return tuple(found)[:_MAX_MARKS]

    @property
    def has_own_secrets(self) -> bool:
        return bool(self.known_values or self._patterns)

    def holds_own_secret(self, text: str) -> bool:
        return any(value in text for value in self.known_values) or any(
            pattern.search(text) for pattern in self._patterns
        )

    def holds_secret(self, source: str) -> bool:
        """Whether a file has one. In code, `token=token` is ordinary, so only literals count."""
        return bool(self._by_value(source) or _SECRET_LITERAL.search(source))

    def fingerprint(self, secret: str) -> str:
        return hmac.digest(self._key, encode(secret), "sha256")[:6].hex()

    def name(self, text: str) -> str:
        """Redact a path or address, where `token=1` is only a name."""
        if not (self.known_values or self._patterns or _TOKENS.search(text)):
            return text
        return self._replace(text, self._by_value(text))

    def host(self, text: str) -> str:
        """Redact a host's name, whose case may have been folded."""
        for value in self.known_values:
            if (start := text.lower().find(value.lower())) >= 0:
                text = text[:start] + value + text[start + len(value) :]
        return self.name(text)

    def text(self, text: str) -> str:
        return self._replace(text, self._by_value(text) + _in_context(text))

    def named(self, name: str, value: str) -> str:
        """Redact a value whole if its name says that it is a secret."""
        is_secret = _SECRET_FIELD.search(name[-100:]) and not _PLACEHOLDER.fullmatch(value)
        return self._replace(value, [(0, len(value), "password")]) if is_secret else value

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
                plain = _JSON_ESCAPE.sub(lambda m: json.loads(f'"{m[0]}"'), text[: 2 * len(seen)])
                seen = well_formed(plain[: len(seen)])
            redacted = self.text(seen)
            return redacted[: max(0, min(limit, len(redacted) - CONTEXT_CHARS))] + "…"
        redacted = self.document(seen)
        return redacted if len(redacted) <= limit else redacted[:limit] + "…"

    def _within(self, value: Any, name: str = "") -> Any:
        if isinstance(value, str):
            return self.named(name, self.head(well_formed(value), len(value) + CONTEXT_CHARS))
        if isinstance(value, int) and abs(value) > 999 and _SECRET_FIELD.search(name[-100:]):
            return self.named(name, str(value))
        if isinstance(value, dict):
            return {self._within(key): self._within(member, key) for key, member in value.items()}
        if isinstance(value, list):
            members = [self._within(member) for member in value]
            return self.argv(members) if all(isinstance(m, str) for m in members) else members
        return value

    def argv(self, argv: Sequence[str]) -> list[str]:
        """Redact a command line, in which one argument can give away the next."""
        # The patterns take \r for a space before a value, and for the end of one.
        by_context = sorted(_in_context("\r".join(argv)), reverse=True)
        redacted, offset, previous = [], 0, ""
        for argument in argv:
            found = self._by_value(argument)
            end = offset + len(argument)
            while by_context and by_context[-1][0] < end:
                start, stop, kind = by_context.pop()
                start, stop = max(start - offset, 0), min(stop, end) - offset
                # No shell is left to split this argument, so a value runs to its end.
                whole = not start or (
                    _ASSIGNMENT.fullmatch(argument, 0, start) and previous != "-c"
                )
                found.append((start, len(argument) if whole else stop, kind))
            redacted.append(self._replace(argument, found))
            offset, previous = end + 1, argument
        return redacted

    def _by_value(self, text: str) -> list[_Found]:
        found = [
            (match.start(), match.end(), _token_type(match[0]))
            for match in _TOKENS.finditer(text)
            if not _continues_a_word(text, match.start())
        ]
        for value, kind in self.known_values.items():
            start = text.find(value)
            while start >= 0:
                found.append((start, start + len(value), kind))
                start = text.find(value, start + len(value))
        for pattern in self._patterns:
            found += [(*match.span(), "custom") for match in pattern.finditer(text)]
        return found

    def _replace(self, text: str, found: list[_Found]) -> str:
        if not found:
            return text
        merged: list[_Found] = []
        # The sort is stable, so of two equal spans the first found names the type.
        for start, end, kind in sorted(found, key=lambda span: (span[0], -span[1])):
            if merged and start < merged[-1][1]:
                merged[-1] = (merged[-1][0], max(end, merged[-1][1]), merged[-1][2])
            elif end > start and not _MARK.fullmatch(text, start, end):
                merged.append((start, end, kind))
        pieces, done = [], 0
        for start, end, kind in merged:
            pieces += [text[done:start], f"[REDACTED:{kind}:{self.fingerprint(text[start:end])}]"]
            done = end
        return "".join([*pieces, text[done:]])


def _in_context(text: str) -> list[_Found]:
    stretches = _stretches_with_a_clue(text) if len(text) > _LONG_CHARS else [(0, len(text))]
    return [
        (*match.span(group), kind)
        for start, end in stretches
        for kind, pattern in _IN_CONTEXT
        for match in pattern.finditer(text, start, end)
        if (group := match.lastindex) and not _PLACEHOLDER.fullmatch(match[group])
    ]


def _stretches_with_a_clue(text: str) -> list[tuple[int, int]]:
    """The patterns are slow, so in a long text they see only the lines around their words."""
    folded = text.translate(_FOLDED) if not text.isascii() else text
    folded = folded.encode("ascii", "replace").lower().decode()  # keeps each character's place
    stretches: list[tuple[int, int]] = []
    for at in sorted(at for clue in _CLUES for at in _lines_with(clue, folded)):
        start, end = at, _end_of_line(text, at)
        for _ in range(_LINES_AROUND):
            start = text.rfind("\n", 0, max(start - 1, 0)) + 1
            end = _end_of_line(text, end)
        if any(text.count(quote, at, _end_of_line(text, at)) % 2 for quote in "\"'"):
            end = _end_of_line(text, end + _MAX_QUOTED_CHARS)  # a value may go on over lines
        if stretches and start <= stretches[-1][1]:
            start, earlier_end = stretches.pop()
            end = max(end, earlier_end)
        stretches.append((start, end))
    return stretches


def _lines_with(clue: str, text: str) -> Iterator[int]:
    end = 0
    while (at := text.find(clue, end)) >= 0:
        yield text.rfind("\n", 0, at) + 1
        end = _end_of_line(text, at)


def _end_of_line(text: str, at: int) -> int:
    return text.find("\n", at) + 1 or len(text)


def _continues_a_word(text: str, start: int) -> bool:
    """Whether it is the end of a word, as `sk-` in `task-0123…`. An escape is no word."""
    before = text[max(0, start - 2) : start]
    return text.startswith("sk-", start) and before[-1:].isalpha() and before[0] != "\\"


def _token_type(token: str) -> str:
    return next(
        kind for kind, shape in _TOKEN_SHAPES.items() if re.fullmatch(shape, token, re.ASCII)
    )
