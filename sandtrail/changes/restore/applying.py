"""Carries out a restore's steps. All new content is written aside first, so that a full disk
stops it before anything has changed."""

import contextlib
import os
import shutil
import stat
from collections.abc import Callable, Iterable
from typing import BinaryIO, Final

from sandtrail.changes.host_tree import Place
from sandtrail.changes.restore.draft_tree import DraftTree, Node
from sandtrail.changes.restore.planning import Step
from sandtrail.model.changes import Version
from sandtrail.model.errors import SandtrailError, describe

_WRITE: Final = stat.S_IWUSR | stat.S_IXUSR


class Applier:
    """Writes drafts, then removes, renames and sets modes. `failed` has what went wrong."""

    def __init__(self, tree: DraftTree, *, keeps_times: bool) -> None:
        """Without `keeps_times`, a file that comes back is new to `make`, as after a checkout."""
        self._tree, self._host, self._keeps_times = tree, tree.host, keeps_times
        self._drafts: dict[Place, Place] = {}
        self._first_draft: dict[Node, Place] = {}
        self._rewritten: set[Node] = set()
        self.failed: dict[Place, str] = {}

    def apply(self, steps: list[Step]) -> None:
        try:
            for step in steps:
                self._prepare(step)
            self._each(reversed(steps), self._remove)
            self._each(steps, self._put)
            self._each(reversed(steps), self._set_the_mode)
        finally:
            for draft in self._drafts.values():
                with contextlib.suppress(OSError), self._host.folder(draft.parent, _WRITE) as fd:
                    os.unlink(draft.name, dir_fd=fd)

    def _each(self, steps: Iterable[Step], act: Callable[[Step], None]) -> None:
        for step in steps:
            try:
                if step.place not in self.failed:
                    act(step)
            except OSError as error:
                self.failed[step.place] = error.strerror or str(error)

    def _prepare(self, step: Step) -> None:
        node = step.wanted
        if not node or node.is_folder or step.is_in_place:
            return
        folder = step.place.parent
        while folder.path and not self._stays_a_folder(folder):
            folder = folder.parent
        name = f".sandtrail-{os.urandom(6).hex()}".encode()
        draft = self._drafts[step.place] = folder.child(name)
        try:
            existing = node.on_disk if not node.is_a_copy else None
            if existing := existing or self._first_draft.get(node):
                self._link(existing, draft)
            else:
                self._make(draft, node)
                self._first_draft[node] = draft
        except PermissionError as error:
            self.failed[step.place] = error.strerror or str(error)
        except OSError as error:
            raise SandtrailError(
                f"cannot write {step.place} ({describe(error)}), so nothing was restored"
            ) from error

    def _stays_a_folder(self, place: Place) -> bool:
        nodes = (self._tree.disk_node(place), self._tree.at(place))
        return all(node and node.is_folder for node in nodes)

    def _link(self, existing: Place, draft: Place) -> None:
        with (
            self._host.folder(existing.parent) as old,
            self._host.folder(draft.parent, _WRITE) as new,
        ):
            os.link(
                existing.name, draft.name, src_dir_fd=old, dst_dir_fd=new, follow_symlinks=False
            )

    def _make(self, draft: Place, node: Node) -> None:
        version = node.version
        with self._host.folder(draft.parent, _WRITE) as folder:
            if stat.S_ISLNK(version.mode):
                with self._content_of(node) as text:
                    os.symlink(text.read(), draft.name, dir_fd=folder)
            else:
                os.mknod(draft.name, version.kind | 0o600, dir_fd=folder)
            _give_to_the_owner(folder, draft.name, version)
        if stat.S_ISREG(version.mode):
            self._write(draft, node)
        self._chmod(draft, version.mode)

    def _content_of(self, node: Node) -> BinaryIO:
        if not (file := self._tree.open(node)):
            raise OSError("its saved content is gone")
        return file

    def _write(self, place: Place, node: Node) -> None:
        with self._content_of(node) as source, self._host.open(place, "wb") as file:
            shutil.copyfileobj(source, file)
            file.flush()
            if self._keeps_times and node.version.modified_ns:
                os.utime(file.fileno(), ns=(node.version.modified_ns,) * 2)

    def _remove(self, step: Step) -> None:
        found, node = step.found, step.wanted
        if not found or step.is_in_place:
            return
        is_folder = stat.S_ISDIR(found.mode)
        if node and node.is_folder == is_folder:
            return
        self._check(step)
        with self._host.folder(step.place.parent, _WRITE) as folder:
            (os.rmdir if is_folder else os.unlink)(step.place.name, dir_fd=folder)

    def _put(self, step: Step) -> None:
        if not (node := step.wanted):
            return
        place = step.place
        if draft := self._drafts.get(place):
            self._check(step)
            with (
                self._host.folder(draft.parent, _WRITE) as old,
                self._host.folder(place.parent, _WRITE) as new,
            ):
                os.rename(draft.name, place.name, src_dir_fd=old, dst_dir_fd=new)
            del self._drafts[place]
        elif node.is_folder and not (step.found and stat.S_ISDIR(step.found.mode)):
            with self._host.folder(place.parent, _WRITE) as folder:
                os.mkdir(place.name, 0o700, dir_fd=folder)
                _give_to_the_owner(folder, place.name, node.version)
        if node.is_rewritten and not node.is_a_copy and node not in self._rewritten:
            if step.is_in_place:
                self._check(step)
            self._rewritten.add(node)
            self._write(place, node)

    def _set_the_mode(self, step: Step) -> None:
        if step.wanted:
            self._chmod(step.place, step.wanted.version.mode)

    def _chmod(self, place: Place, mode: int) -> None:
        with self._host.pinned(place) as fd:
            now = os.fstat(fd).st_mode
            if now != mode and stat.S_IFMT(now) == stat.S_IFMT(mode) != stat.S_IFLNK:
                os.chmod(f"/proc/self/fd/{fd}", stat.S_IMODE(mode))

    def _check(self, step: Step) -> None:
        """Refuse a file that somebody has saved since the plan was made."""
        status = self._host.status(step.place)
        stamp = step.found.stamp if step.found else None
        is_rewritten = self._tree.disk_node(step.place) in self._rewritten
        if status and not is_rewritten and Version.of(status).stamp != stamp:
            raise OSError("it changed just now; run the command again")


def _give_to_the_owner(folder: int, name: bytes, version: Version) -> None:
    above = os.fstat(folder)
    uid, gid = version.owner or (above.st_uid, above.st_gid)
    with contextlib.suppress(PermissionError):  # a plain user can choose among their own groups
        os.chown(name, -1 if os.geteuid() else uid, gid, dir_fd=folder, follow_symlinks=False)
