"""Whether a WHERE clause spares no row. sqlglot parses it, and is slow to import."""

import functools
import itertools
import logging
from typing import TYPE_CHECKING, Final

from sandtrail.rules.sql.tokens import Tokens, redacted, written

if TYPE_CHECKING:
    from sqlglot import exp

_MAX_TOKENS: Final = 2000  # more, or deeper, is judged without the parser
_MAX_DEPTH: Final = 24
_NO_COLUMNS: Final = frozenset((
    "TRUE", "FALSE", "NULL", "NOT", "IS", "AND", "IN", "LIKE", "BETWEEN", "SELECT", "EXISTS",
    "CASE", "WHEN", "THEN", "ELSE", "END",
))  # fmt: skip


def takes_all(condition: Tokens, table: str, dialect: str) -> bool:
    """True also if it is not known to be false, and depends on no row."""
    depths = itertools.accumulate((t.key == "(") - (t.key == ")") for t in condition)
    if len(condition) <= _MAX_TOKENS and max(depths, default=0) <= _MAX_DEPTH:
        # An ORM's statements differ only in their values, so their shape is tried first.
        shape = redacted(condition).replace(", ...", "")
        verdict = _judge(shape, table, dialect, is_shape=True)
        if verdict is not False:
            text = written([token for token in condition if token.kind != "more"])
            verdict = _judge(text[:100_000], table, dialect, is_shape=False)
        if verdict is not None:
            return verdict
    branches = itertools.groupby(condition, lambda token: token.key in ("OR", "|"))
    return not condition or not all(is_or or _has_a_column([*part]) for is_or, part in branches)


def _has_a_column(tokens: Tokens) -> bool:
    return any(t.kind in ("word", "quoted") and t.key not in _NO_COLUMNS for t in tokens)


@functools.lru_cache(maxsize=256)
def _judge(text: str, table: str, dialect: str, *, is_shape: bool) -> bool | None:
    """None if it cannot be parsed."""
    import sqlglot
    from sqlglot import exp

    logging.getLogger("sqlglot").disabled = True  # its warnings quote the statement
    try:
        read = (
            "postgres" if dialect == "postgresql" or (not dialect and "`" not in text) else "mysql"
        )
        tree = sqlglot.condition(text, dialect=read)
        truth = _truth(tree, table, is_shape)
        return (
            truth
            if truth is not None and not is_shape
            else bool(truth or not tree.find(exp.Column))
        )
    except Exception:  # on odd input the parser fails in many ways
        return None


def _truth(node: "exp.Expr", table: str, is_shape: bool) -> bool | None:
    """None if it depends. A shape is true if some values could make it so."""
    from sqlglot import exp
    from sqlglot.optimizer.simplify import simplify

    node = node.unnest()
    if is_shape and not node.find(exp.Column):
        return True
    if isinstance(node, exp.And | exp.Or):
        parts, decisive = list(node.flatten()), isinstance(node, exp.Or)
        truths = {_truth(part, table, is_shape) for part in parts}
        if decisive in truths or (decisive and _has_opposites(parts)):
            return decisive
        return None if None in truths else not decisive
    if isinstance(node, exp.Not):
        truth = _truth(node.this, table, is_shape)
        return is_shape or (None if truth is None else not truth)
    if not node.find(exp.Column):
        if node.find(exp.Placeholder, exp.Parameter, exp.Table):
            return None
        value = simplify(node.copy())
        return not (isinstance(value, exp.Null) or value.sql() in ("FALSE", "0"))
    if isinstance(node, exp.EQ | exp.GTE | exp.LTE | exp.NullSafeEQ | exp.Like | exp.ILike):
        is_any = isinstance(node, exp.Like | exp.ILike) and (
            is_shape or set(node.expression.name) == {"%"}
        )
        is_same = node.this.unnest() == node.expression.unnest()
        return (is_shape or not node.args.get("negate")) if is_any or is_same else None
    if isinstance(node, exp.In) and (query := node.args.get("query")):
        whole = exp.select(node.this.name).from_(exp.table_(table))
        return query.unnest().sql().lower() == whole.sql().lower() or None
    return None


def _has_opposites(parts: list["exp.Expr"]) -> bool:
    """As in `a IS NULL OR a IS NOT NULL`."""
    from sqlglot import exp

    said = {part.sql() for part in parts}
    opposites = (part.this.unnest().sql() if isinstance(part, exp.Not) else None for part in parts)
    return any(opposite in said for opposite in opposites) or any(
        text.replace(old, new) in said
        for text in said
        for old, new in ((" IS NOT NULL", " IS NULL"), (" <> ", " = "))
        if text.count(old) == 1
    )
