"""Statements that do not run what they say: it is only explained, or prepared for later."""

from sandtrail.rules.sql.losses import Loss, assembled, losses_in, losses_in_text
from sandtrail.rules.sql.names import name_at
from sandtrail.rules.sql.tokens import Syntax, Tokens, key_at, outermost


def is_only_explained(tokens: Tokens) -> bool:
    is_explained = tokens[0].key in ("EXPLAIN", "DESCRIBE", "DESC")
    return is_explained and not any(
        t.text.strip('"').upper() in ("ANALYZE", "ANALYSE") for t in tokens
    )


def preparation(
    tokens: Tokens, syntax: Syntax
) -> tuple[tuple[str, tuple[Loss, ...] | str] | None, str | None]:
    """What it prepares for later, and what it runs that was prepared."""

    def label(position: int) -> str:
        name = "".join(name_at(tokens, position, syntax.dialect)[0])
        return name if syntax.dialect == "postgresql" else name.lower()

    verb = tokens[0].key
    if verb == "PREPARE" and key_at(tokens, 2) == "FROM" and label(3).startswith("@"):
        return (label(1), label(3)), None
    if (verb == "PREPARE" and key_at(tokens, 2) == "FROM") or (
        verb == "SET" and label(1)[:1] == "@"
    ):
        text = assembled(tokens[2:], syntax)
        return (label(1), tuple(losses_in_text(text, syntax, 1))), None
    if verb == "PREPARE":
        start = next((n + 1 for n in outermost(tokens) if tokens[n].key == "AS"), len(tokens))
        return (label(1), tuple(losses_in(tokens[start:], syntax))), None
    if verb in ("EXECUTE", "EXPLAIN", "CREATE") and not is_only_explained(tokens):
        for n in outermost(tokens):
            if tokens[n].key == "EXECUTE":
                return None, label(n + 1 + (key_at(tokens, n + 1) == "IMMEDIATE"))
    return None, None
