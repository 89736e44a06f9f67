"""Finds what a statement destroys, wherever in it that is said."""

import itertools
import re
from collections.abc import Iterator
from typing import Final, NamedTuple

from sandtrail.rules.sql.conditions import takes_all
from sandtrail.rules.sql.names import UNKNOWN, Name, name_at, names_at, shown
from sandtrail.rules.sql.tokens import (
    Syntax,
    Tokens,
    TooComplexError,
    content,
    key_at,
    outermost,
    tokens_of,
)

MAX_NESTING: Final = 8  # of SQL in strings that are run
_MAX_VERBS: Final = 1000  # in one statement, since each is read to its end
_VERBS: Final = frozenset(
    ("DROP", "TRUNCATE", "DELETE", "UPDATE", "ALTER", "CREATE", "EXECUTE", "DO")
)
_BEFORE_A_STATEMENT: Final = frozenset((
    ";", "(", ")", "BEGIN", "ATOMIC", "THEN", "ELSE", "LOOP", "DO", "REPEAT", "ANALYZE", "ANALYSE",
    "VERBOSE", "FOR", "JSON", "IN", "QUERY",
))  # fmt: skip
_AFTER_NAMES: Final = frozenset(
    (";", "CASCADE", "RESTRICT", "RESTART", "CONTINUE", "WITH", "(", "WAIT", "NOWAIT", "PURGE")
)
_AFTER_A_CONDITION: Final = frozenset(("RETURNING", "ORDER", "LIMIT"))
_NO_COLUMNS: Final = frozenset((
    "CONSTRAINT", "DEFAULT", "NOT", "IDENTITY", "EXPRESSION", "INDEX", "KEY", "PRIMARY", "FOREIGN",
    "CHECK", "SYSTEM", "PERIOD",
))  # fmt: skip
_FORMAT_FIELD: Final = re.compile(r"%(?:\d+\$)?[IsL]")


class Loss(NamedTuple):
    operation: str
    name: Name
    is_sound: bool = True  # false if words follow that are no SQL, as in a sentence

    def __str__(self) -> str:
        if self.operation in ("DELETE", "UPDATE"):
            return f"{self.operation} of every row in {shown(self.name)}"
        if self.operation == "DROP COLUMN":
            return f"DROP COLUMN in {shown(self.name)}"
        return f"{self.operation} {shown(self.name)}"


def losses_in(tokens: Tokens, syntax: Syntax, nesting: int = 0) -> Iterator[Loss]:
    """The tokens may be those of a block, with many statements."""
    verbs, runs_a_variable = 0, False
    for n, token in enumerate(tokens):
        if token.key not in _VERBS or key_at(tokens, n - 1) not in _BEFORE_A_STATEMENT:
            continue
        if (verbs := verbs + 1) > _MAX_VERBS:
            raise TooComplexError(f"one statement holds more than {_MAX_VERBS:,} others")
        if token.key == "DO":
            for body in tokens[n + 1 : n + 4] if syntax.dialect != "mysql" else ():
                if body.kind == "string":
                    yield from losses_in_text(content(body, syntax), syntax, nesting + 1)
        elif token.key == "EXECUTE":
            if nesting or key_at(tokens, n + 1) == "IMMEDIATE":
                text = assembled(tokens[n : _end(tokens, n)], syntax)
                runs_a_variable |= not text
                yield from losses_in_text(text, syntax, nesting + 1)
        elif token.key in ("DELETE", "UPDATE"):
            yield from _rows(tokens, n, syntax.dialect)
        elif token.key == "ALTER":
            yield from _columns(tokens, n, syntax.dialect)
        else:
            yield from _wholes(tokens, n, syntax.dialect)
    if runs_a_variable:  # any of the block's strings may have become its text
        for is_end, part in itertools.groupby(tokens, lambda token: token.key in (";", "FROM")):
            piece = [*part]
            if not is_end and all(token.key != "RAISE" for token in piece):
                yield from losses_in_text(assembled(piece, syntax), syntax, nesting + 1)


def losses_in_text(text: str, syntax: Syntax, nesting: int) -> Iterator[Loss]:
    if nesting > MAX_NESTING:
        raise TooComplexError(f"its SQL is nested in strings more than {MAX_NESTING} deep")
    return losses_in(tokens_of(text, syntax), syntax, nesting)


