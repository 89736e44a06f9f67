"""What a REF or one of its calls changed on the host: as a patch, and for `restore`."""

import contextlib
from collections.abc import Callable, Generator
from typing import Final

from sandtrail.changes.patch import Patcher, sorted_out
from sandtrail.changes.selection import Saved, changes_of, missing_from
from sandtrail.model.changes import Cause, Change, Located, NetChange, Originals, net_changes
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import WORKSPACE
from sandtrail.model.text import count, printable, shorten
from sandtrail.model.views import DIFF_FILES, Diff
from sandtrail.record.redaction import Redactor
from sandtrail.summary.numbers import CallNumbers, NumberedCall
from sandtrail_collector.query.scope import Scope
from sandtrail_collector.services import Services

Chooser = Callable[[Cause], bool]
_MAX_SENT_BYTES: Final = 2**30
_PAGE_BYTES: Final = 100_000
_PAGE_LINES: Final = 1500


class Changes:
    """Reads the saved changes of a scope's sandboxes, and picks out those of one call or trace."""

    def __init__(self, services: Services, scope: Scope, only: set[str] | None = None) -> None:
        """`only` has the ids of the sandboxes to read. Calls are numbered among all."""
        self._sandboxes = [s for s in scope.sandboxes if only is None or s.id in only]
        queries = services.synced().queries
        self._home, self._scope = services.home, scope
        self._calls = queries.calls(scope)
        self.spans = queries.spans(scope)
        self.numbers = CallNumbers(scope.sandboxes, self._calls, self.spans, scope.trace_id)

    def chooser(self, call: str | None) -> Chooser | None:
        """A test for the changes of `call`, or else of the scope's trace. None means all."""
        if call is not None:
            chosen = self.numbers.find(call)
            return lambda cause: self.numbers.of(*cause) in chosen
        trace_id, ids = self._scope.trace_id, {record.id for record in self._calls}
        return (lambda cause: cause[0] in ids or cause[1] == trace_id) if trace_id else None

    def patch_parts(
        self, redactor: Redactor, is_chosen: Chooser | None, *, with_binaries: bool = False
    ) -> Generator[bytes, None, None]:
        with contextlib.closing(Saved(self._home)) as saved:
            changes = self._net(saved, is_chosen)
            yield from self._remarks()
            patcher = Patcher(saved.get, redactor, self._describe, with_binaries=with_binaries)
            yield from patcher.parts(changes)

    def patch_page(self, redactor: Redactor, is_chosen: Chooser, text: str, offset: int) -> Diff:
        """Of the files whose names have each word of `text`. Long diffs end a page early."""
        with contextlib.closing(Saved(self._home)) as saved:
            every, words = self._net(saved, is_chosen), text.lower().split()
            listed, folded = sorted_out([net for net in every if _fits(net, words, redactor)])
            patcher = Patcher(saved.get, redactor, self._describe, with_binaries=False)
            patch, paths = b"".join(self._remarks()), []
            for net in listed[offset : offset + DIFF_FILES]:
                patch += _start_of(b"".join(patcher.parts([net])))
                paths.append(redactor.name(net.change.name))
                if len(patch) > _PAGE_BYTES or patch.count(b"\n") > _PAGE_LINES:
                    break
            if not (has_more := offset + len(paths) < len(listed)):
                patch += b"".join(patcher.parts(folded))
        return Diff(patch.decode("utf-8", "backslashreplace"), has_more, None, len(listed), paths)

    def _net(self, saved: Saved, is_chosen: Chooser | None) -> list[NetChange]:
        changes = self.read(saved, is_chosen)
        for change in (located.change for located in changes if located.change.mount):
            _name_by_the_workspace(change, self._sandboxes[0].workspace)
        return net_changes(changes)

    def _remarks(self) -> list[bytes]:
        return [
            f"# {printable(why)}\n".encode() for why in missing_from(self._home, self._sandboxes)
        ]

    def originals(self, call: str | None, paths: list[str], *, with_contents: bool) -> Originals:
        sandboxes = self._sandboxes
        found = Originals(sandboxes, missing=list(missing_from(self._home, sandboxes)))
        with contextlib.closing(Saved(self._home)) as saved:
            found.changes = self.read(saved, self.chooser(call))
            needed = (c for c in found.changes if c.is_chosen and _may_be_at(c, paths))
            room = _MAX_SENT_BYTES
            for change in (located.change for located in needed if with_contents):
                if (room := room - _add_contents(found.contents, change, saved)) < 0:
                    raise SandtrailError("that is over 1 GiB; restore one folder at a time")
        return found

    def read(self, saved: Saved, is_chosen: Chooser | None) -> list[Located]:
        """All changes of the scope's sandboxes in their order, with the chosen ones marked."""
        changes = changes_of(self._home, saved, self._sandboxes, is_chosen)
        for change in (located.change for located in changes if located.is_chosen):
            if is_chosen and (others := [c for c in change.all_causes if not is_chosen(c)]):
                change.doubt = (
                    f"{' and '.join(self._describe(others)[:3])} wrote it at the same time"
                )
        return changes

    def _describe(self, causes: list[Cause]) -> list[str]:
        found = (self.numbers.of(*cause) or cause[0] for cause in causes)
        return list(map(self._in_words, dict.fromkeys(found)))

    def _in_words(self, call: NumberedCall | str) -> str:
        if isinstance(call, str):  # another trace's
            return f"call {call[:8]}"
        return f"call {call.number} ({shorten(call.about(self._scope.sandboxes), 60)})"


def _fits(net: NetChange, words: list[str], redactor: Redactor) -> bool:
    """By the name that is shown, so that a filter cannot guess at a secret in it."""
    if not words:
        return True
    name = f"{WORKSPACE}/" * (not net.change.mount) + redactor.name(net.change.name)
    return all(word in name.lower() for word in words)


def _start_of(patch: bytes) -> bytes:
    """As much of one file's diff as a page holds."""
    start = b"\n".join(patch[:_PAGE_BYTES].split(b"\n")[:_PAGE_LINES])
    if not (rest := patch[len(start) :].strip(b"\n")):
        return patch
    more = count(rest.count(b"\n") + 1, "more line")
    return start + f"\n# and {more}, which the whole patch has\n".encode()


def _name_by_the_workspace(change: Change, workspace: str) -> None:
    """If a mount holds the workspace, its changes are kept as that mount's."""
    if change.name.startswith(f"{workspace}/"):
        change.path, change.mount = change.name[len(workspace) + 1 :], None


def _may_be_at(located: Located, paths: list[str]) -> bool:
    """Wider than the client's own test, which knows a database's logs and a secret name."""
    name = f"{located.root}/{located.change.path}"
    is_near = (name.startswith(path.rpartition("-")[0] or path) for path in paths)
    return not paths or bool(located.change.secret_path) or any(is_near)


def _add_contents(contents: dict[str, bytes], change: Change, saved: Saved) -> int:
    """Add a change's contents and return their size. One that is too large is not read."""
    versions = [v for v in (change.before, change.after) if v and v.is_saved]
    sizes = {v.digest: v.size for v in versions} | {change.secret_path: 0}
    new = {digest: size for digest, size in sizes.items() if digest and digest not in contents}
    for digest, size in new.items():
        if size <= _MAX_SENT_BYTES and (content := saved.get(digest)) is not None:
            contents[digest] = content
    return sum(new.values())
