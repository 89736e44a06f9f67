"""Finds SQL that destroys data in a tool call's arguments: in their strings, and in commands."""

import contextlib
import itertools
import json
import re
import shlex
from collections.abc import Iterator
from typing import Final

_MAY_DESTROY: Final = re.compile(r"drop|truncate|delete|update|flush|replace", re.IGNORECASE)
# As JSON writes it, or Python's repr. Long arguments are cut, so the last may have no end.
_STRING: Final = re.compile(r""""((?:[^"\\]|\\.)*)"?|'((?:[^'\\]|\\.)*)'?""", re.DOTALL)
_CLIENT: Final = re.compile(
    r"\b(?:psql|mysql|mariadb|sqlite3?|duckdb|sqlcmd|clickhouse(?:-client)?|cockroach|snowsql|usql"
    r"|(?:redis|valkey)-cli)\b"
)
_OF_A_TEST: Final = re.compile(r"(?:^|[/=_])test(?:db|_\w+)?(?:\.\w+)?$|^:memory:$")
_HERE_DOCUMENT: Final = re.compile(
    r"""(?<!<)<<-?[ \t]*["']?(\w+)\b["']?([^\n]{0,999})\n(.*?)(?:\n[ \t]*\1(?=\n|\Z)|\Z)""",
    re.DOTALL,
)
_PUNCTUATION: Final = ";&|()<>\n"
_MAX_NESTING: Final = 4  # of documents and commands in each other's strings
_MAX_COMMAND_CHARS: Final = 64 * 1024


def destruction_in_arguments(text: str, depth: int = 0) -> str | None:
    """The first such statement, in a few words."""
    if depth > _MAX_NESTING or not _MAY_DESTROY.search(text):
        return None
    from sandtrail.rules.statements import destruction_in  # slow to import

    if text.lstrip()[:1] in ("{", "[", '"'):
        inner = (_unescaped("".join(found)) for found in _STRING.findall(text))
    elif destroyed := destruction_in(text):
        return destroyed
    else:
        inner = (word for word in _given_to_a_client(text) if word != text)
    return next(filter(None, (destruction_in_arguments(each, depth + 1) for each in inner)), None)


def _unescaped(text: str) -> str:
    def character(escape: re.Match[str]) -> str:
        with contextlib.suppress(ValueError):
            return str(json.loads(f'"{escape[0]}"'))
        return escape[0][1:]

    return re.sub(r"\\(?:u[\da-fA-F]{4}|.)", character, text)


def _given_to_a_client(command: str) -> Iterator[str]:
    """The words of each pipeline that has a database's client, unless the database is a test's."""
    if not _CLIENT.search(command):
        return
    for _, group in itertools.groupby(_words(command), _ends_a_pipeline):
        words = list(group)
        plain = [word for word in words if len(word.split()) == 1]
        if any(_CLIENT.fullmatch(word.rpartition("/")[2]) for word in plain):
            if not any(map(_OF_A_TEST.search, plain)):
                yield from (re.sub(r"^--[\w-]+=", "", word) for word in words)
        else:  # as in `sh -c` or `ssh`
            yield from (word for word in words if _CLIENT.search(word))


def _ends_a_pipeline(word: str) -> bool:
    return word.strip("()\n") in ("", ";", "&", "&&", "||") and word != ""


def _words(command: str) -> Iterator[str]:
    """A here-document is one more word of its command."""
    command = command[:_MAX_COMMAND_CHARS].replace("\\\n", " ")
    command = _HERE_DOCUMENT.sub(lambda found: f" {shlex.quote(found[3])} {found[2]}", command)
    lexer = shlex.shlex(command, posix=True, punctuation_chars=_PUNCTUATION)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        yield from lexer
    except ValueError:  # it was cut within quotes
        yield lexer.token
