"""Changes as a patch that `git apply` takes. Remarks are lines that start with #."""

import base64
import hashlib
import re
import stat
import string
import zlib
from collections.abc import Callable, Iterator
from typing import Final

from sandtrail.changes.comparing import Edit, edits_between, lines_of
from sandtrail.changes.git_files import can_run_a_program
from sandtrail.changes.restore.merging import merged
from sandtrail.model.changes import Cause, Change, NetChange, Version
from sandtrail.model.text import count, decode, printable, size
from sandtrail.record.redaction import Redactor
from sandtrail.summary import noise

MAX_FILE_BYTES: Final = 64 * 2**20
_CONTEXT_LINES: Final = 3
_DESCRIBED_CALLS: Final = 5  # the others are given by number
_DETAILS: Final = 12
_CONTROL: Final = re.compile(rb"[\x01-\x07\x0e-\x1a\x1c-\x1f]")
_LENGTH_LETTERS: Final = (string.ascii_uppercase + string.ascii_lowercase).encode()
_Side = tuple[int, bytes] | None  # git's mode, and the content


class _LeftOutError(Exception):
    pass


class Patcher:
    """Writes each net change as a git diff, under a remark that says who made it."""

    def __init__(
        self,
        content_of: Callable[[str], bytes | None],
        redactor: Redactor,
        describe: Callable[[list[Cause]], list[str]],
        *,
        with_binaries: bool,
    ) -> None:
        """A binary file's diff is all of the file. Without `with_binaries` it gets only words."""
        self._with_binaries = with_binaries
        self._content_of, self._redactor, self._describe = content_of, redactor, describe

    def parts(self, changes: list[NetChange]) -> Iterator[bytes]:
        listed, folded = sorted_out(changes)
        for net in listed:
            change = net.change
            if _has_content(change):
                yield from self._of_a_file(net, as_remarks=_is_gits(change) or bool(change.mount))
            else:
                yield self._heading(change, _without_content(change))
        if folded:
            yield _remark(f"left out: {count(len(folded), 'file')} in .git folders and caches")

    def _of_a_file(self, net: NetChange, *, as_remarks: bool) -> Iterator[bytes]:
        """One file's diff. It is commented out `as_remarks` if `git apply` must not write it."""
        change = net.change
        try:
            old, new = (self._side(change, version) for version in (change.before, change.after))
        except _LeftOutError as why:
            yield self._heading(change, f"{_verb(change)}, but left out: {why}")
            return
        remarks = [change.doubt] if change.doubt else []
        if net.breaks and not (base := self._with_others_edits(net, old)):
            remarks.append("edits that are not its own lie in between")
        elif net.breaks:
            old = base
        if old == new and change.before and change.after:
            if change.before.mode == change.after.mode:
                return
            remarks.append("only its permissions changed")
        if not self._with_binaries and any(side and is_binary(side[1]) for side in (old, new)):
            sizes = " → ".join(size(len(side[1])) for side in (old, new) if side)
            yield self._heading(change, *remarks, f"binary file {_verb(change)}, {sizes}")
            return
        yield self._heading(change, *remarks)
        text = b""
        if old and new and stat.S_IFMT(old[0]) != stat.S_IFMT(new[0]):
            text = _file_patch(change.raw_path, old, None) + _file_patch(change.raw_path, None, new)
        elif old != new:
            text = _file_patch(change.raw_path, old, new)
        if as_remarks:
            text = b"".join(_remark(decode(line).expandtabs()) for line in text.splitlines())
        yield text

    def _with_others_edits(self, net: NetChange, old: _Side) -> _Side:
        """What the file would hold without the chosen changes, so that only they show."""
        for left, found in net.breaks:
            try:
                base, other = self._side(net.change, left), self._side(net.change, found)
            except _LeftOutError:
                return None
            if not (old and base and other) or (text := merged(base[1], old[1], other[1])) is None:
                return None
            old = old[0], text
        return old

    def _side(self, change: Change, version: Version | None) -> _Side:
        if not (version and version.has_content):
            return None
        if change.secret_path or self._redactor.name(change.path) != change.path:
            raise _LeftOutError("its name holds a secret")
        if change.keeps_content:
            return _git_mode(version), b""
        if version.holds_secret:
            raise _LeftOutError("it may hold a secret")
        if version.size > MAX_FILE_BYTES:
            raise _LeftOutError("it is larger than 64 MiB")
        content = self._content_of(version.digest or "") if version.is_saved else None
        if content is None:
            raise _LeftOutError(version.withheld or "its content is not in this home")
        if self._redactor.holds_secret(content.decode("latin-1")):
            raise _LeftOutError("it holds a secret")
        return _git_mode(version), content

    def _heading(self, change: Change, *remarks: str) -> bytes:
        authors = "no event explains this change"
        if calls := self._describe(change.all_causes):
            programs = f"by {', '.join(change.programs)} " * bool(change.programs)
            authors = f"{programs}in {' and '.join(calls[:_DESCRIBED_CALLS])}"
            if rest := [call.split()[1] for call in calls[_DESCRIBED_CALLS:]]:
                authors += f" and {count(len(rest), 'more call')}: {', '.join(rest)}"
        name, details = self._redactor.name(change.name), change.details[:_DETAILS]
        if more := len(change.details) - len(details):
            details.append(f"and {count(more, 'more change')} to its content")
        details = list(map(self._redactor.text, details))
        return _remark("; ".join([f"{name}: {authors}", *details, *remarks]))


