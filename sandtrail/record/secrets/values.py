"""Tells from a value's looks whether it is a secret, a placeholder or an ordinary word."""

import re
from typing import Final

MIN_SECRET_LENGTH: Final = 4  # shorter values would blot out ordinary text
MIN_STRONG_LENGTH: Final = 8
MAX_SECRET_LENGTH: Final = 16 * 1024
MARK: Final = r"\[REDACTED:[\w.-]{1,80}:[0-9a-f]{12}\]"

# Patterns are kept as text, so that `re` compiles only those that a run needs.
_PLACEHOLDER: Final = (
    r"^\$(?:[A-Z_][A-Z0-9_]*|[a-z_]+|\d)$|\$[{(]|\{\{|<%|#\{|^%\(|^%\w+%?$|^\{[\w.]*\}$|^<.*>$"
    r"|<[\w -]{3,40}>|^\[.*\]$|^@[\w.]+@$|^__\w+__$|^(?:ENC[\[(]|!\w+ |op://|vault:|env[:(]|arn:)"
    r"|xxxx|XXXX|\*\*\*|\.\.\.|…|0{12}|^(.)\1*$|(?i:example|placeholder|redacted|django-insecure"
    r"|change[_ -]?(?:me|it|this)|replace[_ -]?(?:me|this|with)|^your[a-z]+$|[_ -]here$"
    r"|(?:^|[_ -])(?:your|todo|tbd|dummy|fake|sample|insert|xxx)(?:$|[_ -])"
    r"|not[_ -]?(?:a[_ -])?(?:real|secret|set))"
)
# Values that stand in so many files and commands that nobody keeps them secret.
_ORDINARY: Final = (
    "true false none null nil yes no on off enabled disabled required optional default basic "
    "bearer postgres postgresql mysql mariadb redis mongo mongodb rabbitmq minio minioadmin "
    "elastic guest admin root user password localhost development production undefined string"
)
ORDINARY: Final = frozenset(_ORDINARY.split())
_FILLER: Final = (
    f"{_ORDINARY} a my the some very super top long random new old dev test testing local ci demo "
    "app db api jwt auth access client session secret token key pass passwd pwd value only for foo "
    "bar baz abc qwerty insecure unsafe mock empty unused str text write read include omit inherit "
    "files compat path latest next"
)
_ONLY_FILLER: Final = rf"(?:{_FILLER.replace(' ', '|')}|[_ .!-]|\d{{1,6}}+(?!\d)){{1,12}}"
_LOCATION: Final = (
    r"(?:~|\.{1,2})/\S*|/(?:[a-z0-9_.-]+/)+[\w.-]*|[a-z+]{2,20}://[^\s@?]*|[A-Z]:\\.*"
    r"|(?:npm|github|file|link|workspace|catalog):\S*|[~^<>=v]{0,2}\d{1,4}\.\d{1,4}\.[\dx].*"
    r"|[\w./-]+\.(?:pem|key|crt|json|txt|ya?ml|p12|jks|env|js|ts|py|html|md)"
)
_WORD: Final = r"[A-Z]?[a-z]{2,16}+(?![a-z])|[A-Z]{2,16}(?![a-z])"


def is_placeholder(value: str) -> bool:
    return re.search(_PLACEHOLDER, value[:512]) is not None


def is_no_secret(value: str) -> bool:
    """Whether it is too short, a placeholder, a stock value (`dev-secret`), a path or version."""
    if len(value) < MIN_SECRET_LENGTH or is_placeholder(value):
        return True
    if len(value) > 256:
        return False
    is_stock = not value.isdigit() and re.fullmatch(_ONLY_FILLER, value.lower())
    return bool(is_stock or re.fullmatch(_LOCATION, value))


def reads_as_words(value: str) -> bool:
    """Whether it is like a name or a phrase (`db-main-2`, `userToken`), and not like chance."""
    value = value[:256]
    words = re.findall(_WORD, value)
    rest = re.findall(r"[A-Za-z]|[0-9]+", re.sub(_WORD, " ", value))
    if re.search(r"[0-9]{9}|[A-Za-z][0-9]+[A-Za-z]+[0-9]+[A-Za-z]|[a-z]{17}|[A-Z]{17}", value):
        return False
    letters = sum(map(len, words))
    has_breaks = re.search(r"[_ .-]", value) is not None
    return len(rest) <= 1 + len(words) // 2 + has_breaks and letters >= (
        3 if has_breaks else 3.5
    ) * len(words)


def is_strong(value: str) -> bool:
    """Whether it can be taken for the secret wherever it turns up."""
    if not MIN_STRONG_LENGTH <= len(value) <= MAX_SECRET_LENGTH or is_no_secret(value):
        return False
    is_one_word = re.fullmatch(r"[A-Z]?[a-z]{1,15}|[A-Z]{1,15}|[\d.:-]{1,15}[a-z]{0,2}", value)
    return not is_one_word and len(set(value)) >= 4
