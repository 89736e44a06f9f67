"""Changes as a patch that `git apply` takes. Remarks are lines that start with #."""

import base64
import difflib
import hashlib
import re
import stat
import string
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Final

from sandtrail.account import noise
from sandtrail.changes.model import NetChange, Version
from sandtrail.redaction import Redactor
from sandtrail.text import count, printable

_MAX_COMPARED_LINES: Final = 20_000  # comparing more is slow, so they are replaced whole
_LENGTH_LETTERS: Final = (string.ascii_uppercase + string.ascii_lowercase).encode()
_Side = tuple[int, bytes] | None  # git's mode, and the content


def patch_of(
    changes: Iterable[NetChange],
    content_of: Callable[[str], bytes | None],
    redactor: Redactor,
    describe_call: Callable[[str], str],
) -> Iterator[bytes]:
    folded = 0
    for net in changes:
        change = net.change
        if ".git" in change.path.lower().split("/") or noise.is_cache(f"/{change.path}"):
            folded += 1
            continue
        versions = [version for version in (change.before, change.after) if version]
        contents = {
            v: content_of(v.digest) if v.digest and not v.withheld else None for v in versions
        }
        remark = f"{change.path}: {_authors(net, describe_call)}"
        if why := _why_left_out(contents, redactor):
            verb = "changed" if len(versions) == 2 else "created" if change.after else "deleted"
            yield _remark(f"{remark}; {verb}, but left out: {why}")
            continue
        old, new = (
            (_git_mode(v), contents[v] or b"") if v else None for v in (change.before, change.after)
        )
        yield _remark(remark + "; only its permissions changed" * (old == new))
        if old and new and stat.S_IFMT(old[0]) != stat.S_IFMT(new[0]):
            yield _file_patch(change.raw_path, old, None) + _file_patch(change.raw_path, None, new)
        elif old != new:
            yield _file_patch(change.raw_path, old, new)
    if folded:
        yield _remark(f"left out: {count(folded, 'file')} in .git folders and caches")


def _remark(text: str) -> bytes:
    return f"# {printable(text)}\n".encode()


def _authors(net: NetChange, describe_call: Callable[[str], str]) -> str:
    change = net.change
    if not change.calls:
        return "no event explains this change"
    words = (
        f"by {', '.join(change.programs)} in {' and '.join(map(describe_call, change.calls[:5]))}"
    )
    if net.others:
        words += f"; overlaps with {' and '.join(map(describe_call, sorted(net.others)[:5]))}"
    return words + "; edits from outside the sandbox lie in between" * net.is_mixed


def _why_left_out(contents: dict[Version, bytes | None], redactor: Redactor) -> str | None:
    for version, content in contents.items():
        if content is None:
            return version.withheld or "its content is not in this home"
        if version.holds_secret or redactor.holds_secret(content.decode("latin-1")):
            return "it holds a secret"
    return None


def _git_mode(version: Version) -> int:
    return (
        0o120000 if stat.S_ISLNK(version.mode) else 0o100755 if version.mode & 0o100 else 0o100644
    )


def _file_patch(path: bytes, old: _Side, new: _Side) -> bytes:
    names = _quoted(b"a/" + path), _quoted(b"b/" + path)
    lines = [b"diff --git %s %s\n" % names]
    if old and new:
        lines += [b"old mode %o\nnew mode %o\n" % (old[0], new[0])] * (old[0] != new[0])
    elif side := old or new:
        lines.append(b"%s file mode %o\n" % (b"new" if new else b"deleted", side[0]))
    before, after = (side[1] if side else b"" for side in (old, new))
    if old and new and before == after:
        return b"".join(lines)
    same_mode = b" %o" % old[0] if old and new and old[0] == new[0] else b""
    lines.append(b"index %s..%s%s\n" % (_object_id(old), _object_id(new), same_mode))
    if b"\0" in before or b"\0" in after:
        lines += [b"GIT binary patch\n", *_literal(after), *_literal(before)]
    elif before != after:
        lines.append(
            b"--- %s\n+++ %s\n"
            % (names[0] if old else b"/dev/null", names[1] if new else b"/dev/null")
        )
        lines += _hunks(before, after)
    return b"".join(lines)


def _quoted(name: bytes) -> bytes:
    escaped = re.sub(rb'[^ -~]|["\\]', lambda odd: b"\\%03o" % odd[0][0], name)
    return name if escaped == name and b" " not in name else b'"%s"' % escaped


def _object_id(side: _Side) -> bytes:
    if not side:
        return b"0" * 40
    return hashlib.sha1(b"blob %d\0%s" % (len(side[1]), side[1])).hexdigest().encode()


def _literal(content: bytes) -> Iterator[bytes]:
    yield b"literal %d\n" % len(content)
    packed = zlib.compress(content)
    for start in range(0, len(packed), len(_LENGTH_LETTERS)):
        piece = packed[start : start + len(_LENGTH_LETTERS)]
        yield b"%c%s\n" % (_LENGTH_LETTERS[len(piece) - 1], base64.b85encode(piece, pad=True))
    yield b"\n"


def _hunks(before: bytes, after: bytes) -> Iterator[bytes]:
    old, new = (re.findall(rb"[^\n]*\n|[^\n]+", text) for text in (before, after))
    if max(len(old), len(new)) <= _MAX_COMPARED_LINES:
        lines = list(difflib.diff_bytes(difflib.unified_diff, old, new))[2:]
    else:
        lines = [b"@@ -%d,%d +%d,%d @@\n" % (bool(old), len(old), bool(new), len(new))]
        lines += [*(b"-" + line for line in old), *(b"+" + line for line in new)]
    for line in lines:
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
