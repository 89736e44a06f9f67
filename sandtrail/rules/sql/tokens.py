"""Splits SQL into tokens and statements as the server would, whether or not it is sound.

sqlglot's tokenizer gives up on an open quote, takes all that follows DO or EXPLAIN for one string,
and drops the comments that MySQL runs. Any of these would hide a statement or show a literal.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

MAX_TOKENS: Final = 500_000  # a long list of plain values counts as a few
_NUMBER: Final = r"(?:0[xXbBoO][\da-fA-F_]+|(?:\d[\d_]*(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)"
_LETTER: Final = r"[^\x00-@\[-^`{-\x7f]"  # with _ and all that is not ASCII
_LETTER_OR_DIGIT: Final = r"[^\x00-/:-@\[-^`{-\x7f]"
_IN_WORD: Final = r"[^\x00-#%-/:-@\[-^`{-\x7f]"  # and $
_COMMENT_EDGE: Final = re.compile(r"/\*|\*/")
_ESCAPE: Final = re.compile(r"\\(.)", re.DOTALL)
_BLOCKS: Final = frozenset(("IF", "CASE", "WHILE", "LOOP", "REPEAT", "FOR", "DECLARE"))
_ROUTINES: Final = frozenset(("FUNCTION", "PROCEDURE", "TRIGGER", "EVENT"))


class TooComplexError(ValueError):
    pass


class Syntax(NamedTuple):
    dialect: str  # postgresql, mysql, or "" for a blend of the two
    has_escapes: bool  # a backslash in a plain string
    runs_versioned_comments: bool = True


class Token(NamedTuple):
    kind: str  # word, quoted, string, number, more (of a list), parameter or sign
    key: str  # a word in capitals, or a sign; otherwise empty
    text: str
    gap: str  # a space if anything but a token comes before it


Tokens = Sequence[Token]


def _quoted(quote: str, has_escapes: bool) -> str:
    plain, pair = (rf"[^{quote}\\]*", r"\\.|") if has_escapes else (f"[^{quote}]*", "")
    return rf"{quote}{plain}(?:(?:{pair}{quote}{quote}){plain})*(?:{quote}(?!{quote})|\\?\Z)"


@functools.cache
def _pattern(syntax: Syntax) -> re.Pattern[str]:
    plain, names = _quoted("'", syntax.has_escapes), _quoted("`", False)
    number, skipped = _NUMBER, r"[ \t-\r]+|"
    if syntax.dialect == "mysql":
        plain = f"""(?:{plain}|{_quoted('"', syntax.has_escapes)})"""
        strings, parameter = f"(?:[nNxXbB])?{plain}", r"\?"
        number += f"(?!{_IN_WORD})"  # a name may begin with digits
        skipped += r"(?:#|--(?=[\x00- \x7f]|\Z))[^\n]*"
    else:
        names = _quoted('"', False) + ("" if syntax.dialect else "|" + names)
        dollars = rf"(?P<tag>\$(?:{_LETTER}{_LETTER_OR_DIGIT}*)?\$).*?(?:(?P=tag)|\Z)"
        strings = "[eE]" + _quoted("'", True) + f"|(?:[nNxXbB]|[uU]&)?{plain}|{dollars}"
        parameter = r"\$\d+"
        skipped += r"--[^\n\r]*" + ("" if syntax.dialect else r"|^\\[^\n]*|\ufeff")
    value = rf"\s*(?:{plain}|-?{_NUMBER}(?![\w$.])|NULL\b)\s*"
    kinds = {
        "skipped": skipped,
        "comment": r"/\*(?:M?!\d*)?",
        "string": strings,
        "quoted": names,
        "parameter": parameter,
        "number": number,
        "word": f"@*{_LETTER_OR_DIGIT}{_IN_WORD}*",
        "more": rf"(?:,\s*\({value}(?:,{value})*\)){{2,200}}|(?:,{value}){{20,1000}}",
        "sign": ".",
    }
    choices = "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in kinds.items())
    return re.compile(choices, re.DOTALL | re.MULTILINE | re.ASCII)


def tokens_of(text: str, syntax: Syntax) -> list[Token]:
    tokens: list[Token] = []
    match, position, gap, is_in_comment = _pattern(syntax).match, 0, "", False
    while found := match(text, position):
        kind, piece, position = found.lastgroup or "", found[0], found.end()
        if kind == "skipped":
            gap = " "
        elif kind == "comment":
            is_run = piece.endswith("!") or (len(piece) > 2 and syntax.runs_versioned_comments)
            if is_run and syntax.dialect != "postgresql":
                is_in_comment = True
            else:
                position = _end_of_comment(text, position, syntax.dialect == "postgresql")
            gap = " "
        elif is_in_comment and piece == "*" and text.startswith("/", position):
            position, gap, is_in_comment = position + 1, " ", False
        else:
            key = piece.upper() if kind in ("word", "sign") else ""
            tokens.append(Token(kind, key, piece, gap))
            gap = ""
            if len(tokens) > MAX_TOKENS:
                raise TooComplexError(f"it has more than {MAX_TOKENS:,} words and signs")
    return tokens


def _end_of_comment(text: str, position: int, does_nest: bool) -> int:
    if not does_nest:
        return end + 2 if (end := text.find("*/", position)) >= 0 else len(text)
    depth = 1
    for edge in _COMMENT_EDGE.finditer(text, position):
        if not (depth := depth + (1 if edge[0] == "/*" else -1)):
            return edge.end()
    return len(text)


def split(tokens: Tokens, dialect: str) -> Iterator[Tokens]:
    """The statements that are not empty. A routine's body stays with its definition."""
    start, may_have_a_body = 0, True
    while start < len(tokens):
        end = None
        if dialect == "mysql" and (
            tokens[start].key in _BLOCKS
            or (tokens[start].key, key_at(tokens, start + 1)) == ("BEGIN", "NOT")
        ):
            end = len(tokens)  # any part of MariaDB's block may or may not run
        elif may_have_a_body and tokens[start].key == "CREATE":
            head = tokens[start : _semicolon(tokens, start)][:12]
            if any(token.key in _ROUTINES for token in head):
                end = _end_of_routine(tokens, start, dialect)
                may_have_a_body = end is not None  # or each would be searched to the end
        end = end or _semicolon(tokens, start)
        if end > start:
            yield tokens[start:end]
        start = end + 1


