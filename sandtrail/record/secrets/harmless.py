"""Tells which lines of a file at a credential path are surely no secret. In doubt, none is."""

import re
from collections.abc import Iterator
from typing import Final

from sandtrail.record.secrets import files, values

_PUBLIC_BLOCK: Final = (
    r"-----BEGIN ((?:TRUSTED )?CERTIFICATE(?: REQUEST)?|(?:RSA )?PUBLIC KEY|X509 CRL"
    r"|(?:DH|EC) PARAMETERS)-----[A-Za-z0-9+/=\s]*+-----END \1-----"
)
_PUBLIC_SSH_KEY: Final = r"(?:\S+ ){0,2}(?:ssh|ecdsa|sk)-[\w@.-]+ AAAA[\w+/=]+(?: \S+)?"
_STRUCTURE: Final = r"\[[\w .-]{1,80}\]|[{}\[\],]{1,4}|---"
_ASSIGNMENT: Final = r"""(?:export )?"?([\w@/.:-]{1,200}?)"?[ \t]*(?:=|:(?= |$))[ \t]*(.*?),?"""
_SECRET_KEY: Final = (
    r"(?i)pass|pwd|pw\b|secret|token|key|auth|cred|private|salt|seed|mnemonic|phrase|cookie"
    r"|(?:\b|_)(?:pin|otp|code|pat|dsn)\b"
)
_MAX_WORDS: Final = 4  # more may be a passphrase
_MAX_LINE_CHARS: Final = 1024


def is_harmless(content: bytes) -> bool:
    """Whether it has only settings, placeholders, comments and public keys."""
    text = files.text_of(content)
    return not (any(doubtful_lines(text)) or any(files.secrets_in(text, files.Place.CREDENTIALS)))


def doubtful_lines(text: str) -> Iterator[str]:
    for line in map(str.strip, re.sub(_PUBLIC_BLOCK, "", text).splitlines()):
        if line and not (len(line) <= _MAX_LINE_CHARS and _is_harmless(line)):
            yield line


def _is_harmless(line: str) -> bool:
    if re.fullmatch(f"{_STRUCTURE}|{_PUBLIC_SSH_KEY}", line):
        return True
    is_comment = line.startswith(("#", ";"))
    if not (assignment := re.fullmatch(_ASSIGNMENT, line.lstrip("#; "))):
        return is_comment and _has_only_words(line)
    key, (value, *comment) = assignment[1], re.split(r"\s+#", assignment[2], maxsplit=1)
    value = value.strip("\"'")
    if not _has_only_words(" ".join([key, value, *comment])):
        return False
    if re.search(_SECRET_KEY, key):
        return value in ("", "true", "false", "{") or values.is_placeholder(value)
    return is_comment or len(value.split()) <= _MAX_WORDS


def _has_only_words(text: str) -> bool:
    if re.search(r"://\S*:[^\s$<{]+@|[0-9]{7}|[0-9][!@$%*]|[!@$%*][0-9]|[\0-\x08\ufffd]", text):
        return False
    return all(map(values.reads_as_words, re.findall(r"[\w+=!$%^&*-]{7,}", text)))
