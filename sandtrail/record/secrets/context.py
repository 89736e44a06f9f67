"""Finds secrets by what stands before them, in commands, URLs and output.

The patterns run on text that the sandbox chose, so their repeats are bounded or possessive.
A group is never possessive: Python before 3.11.5 matches those wrongly.
"""

import functools
import re
from collections.abc import Iterator
from typing import Final, NamedTuple

from sandtrail.record.secrets.matching import Found
from sandtrail.record.secrets.values import MARK

SECRET_WORD: Final = (
    r"(?:pass(?:word|wd|phrase)|secret(?:[_-]?(?:access[_-]?)?key(?:_base)?)?|token|credentials?"
    r"|(?:api|access|private|auth|account|master|encryption|subscription)[_-]?key"
    r"|[_-](?:pass|pwd))"
)
SECRET_CAPITALS: Final = (
    r"[A-Z0-9_]{0,60}?(?:SECRET|TOKEN|PASSWORD|PASSWD|_KEY)(?:_[A-Z0-9_]{1,40}+)?"
    r"(?<!_FILE)(?<!_PATH)(?<!_URL)(?<!_ID)"
)
# A shell variable or an earlier mark where the secret would stand.
STAND_IN: Final = rf"\$\{{?[A-Z_][A-Z0-9_]*\}}?|\$\(.*|{MARK}"

_VALUE: Final = r"""(?:"((?:[^"\\\r]|\\.){1,4096})"|'([^'\r]{1,4096}+)'|["']?([^\s"'&;|]++))"""
_QUOTED: Final = r"""(?:"([^"\r\n]{1,4096}+)"|'([^'\r\n]{1,4096}+)')"""
_SAME_COMMAND: Final = r"\b[^\n;|&]{0,400}?\s"
# A line's start, with what diff, grep, `cat -n`, a comment or an agent's file tool puts there.
_LINE: Final = (
    r"(?m:^)(?:[\w./-]{1,200}[:-](?:\d{1,7}[:-])?| {0,8}\d{1,7}[\t→|])??[ \t+<>#-]{0,40}+"
)
_PASSWORD_KEY: Final = r"(?:[\w.-]{0,40}?pass(?:word|wd|phrase)|(?:[\w.-]{0,40}[_.-])?(?:pass|pwd))"
_LINE_END: Final = r"(?=[ \t]{0,40}+(?:#|\r|\n|\Z))"
_IN_QUERY: Final = r"(?:[?&;]|\\u0026)"
_SIGNATURE: Final = r"(?:sig|hmac|(?:x-\w{1,8}-|oauth_)?signature)"
_PASSWORDS: Final = ("pass", "pwd")
_WORDS: Final = (*_PASSWORDS, "secret", "token", "credential", "_key", "-key", "apikey",
                 "accesskey", "privatekey", "authkey", "accountkey", "masterkey", "encryptionkey",
                 "subscriptionkey")  # fmt: skip


class _Rule(NamedTuple):
    kind: str
    clues: tuple[str, ...]  # it cannot match without one of these
    pattern: str  # the last group that matched is the secret


# These say what a secret is wherever they match, so files are searched with them too.
URL_PASSWORD: Final = r"://[^\s/:@]{0,256}+:(?!\d{1,5}/)([^\s/]{1,1024}|[^\s@]{1,256})@"
URL_TOKEN: Final = r"https?://([\w.~-]{16,512}+)@"  # a token where the user's name goes
SIGNED_URL: Final = rf"{_IN_QUERY}{_SIGNATURE}=([\w.~%+/=-]{{4,}}+)"
NETRC: Final = r"\b(?:machine|login) \S{1,256}+\s{1,20}+password[ \t]{1,20}+(\"[^\"\n]++\"|\S++)"
PGPASS: Final = (
    r":(?<=[\w*]:)(?:\d{4,5}|\*):(?:[a-z_][\w.-]{0,62}+|\*):(?:[a-z_][\w.@-]{0,62}+|\*):"
    r"""((?:\\[:\\]|[^\s:"'\\]){1,256})(?![^\s"'\\])"""
)
PASSWORD_HASH: Final = (
    r":(\$(?:apr1|2[abxy]|[156y]|argon2id?)\$[\w./$=,+]{16,256}+|\{S?SHA\}[\w+/=]{20,128}+)"
)
XML_PAIR: Final = (
    rf"""\b(?:key|name)=["'][\w.:-]{{0,60}}?{SECRET_WORD}["']"""
    rf"(?:\s{{1,40}}+value={_QUOTED}|\s{{0,8}}>(?:\s{{0,80}}+<value>)?([^<\s][^<\n]{{0,4096}}+)<)"
)
NAME_AND_VALUE: Final = (  # a container's variables
    rf"""\bname"?: {{0,8}}["']?(?:[\w.-]{{0,60}}?{SECRET_WORD}|(?-i:{SECRET_CAPITALS}))["']?,?"""
    rf"""[\s+-]{{1,80}}+"?value"?: {{0,8}}{_VALUE}"""
)
BLOCK_SCALAR: Final = (
    rf"{SECRET_WORD}: {{1,8}}[|>][+-]?\r?\n( {{1,80}}+)(?!-----)"
    r"([^\r\n]{1,4096}+(?:\r?\n\1[^\r\n]{1,4096}+){0,100})"
)