def _semicolon(tokens: Tokens, start: int) -> int:
    return next((n for n in range(start, len(tokens)) if tokens[n].key == ";"), len(tokens))


def _end_of_routine(tokens: Tokens, start: int, dialect: str) -> int | None:
    blocks = brackets = 0
    for n in range(start, len(tokens)):
        key, following = tokens[n].key, key_at(tokens, n + 1)
        brackets += (key == "(") - (key == ")")
        if key == ";" and blocks <= 0:
            return n
        if brackets:
            continue
        if key == "BEGIN":
            blocks += dialect != "postgresql" or following == "ATOMIC"
        elif key == "CASE":
            blocks += tokens[n - 1].key != "END"
        elif key == "END":
            blocks -= following not in ("IF", "LOOP", "WHILE", "REPEAT", "FOR")
    return None if blocks > 0 else len(tokens)


def key_at(tokens: Tokens, position: int) -> str:
    """Beyond either end there is, in effect, a semicolon."""
    return tokens[position].key if 0 <= position < len(tokens) else ";"


def outermost(tokens: Tokens, start: int = 0) -> Iterator[int]:
    """The positions outside brackets, until the statement or the bracket around it ends."""
    depth = 0
    for n in range(start, len(tokens)):
        key = tokens[n].key
        if key == ";" or (key == ")" and not depth):
            return
        if not depth:
            yield n
        depth += (key == "(") - (key == ")")


def written(tokens: Tokens) -> str:
    return "".join([token.gap + token.text for token in tokens]).lstrip()


def redacted(tokens: Tokens) -> str:
    """Without literals, and without comments, which may repeat them."""
    marks = {"string": "?", "number": "?", "more": ", ..."}
    return "".join([token.gap + marks.get(token.kind, token.text) for token in tokens]).lstrip()


def content(string: Token, syntax: Syntax) -> str:
    text = string.text
    if text[0] == "$":
        tag = text[: text.index("$", 1) + 1]
        return text[len(tag) :].removesuffix(tag)
    body = text.lstrip("eEnNxXbBuU&")
    body = body[1:].removesuffix(body[0]).replace(body[0] * 2, body[0])
    if syntax.has_escapes or text[0] in "eE":
        return _ESCAPE.sub(lambda found: "\n" if found[1] in "nrt" else found[1], body)
    return body
