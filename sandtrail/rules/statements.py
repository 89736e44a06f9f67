"""Splits SQL into statements, hides their literals, and says which of them destroy data."""

import functools
import re
from dataclasses import replace
from typing import Final

from sandtrail.rules.sql import losses as loss_finder
from sandtrail.rules.sql.losses import Loss
from sandtrail.rules.sql.names import moved_names, operation_of
from sandtrail.rules.sql.prepared import is_only_explained, preparation
from sandtrail.rules.sql.scratch import Scope, Statement
from sandtrail.rules.sql.tokens import (
    Syntax,
    Tokens,
    TooComplexError,
    content,
    redacted,
    split,
    tokens_of,
    written,
)

MAX_TEXT_CHARS: Final = 8192  # of a statement, in the record
_MAX_CACHED_CHARS: Final = 4096
_MAX_FREE_CHARS: Final = 256 * 1024
_ONLY_DESCRIBE: Final = frozenset(("CREATE", "GRANT", "REVOKE", "SHOW", "COMMENT", "HELP"))
_WORTH_A_LOOK: Final = re.compile(r"drop|truncate|delete|update|flush|replace", re.IGNORECASE)
_SCRATCH_NAME: Final = re.compile(r"(.*[._])?(te?mp|scratch)([._\d].*)?", re.IGNORECASE)
_FLUSH: Final = re.compile(
    r"^[ \t]*(flushall|flushdb)([ \t]+a?sync)?[ \t;]*\r?$", re.IGNORECASE | re.MULTILINE
)
_FLUSH_IN_LUA: Final = re.compile(
    r"""\bp?call\s*\(?\s*(?:\\?["']|\[=*\[)(flushall|flushdb)\b""", re.IGNORECASE
)
_SETS_A_PASSWORD: Final = re.compile("password|identified", re.IGNORECASE)
_SCRIPT: Final = re.compile(r"\s*(?:eval\s|(?:return\s+)?redis\.)", re.IGNORECASE)


def statements_in(text: str, syntax: Syntax) -> tuple[Statement, ...]:
    """Raises `TooComplexError` for what is beyond the limits."""
    return (_read_again if len(text) <= _MAX_CACHED_CHARS else _read)(text, syntax)


def flush_in_script(lua: str) -> str | None:
    found = _FLUSH_IN_LUA.search(lua)
    return found[1].upper() if found else None


def destruction_in(text: str) -> str | None:
    """The first statement that destroys data, in a few words, if the text is SQL or for Redis.

    The text may be anything, so a statement counts only if it is sound and is not a sentence.
    """
    if not _WORTH_A_LOOK.search(text := text[:_MAX_FREE_CHARS].removeprefix("\ufeff")):
        return None
    if found := _FLUSH.search(text):
        return found[1].upper()
    if _SCRIPT.match(text) and (flush := flush_in_script(text)):
        return flush
    # Whether a backslash escapes a quote depends on the server.
    readings = [Syntax("", False), Syntax("", True)] if "\\" in text else [Syntax("", False)]
    for syntax in readings:
        try:
            if words := _first_loss(text, syntax):
                return words
        except TooComplexError:
            return "SQL that is too complex to judge"
    return None


def _first_loss(text: str, syntax: Syntax) -> str | None:
    scope = Scope("")
    for statement in statements_in(text, syntax):
        is_prose = statement.source.split()[0].istitle() and ";" not in text
        for loss in scope.losses_of(statement):
            is_scratch = scope.is_scratch(loss) or _SCRATCH_NAME.fullmatch(".".join(loss.name))
            if loss.is_sound and statement.operation != "other" and not (is_prose or is_scratch):
                return str(loss)
        scope.follow(statement)
    return None


def _read(text: str, syntax: Syntax) -> tuple[Statement, ...]:
    parts = split(tokens_of(text, syntax), syntax.dialect)
    statements = [_statement(tokens, syntax) for tokens in parts]
    if syntax.dialect != "postgresql" and syntax.runs_versioned_comments and "!" in text:
        # A server skips a comment that asks for a later version, and the WHERE may be in that.
        known = {loss for statement in statements for loss in statement.losses}
        if statements and re.search(r"/\*M?!\d", text):
            others = _read(text, syntax._replace(runs_versioned_comments=False))
            more = tuple(loss for other in others for loss in other.losses if loss not in known)
            statements[0] = replace(statements[0], losses=statements[0].losses + more)
    return tuple(statements)


_read_again: Final = functools.lru_cache(maxsize=1024)(_read)


def _statement(tokens: Tokens, syntax: Syntax) -> Statement:
    operation, name = operation_of(tokens, syntax.dialect)
    verb, head = tokens[0].key, [token.key for token in tokens[:8]]
    source, text = written(tokens), redacted(tokens)
    if verb == "DO" and len(tokens) == 2 and tokens[1].text.startswith("$"):
        text = f"DO $$ {redacted(tokens_of(content(tokens[1], syntax), syntax))} $$"
    if verb not in ("SELECT", "INSERT", "UPDATE") and _SETS_A_PASSWORD.search(source):
        source = text
    is_creation = operation in ("CREATE TABLE", "CREATE DATABASE", "CREATE SCHEMA")
    is_temporary = not {"TEMP", "TEMPORARY"}.isdisjoint(head[1:3]) and "TABLE" in head[2:4]
    defines, runs = preparation(tokens, syntax)
    losses: tuple[Loss, ...] = ()
    if is_creation or not (defines or verb in _ONLY_DESCRIBE or is_only_explained(tokens)):
        losses = tuple(loss_finder.losses_in(tokens, syntax))
    # What is replaced, or is there already, proves nothing.
    is_new = is_creation and bool(name) and (is_temporary or not {"EXISTS", "REPLACE"} & {*head})
    return Statement(
        text[:MAX_TEXT_CHARS],
        source
        if len(source) <= MAX_TEXT_CHARS
        else text[:MAX_TEXT_CHARS],  # no secret is cut in two
        operation,
        name,
        losses,
        is_new=is_new and "COMMIT" not in (token.key for token in tokens[-3:]),
        is_temporary=is_temporary,
        is_cut=len(text) > MAX_TEXT_CHARS,
        moves=moved_names(tokens, name, syntax.dialect) if verb in ("ALTER", "RENAME") else (),
        sets_path=verb in ("SET", "RESET", "SELECT") and "search_path" in source[:80].lower(),
        defines=defines,
        runs=runs,
    )
