"""Counts the assertions of a test file that can still fail. It reads words and indentation, and
does not parse, so a file that is half written or of a newer dialect reads like any other."""

import re
import zlib
from collections import Counter
from collections.abc import Iterator
from typing import Final, NamedTuple

from sandtrail.changes.content.outcome import Outcome
from sandtrail.model.text import count

Assertions = Counter[str]  # by their text, without its layout


class _Language(NamedTuple):
    comment: str
    string: str
    assertion: str
    skips_next: str  # a decorator, which disables the definition below it
    skips_block: str  # disables what is indented below it
    skips_rest: str  # disables the rest of the block that it is in


_NEVER: Final = r"(?!)"
_HASH: Final = r"(?<![$\{])#[^\n]*"
_SLASHES: Final = r"(?<!\\)(?://[^\n]*|/\*.*?(?:\*/|\Z))"
_DOUBLE: Final = r'"(?:[^"\\\n]|\\.)*+"?'
_QUOTED: Final = _DOUBLE + r"|'(?:[^'\\\n]|\\.)*+'?"
_TRIPLE: Final = r'""".*?(?:"""|\Z)'
_RETURN: Final = r"return;?$"
_LANGUAGES: Final = {
    "python": _Language(
        _HASH, rf"{_TRIPLE}|'''.*?(?:'''|\Z)|{_QUOTED}",
        r"(?<!def )\bassert(?:\b|\w*+(?=\())|\b(?:pytest\.(?:raises|warns|fail)|self\.fail)(?=\()",
        r"@(?:\w+\.)*(?:skip|xfail|expectedFailure|skip[iI]f(?=\(True))\b", r"if (?:False|0):",
        r"(?:pytest\.(?:skip|xfail)|self\.skipTest|raise (?:\w+\.)?SkipTest)\b"
        rf"|pytestmark ?= ?\[?pytest\.mark\.(?:skip|xfail)\b|{_RETURN}",
    ),
    "javascript": _Language(
        _SLASHES, rf"`(?:[^`\\]|\\.)*+`?|{_QUOTED}",
        r"\b(?:expect(?:\.soft)?|assert\w*+(?:\.\w++){0,2})(?=\()|\.should\b"
        r"|\bt\.(?:is|not|ok|true|false|(?:deep|strict)?[eE]qual|throws\w*)(?=\()",
        _NEVER, r"(?:x(?:it|test|describe)|(?:it|test|describe)\.(?:skip|todo|fixme|failing))\b",
        rf"(?:this|t)\.skip\(|{_RETURN}",
    ),
    "go": _Language(
        _SLASHES, rf"`[^`]*+`?|{_QUOTED}",
        r"\b(?:(?:t|tb|b)\.(?:Error|Fatal|Fail)\w*+|(?:assert|require)\w*+(?:\.\w++)?|Expect)(?=\()",
        _NEVER, r"if false \{", rf"t\.Skip(?:f|Now)?\(|{_RETURN}",
    ),
    "rust": _Language(
        _SLASHES, r"""'(?:\\.|[^'\\])'|r#".*?(?:"#|\Z)|"(?:[^"\\]|\\.)*+"?""",
        r"\b(?:prop_)?assert\w*+!|#\[should_panic", r"#\[ignore\b", r"if false \{", _RETURN,
    ),
    "java": _Language(
        _SLASHES, rf"{_TRIPLE}|{_QUOTED}", r"\b(?:assert\w*+|verify|fail)(?=\()|\bassert(?= )",
        r"@(?:[\w.]+\.)?(?:Disabled|Ignore)\b|@Test ?\(enabled ?= ?false", _NEVER, _RETURN,
    ),
    "ruby": _Language(
        rf"^=begin\b.*?(?:^=end|\Z)|{_HASH}", _QUOTED,
        r"\b(?:(?:assert|refute)\w*+|expect(?= ?[({])|is_expected)|\.(?:should|must_|wont_)\w*+",
        _NEVER, r"x(?:it|specify|describe|context)\b", r"(?:skip|pending)\b(?!.* (?:if|unless) )",
    ),
    "shell": _Language(
        r"(?<!\S)#[^\n]*", r"'[^'\n]*+'?",
        r"^[ \t]*+(?:\[\[? |test |(?:assert|refute)\w*+(?!\(\)))"
        r"|\|\| *+(?:\{ *+)?(?:fail|exit [1-9])",
        _NEVER, _NEVER, r"skip\b|exit 0$",
    ),
}  # fmt: skip
_LITERAL: Final = r"(?:[Tt]rue|[Ff]alse|None|null|nil|\d++(?:\.\d++)?|§\w++)"
_CANNOT_FAIL: Final = re.compile(
    rf"(?:assert!?|assert(?:True|_true|\.ok|\.True)|\[\[?|test) ?(?:t,)?(?:[Tt]rue|1)(?:,.*|\]*)"
    rf"|(?:assert\w*+!?|assert\.\w++|expect|require\.\w++|t\.is|\[\[?)(?: ?t,| )?"
    rf"({_LITERAL}|[\w.]++)"
    r" ?(?:,|==?|is|-eq|\.to(?:Be|Equal|\.equal|\.be| eq| be)|\.isEqualTo) ?\1\]*"
    rf"|(?:expect|assertThat) {_LITERAL} ?\.[\w. ]*+|assertFalse [Ff]alse|assert not False"
    r"|.*(?: or True|\|\|true)(?:,§\w+)?"
)
_MAX_STATEMENT_CHARS: Final = 2000