_RULES: Final = [
    _Rule("url-password", ("://",), URL_PASSWORD),
    _Rule("url-password", ("://",), URL_TOKEN),
    _Rule("url-secret", ("key=", "auth=", "code="), r"[?&](?:key|auth|code)=([\w.~%+/=-]{16,}+)"),
    _Rule("url-secret", ("sig=", "signature=", "hmac="), SIGNED_URL),
    _Rule(  # in a URL that is itself a parameter
        "url-secret",
        ("sig%3d", "signature%3d", "hmac%3d"),
        rf"%(?:26|3F){_SIGNATURE}%3D((?:[\w.~-]|%(?!26)){{4,2048}})",
    ),
    _Rule("url-secret", ("cloudfront-",), r"CloudFront-Signature=([\w~-]{16,}+)"),
    _Rule("authorization", ("bearer ",), r"\b(?-i:Bearer) ([\w.~+/=-]{8,}+)"),
    _Rule(
        "password",
        _WORDS,
        rf"""(?<![\w$])(?-i:{SECRET_CAPITALS})=(?!/\S*\.\w+\b)(?!["'])([^\s;]++)""",
    ),
    _Rule(
        "password",
        _WORDS,
        rf"""(?<![\w$])(?-i:{SECRET_CAPITALS})(?:=|\\?"? ?: )(?!/\S*\.\w+\b){_VALUE}""",
    ),
    _Rule("password", ("password",), NETRC),
    _Rule(
        "authorization",
        ("authorization", "api-key", "-token"),
        r"""(?:authorization|x-api-key|api-key|x-auth-token|private-token)\\?["']?:"""
        r"""[ \t]{0,8}+\\?["']?(?:(?:bearer|basic|token|digest|negotiate) ++)?"""
        r"""([^\r\n"'\\]++)""",
    ),
    _Rule("cookie", ("cookie:",), r"""\bcookie:[ \t]{0,8}+([^\r\n"']++)"""),
    _Rule("password", _WORDS, rf"(?<![\w-])--?[\w-]{{0,40}}?{SECRET_WORD}[ \t\r]++(?!-){_VALUE}"),
    _Rule("password", ("--pass",), rf"(?<![\w-])--pass[ \t\r]++(?!-){_VALUE}"),
    _Rule("password", _WORDS, rf"{SECRET_WORD}(?:=(?!=|/\S*\.\w+\b)| = (?=[\"'])){_VALUE}"),
    _Rule("password", _WORDS, rf"""{SECRET_WORD}\\?["'] ?: {{0,8}}\\?["']([^"'\\]{{1,4096}}+)"""),
    _Rule(
        "password",
        _WORDS,
        rf"{_LINE}[\w.-]{{0,80}}?{SECRET_WORD}"
        rf"(?::[ \t]|[ \t]{{1,40}}+=(?!=)|=[ \t])[ \t]{{0,40}}+{_VALUE}{_LINE_END}",
    ),
    _Rule(  # YAML needs no quotes around spaces and signs. Code and prose go on differently.
        "password",
        _PASSWORDS,
        rf"{_LINE}(?-i:(?!pass: ++\d{{1,4}}\b){_PASSWORD_KEY})(?::| {{1,40}}+=) {{1,40}}+"
        rf"""(?![|>"'{{\[#]|\$\{{|await |None|self\.)"""
        rf"""([^\s(\[]{{1,256}}+(?: [^\s#=|(\[]{{1,64}}+){{0,7}})"""
        rf"(?<![,.;:{{]){_LINE_END}",
    ),
    _Rule(
        "password", _WORDS, rf"""{SECRET_WORD}["']?[ \t]{{0,40}}+(?:=>|:=|=|:) {{0,8}}{_QUOTED}"""
    ),
    _Rule(
        "password",
        _PASSWORDS,
        rf"\{{(?:[^{{}}\n]{{0,400}}?,)? ?{_PASSWORD_KEY}: ([^\s,\"'{{}}()]{{1,256}}+)(?=,| ?\}})",
    ),
    _Rule("password", _WORDS, BLOCK_SCALAR),
    _Rule("password", _WORDS, NAME_AND_VALUE),
    _Rule("password", _WORDS, XML_PAIR),
    _Rule(
        "password",
        _WORDS,
        rf"<[\w:.-]{{0,40}}?{SECRET_WORD}(?: [^<>]{{0,200}}+)?>\s{{0,80}}+"
        r"(?:<!\[CDATA\[(.{1,4096}?)\]\]>|([^<\s][^<\n]{0,4096}+))\s{0,80}+</",
    ),
    _Rule("password", ("define",), rf"""define\( ?["']\w{{0,60}}?{SECRET_WORD}["'], ?{_QUOTED}"""),
    _Rule("password", (";pwd=",), r""";pwd=(\{[^}]{1,256}+\}|[^;\s"']++)"""),
    _Rule(
        "password", ("password",), rf"{_LINE}(?-i:password)[ \t]{{1,8}}+([^\s=:]\S*+){_LINE_END}"
    ),
    _Rule("password", ("requirepass", "masterauth"), rf"\b(?:requirepass|masterauth)\s{_VALUE}"),
    _Rule(
        "password",
        ("identified ", "password '"),
        r"\b(?:identified (?:with \w{1,40} )?by|(?:with|encrypted|login) password)"
        r" '([^']{1,256}+)'",
    ),
    _Rule(  # Docker, npm and Kubernetes
        "authorization",
        ('auth"', 'auth\\"', "_auth", "key-data", ".dockerc"),
        r"""(?:"auth\\?"|\b_auth|client-key-data"?|\.dockerconfigjson"?|\.dockercfg"?)"""
        r""" ?[:=] {0,8}\\?["']?([\w+/-]{8,}+={0,2})""",
    ),
    _Rule(
        "password", ("aws_se",), rf"(?:aws_secret_access_key|aws_session_token)(?: = |\s){_VALUE}"
    ),
    _Rule(
        "password",
        ("mysql", "mariadb"),
        rf"\b(?:mysql|mariadb)\w{{0,8}}{_SAME_COMMAND}(?-i:-p){_VALUE}",
    ),
    _Rule(
        "password", ("sshpass", "login"), rf"\b(?:sshpass|login){_SAME_COMMAND}(?-i:-p)\s?{_VALUE}"
    ),
    _Rule("password", ("redis-cli",), rf"\bredis-cli{_SAME_COMMAND}(?-i:-a)\s{_VALUE}"),
    _Rule(
        "password",
        ("curl",),
        rf"""\bcurl{_SAME_COMMAND}(?:-[a-z]{{0,8}}u\s?|--(?:proxy-)?user[\s=])["']?"""
        r"""[^\s:]{0,256}+:([^\s"']++)""",
    ),
    _Rule("password-hash", (":$", "sha}"), PASSWORD_HASH),
]
_ALL_CLUES: Final = {clue for rule in _RULES for clue in rule.clues}
_CLUES: Final = [c for c in _ALL_CLUES if not any(o != c and o in c for o in _ALL_CLUES)]
_FOLDED: Final = str.maketrans("\u0130\u0131\u017f\u212a", "iisk")  # `re` ignores their case too
_LONG_CHARS: Final = 16 * 1024
_LINES_AROUND: Final = 2
_MAX_QUOTED_CHARS: Final = 4096