def assembled(tokens: Tokens, syntax: Syntax) -> str:
    """What an expression's strings add up to, with a mark for each part that is computed."""
    text, is_computed, is_format = "", False, any(token.key == "FORMAT" for token in tokens)
    for token in tokens:
        if token.key in (";", "USING"):
            break
        if token.kind == "string":
            text += UNKNOWN * is_computed + _FORMAT_FIELD.sub(UNKNOWN, content(token, syntax))
            is_computed = False
            if is_format and UNKNOWN in text:
                return text  # the other strings fill its fields
        elif text and token.kind != "sign":
            is_computed = True
    return text + UNKNOWN * is_computed


def _wholes(tokens: Tokens, n: int, dialect: str) -> Iterator[Loss]:
    keys = [key_at(tokens, n + step) for step in range(4)]
    if keys[0] == "TRUNCATE":
        operation, start = "TRUNCATE", n + 1
    elif keys[:3] == ["CREATE", "OR", "REPLACE"]:  # MariaDB drops the old one
        operation, start = f"DROP {keys[3]}", n + 4
    else:
        operation, start = f"{keys[0]} {keys[1].replace('TABLES', 'TABLE')}", n + 2
    if operation == "DROP SCHEMA" and dialect == "mysql":
        operation = "DROP DATABASE"
    if operation in ("TRUNCATE", "DROP TABLE", "DROP DATABASE", "DROP SCHEMA", "DROP OWNED"):
        names, end = names_at(tokens, start + (operation == "DROP OWNED"), dialect)
        is_sound = key_at(tokens, end) in _AFTER_NAMES
        if operation != "TRUNCATE" or is_sound or key_at(tokens, n - 1) == ";":  # or it is a column
            yield from (Loss(operation, name, is_sound) for name in names)


def _columns(tokens: Tokens, n: int, dialect: str) -> Iterator[Loss]:
    while key_at(tokens, n + 1) in ("ONLINE", "IGNORE"):
        n += 1
    if key_at(tokens, n + 1) == "TABLE":
        name, start = name_at(tokens, n + 2, dialect)
        for at in outermost(tokens, start):
            key, following = tokens[at].key, key_at(tokens, at + 1)
            if key in ("DROP", "TRUNCATE") and following == "PARTITION":
                yield Loss(f"{key} PARTITION", name)
            elif key == "DROP" and following not in _NO_COLUMNS:
                yield Loss("DROP COLUMN", name)


def _rows(tokens: Tokens, n: int, dialect: str) -> Iterator[Loss]:
    verb, outer = tokens[n].key, list(outermost(tokens, n))
    places = {tokens[at].key: at for at in reversed(outer)}
    lead = places.get("FROM" if verb == "DELETE" else "SET")
    if lead is None or (verb == "UPDATE" and lead == n + 1):  # as in ON CONFLICT DO UPDATE SET
        return
    name, after = name_at(tokens, lead + 1 if verb == "DELETE" else n + 1, dialect)
    starts = [places["WHERE"]] if "WHERE" in places else []
    if "JOIN" in places and "LEFT" not in places and dialect != "postgresql":
        starts += [at for at in outer if tokens[at].key == "ON"]  # an inner join selects too
    for start in starts if name else ():
        stops = (*_AFTER_A_CONDITION, "WHERE", "SET", "JOIN", "INNER")
        end = next((at for at in outer if at > start and tokens[at].key in stops), _end(tokens, n))
        if not takes_all(tokens[start + 1 : end], name[-1], dialect):
            return
    if verb == "DELETE":
        is_sound = lead == n + 1 and key_at(tokens, after) in (";", ")", *_AFTER_A_CONDITION)
    else:
        is_sound = "=" in places
    if name:
        yield Loss(verb, name, is_sound or bool(starts))


def _end(tokens: Tokens, start: int) -> int:
    depth = 0
    for n in range(start, len(tokens)):
        depth += (tokens[n].key == "(") - (tokens[n].key == ")")
        if depth < 0 or tokens[n].key == ";":
            return n
    return len(tokens)