def sorted_out(changes: list[NetChange]) -> tuple[list[NetChange], list[NetChange]]:
    """Those that a patch lists, and the files that it only counts."""
    listed, folded = [], []
    holders = {net.change.name.rpartition("/")[0] for net in changes}
    for net in changes:
        change = net.change
        has_content = _has_content(change)
        is_shown = has_content and can_run_a_program(change.name)
        if (_is_gits(change) and not is_shown) or noise.is_cache(f"/{change.path}"):
            folded += [net] * has_content
        elif has_content or change.name not in holders or (change.before and change.after):
            listed.append(net)
    return listed, folded


def _has_content(change: Change) -> bool:
    return any(version and version.has_content for version in (change.before, change.after))


def _is_gits(change: Change) -> bool:
    is_lent = bool(re.search(r"\.(git|bare)(/|$)", change.mount or ""))
    return is_lent or ".git" in change.path.lower().split("/")


def is_binary(content: bytes) -> bool:
    """Git asks only for a NUL. Text in an old encoding has no control characters."""
    if b"\0" in content:
        return True
    try:
        content.decode()
    except UnicodeDecodeError:
        return bool(_CONTROL.search(content))
    return False


def _remark(text: str) -> bytes:
    return f"# {printable(text)}\n".encode()


def _verb(change: Change) -> str:
    return "changed" if change.before and change.after else "created" if change.after else "deleted"


def _without_content(change: Change) -> str:
    before, after = change.before, change.after
    what = "folder" if any(v and stat.S_ISDIR(v.mode) for v in (before, after)) else "special file"
    if before and after and before.kind == after.kind:
        return f"a {what} whose mode went from {before.mode & 0o7777:o} to {after.mode & 0o7777:o}"
    return f"a {what}, {_verb(change)}"


def _git_mode(version: Version) -> int:
    if stat.S_ISLNK(version.mode):
        return 0o120000
    return 0o100755 if version.mode & 0o100 else 0o100644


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
        lines.append(b"--- %s\n" % (names[0] if old else b"/dev/null"))
        lines.append(b"+++ %s\n" % (names[1] if new else b"/dev/null"))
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
    old, groups = lines_of(before), list[list[Edit]]()
    for edit in edits_between(old, lines_of(after)):
        if not groups or edit[0] - groups[-1][-1][1] > 2 * _CONTEXT_LINES:
            groups.append([])
        groups[-1].append(edit)
    shift = 0
    for edits in groups:
        first = done = max(0, edits[0][0] - _CONTEXT_LINES)
        last = min(len(old), edits[-1][1] + _CONTEXT_LINES)
        growth = sum(len(new) - (end - start) for start, end, new in edits)
        ranges = _range(first, last - first), _range(first + shift, last - first + growth)
        yield b"@@ -%s +%s @@\n" % ranges
        for start, end, new in edits:
            yield (
                _marked(b" ", old[done:start]) + _marked(b"-", old[start:end]) + _marked(b"+", new)
            )
            done = end
        yield _marked(b" ", old[done:last])
        shift += growth


def _range(start: int, length: int) -> bytes:
    return b"%d" % (start + 1) if length == 1 else b"%d,%d" % (start + bool(length), length)


def _marked(mark: bytes, lines: list[bytes]) -> bytes:
    if not lines:
        return b""
    ending = b"" if lines[-1].endswith(b"\n") else b"\n\\ No newline at end of file\n"
    return mark + mark.join(lines) + ending