@functools.cache
def pattern_of(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE)


def in_context(text: str) -> list[Found]:
    folded = text.translate(_FOLDED) if not text.isascii() else text
    folded = folded.encode("ascii", "replace").lower().decode()  # keeps each character's place
    is_long = len(text) > _LONG_CHARS
    found = []
    for start, end in _stretches_with_a_clue(folded) if is_long else [(0, len(text))]:
        stretch = folded[start:end]
        if any(map(stretch.__contains__, _CLUES)):
            clues = {clue for clue in _ALL_CLUES if clue in stretch}
            for rule in _RULES:
                if not clues.isdisjoint(rule.clues):
                    found += matches(rule.kind, rule.pattern, text, start, end)
    if text.count(":") >= 4:  # no word gives these lines away
        found += matches("password", PGPASS, text, 0, len(text))
    return found + in_kubernetes_secrets(text)


def matches(kind: str, pattern: str, text: str, start: int, end: int) -> list[Found]:
    return [
        (*match.span(group), kind)
        for match in pattern_of(pattern).finditer(text, start, end)
        if (group := match.lastindex) and not re.fullmatch(STAND_IN, match[group])
    ]


def in_kubernetes_secrets(text: str) -> list[Found]:
    """All of a Secret's data is secret, whatever its keys are."""
    if "kind: Secret" not in text and '"kind": "Secret"' not in text:
        return []
    found: list[Found] = []
    start = 0
    for document in text.split("\n---"):
        end = start + len(document)
        if re.search(r'kind"?: "?Secret\b', document):
            blocks = (
                r'(?m)^( {0,40}+)"?(?:stringData|data)"?:(?: \{)?\r?\n((?:\1 [^\n]*+\n?){1,1000})'
            )
            for block in pattern_of(blocks).finditer(text, start, end):
                entry = r"""(?m)^ ++"?[\w.-]++"?: ++["']?([^\s"'|>{][^\r\n"']*+)"""
                found += matches("password", entry, text, *block.span(2))
        start = end + len("\n---")
    return found


def _stretches_with_a_clue(text: str) -> list[tuple[int, int]]:
    """The patterns are slow, so in a long text they see only the lines around their words."""
    stretches: list[tuple[int, int]] = []
    for at in sorted({at for clue in _CLUES for at in _lines_with(clue, text)}):
        start, end = at, _end_of_line(text, at)
        line = text[start:end]
        for _ in range(_LINES_AROUND):
            start = text.rfind("\n", 0, max(start - 1, 0)) + 1
            end = _end_of_line(text, end)
        if line.count('"') % 2 or line.count("'") % 2 or ": |" in line or ": >" in line:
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
