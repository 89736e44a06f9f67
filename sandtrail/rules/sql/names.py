"""The names of tables and databases in a statement, and its verb."""

from typing import Final

from sandtrail.rules.sql.tokens import Tokens, key_at, outermost

Name = tuple[str, ...]  # with its schema or database first, if it has one
UNKNOWN: Final = "\ufffd"  # stands for what is only worked out on the server

_OBJECTS: Final = frozenset((
    "TABLE", "DATABASE", "SCHEMA", "INDEX", "VIEW", "SEQUENCE", "FUNCTION", "PROCEDURE", "TRIGGER",
    "TYPE", "EXTENSION", "ROLE", "USER", "POLICY", "RULE", "EVENT", "DOMAIN", "SYSTEM", "OWNED",
))  # fmt: skip
_MODIFIERS: Final = frozenset((
    "OR", "REPLACE", "GLOBAL", "LOCAL", "TEMP", "TEMPORARY", "UNLOGGED", "UNIQUE", "MATERIALIZED",
    "FULLTEXT", "SPATIAL", "ONLINE", "IGNORE", "RECURSIVE", "CONSTRAINT",
))  # fmt: skip
_ROW_VERBS: Final = ("SELECT", "INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE")
_VERBS: Final = frozenset((
    *_ROW_VERBS, "ABORT", "ALTER", "ANALYZE", "BEGIN", "CALL", "CHECK", "CHECKPOINT", "CLOSE",
    "CLUSTER", "COMMENT", "COMMIT", "COPY", "CREATE", "DEALLOCATE", "DECLARE", "DESCRIBE",
    "DISCARD", "DO", "DROP", "END", "EXECUTE", "EXPLAIN", "FETCH", "FLUSH", "GRANT", "HANDLER",
    "KILL", "LISTEN", "LOAD", "LOCK", "MOVE", "NOTIFY", "OPTIMIZE", "PREPARE", "REASSIGN",
    "REFRESH", "REINDEX", "RELEASE", "RENAME", "REPAIR", "RESET", "REVOKE", "ROLLBACK",
    "SAVEPOINT", "SET", "SHOW", "SHUTDOWN", "START", "TABLE", "TRUNCATE", "UNLISTEN", "UNLOCK",
    "USE", "VACUUM", "VALUES", "WITH", "XA",
))  # fmt: skip
_BEFORE_A_NAME: Final = frozenset(
    ("IF", "NOT", "EXISTS", "ONLY", "LOW_PRIORITY", "QUICK", "IGNORE", "CONCURRENTLY", "TABLE")
)
_LEADS_TO_THE_TABLE: Final = {
    "SELECT": "FROM", "DELETE": "FROM", "INSERT": "INTO", "REPLACE": "INTO", "MERGE": "INTO",
    "LOAD": "INTO", "CREATE INDEX": "ON", "UPDATE": "UPDATE", "COPY": "COPY", "USE": "USE",
    "TRUNCATE": "TRUNCATE", "CALL": "CALL",
}  # fmt: skip


def name_at(tokens: Tokens, position: int, dialect: str) -> tuple[Name, int]:
    """Empty if there is none. Also returns the position after it."""
    while key_at(tokens, position) in _BEFORE_A_NAME:
        position += 1
    parts: list[str] = []
    while position < len(tokens):
        kind, _, text, _ = tokens[position]
        if kind == "word":
            parts.append(text.lower() if dialect != "mysql" else text)
        elif kind == "quoted":
            parts.append(text[1:-1].replace(text[0] * 2, text[0]))
        elif text[0] == '"':  # to MySQL a string or a name, depending on its mode
            parts.append(UNKNOWN)
        else:
            break
        position += 1
        if key_at(tokens, position) != ".":
            break
        position += 1
    return tuple(parts), position


def names_at(tokens: Tokens, position: int, dialect: str) -> tuple[list[Name], int]:
    names: list[Name] = []
    while True:
        name, position = name_at(tokens, position, dialect)
        names += [name] if name else []
        position += key_at(tokens, position) == "*"
        if not name or key_at(tokens, position) != ",":
            return names, position
        position += 1


def shown(name: Name) -> str:
    return ".".join(name).replace(UNKNOWN, "?")[:256]


def operation_of(tokens: Tokens, dialect: str) -> tuple[str, Name]:
    """A verb from a fixed vocabulary, and the table or other object that it is about."""
    start = next((n for n, token in enumerate(tokens) if token.key != "("), 0)
    if tokens[start].key == "WITH":
        start = next((n for n in outermost(tokens, start) if tokens[n].key in _ROW_VERBS), start)
    if (verb := tokens[start].key) not in _VERBS:
        return "other", ()
    lead = _LEADS_TO_THE_TABLE.get(verb)
    if verb in ("CREATE", "ALTER", "DROP", "RENAME"):
        keys = [
            token.key for token in tokens[start + 1 : start + 20] if token.key not in _MODIFIERS
        ]
        if keys and keys[0] in ("DEFINER", "ALGORITHM", "SQL"):  # MySQL's, before a view or routine
            keys = [
                key for key in keys if key in ("VIEW", "FUNCTION", "PROCEDURE", "TRIGGER", "EVENT")
            ]
        kind = keys[0] if keys and keys[0] in _OBJECTS else None
        verb = f"{verb} {kind}" if kind else verb
        lead = _LEADS_TO_THE_TABLE.get(verb, kind)
    if lead:
        for n in outermost(tokens, start):
            if tokens[n].key == lead:
                return verb, name_at(tokens, n + 1, dialect)[0]
    return verb, ()


def moved_names(tokens: Tokens, name: Name, dialect: str) -> tuple[Name, ...]:
    """The old and new names of what a statement renames."""
    if (key_at(tokens, len(tokens) - 3), key_at(tokens, len(tokens) - 2)) == ("SET", "SCHEMA"):
        return (name, (*name_at(tokens, len(tokens) - 1, dialect)[0], *name[-1:]))
    if not any(token.key in ("RENAME", "ATTACH", "EXCHANGE") for token in tokens):
        return ()
    places = [n + 1 for n, token in enumerate(tokens) if token.key in ("TO", "AS", "RENAME", ",")]
    is_about_a_part = any(token.key in ("COLUMN", "CONSTRAINT", "INDEX") for token in tokens)
    return () if is_about_a_part else (name, *(name_at(tokens, n, dialect)[0] for n in places))