def assertions_in(language: str, content: bytes) -> Assertions:
    words = _LANGUAGES[language]
    text = content.decode("utf-8-sig", "replace").replace("\r\n", "\n")
    if language == "rust":  # before its tests, an assertion belongs to the program
        start = re.search(r"#\[(?:cfg\(test\)|(?:\w+::)?test\b)", text)
        text = text[start.start() :] if start else ""
    text = re.sub(f"(?ms)({words.comment})|{words.string}", _masked, text)
    code = "\n".join(_lines_that_run(words, text))
    starts = [found.start() for found in re.finditer(words.assertion, code, re.MULTILINE)]
    ends = (min(e, s + _MAX_STATEMENT_CHARS) for s, e in zip(starts, [*starts[1:], len(code)]))  # noqa: B905
    statements = (_statement(code[start:end]) for start, end in zip(starts, ends, strict=True))
    return Counter(s for s in statements if not _CANNOT_FAIL.fullmatch(s))


def assertions_removed(
    old: Assertions, new: Assertions, elsewhere: Assertions, *, is_deleted: bool
) -> Outcome | None:
    """`elsewhere` is what other test files have gained. Those that moved are taken out of it."""
    moved = (old - new) & elsewhere
    elsewhere.subtract(moved)
    if (lost := old.total() - new.total() - moved.total()) <= 0:
        return None
    words = f"{lost:,} of {count(old.total(), 'assertion')} removed"
    return Outcome("assertions removed", words + " with the file" * is_deleted)


def _masked(found: re.Match[str]) -> str:
    """A comment becomes nothing, and a string one word that stands for its text."""
    return "" if found[1] else f"§{zlib.crc32(found[0][1:-1].encode()):x}"


def _lines_that_run(words: _Language, text: str) -> Iterator[str]:
    skips_next, skips_block, skips_rest = map(re.compile, words[3:])
    floor: int | None = None  # lines that are indented at least this far are skipped
    is_decorated = False
    for line in text.split("\n"):
        if not (code := line.strip()):
            continue
        indent = len(line) - len(line.lstrip())
        if floor is not None and (indent >= floor or (indent == floor - 1 and code[0] in "){")):
            continue
        if is_decorated and code.startswith(("@", "#[")):
            continue
        floor = None
        if is_decorated or skips_block.match(code):
            floor, is_decorated = indent + 1, False
        elif skips_next.match(code):
            floor, is_decorated = indent + 1, True
        elif skips_rest.match(code):
            floor = indent
        else:
            yield line


def _statement(code: str) -> str:
    """Up to the end of the statement that `code` begins with, in one spelling for any layout."""
    depth = 0
    for found in re.finditer(r"[][(){};]|(?<!\\)\n(?![ \t]*+\.)", code):
        depth += (found[0] in "([{") - (found[0] in ")]}")
        if depth < 0 or (not depth and found[0] in ";\n"):
            code = code[: found.start()]
            break
    code = " ".join(re.sub(r",\s*+(?=[])}])|[()\\]", " ", code).split())
    return re.sub(r"(?<![\w§]) | (?![\w§])", "", code)
