"""What each restore replaced, so that it can be undone in its turn."""

import os
import time
from pathlib import Path
from typing import Final

import msgspec

from sandtrail.changes.host_tree import Place
from sandtrail.changes.restore.draft_tree import DraftTree
from sandtrail.changes.restore.planning import Step
from sandtrail.home.layout import RESTORE_SUFFIX, Home
from sandtrail.model.changes import Change, Located, Version
from sandtrail.model.errors import SandtrailError
from sandtrail.model.text import decode, has_undecodable_bytes, storable
from sandtrail.record.contents import Contents
from sandtrail.record.undo_log import with_digest
from sandtrail.summary import noise

VERSION: Final = 1
_INTERRUPTED: Final = "the restore was interrupted"


class Restore(msgspec.Struct):
    version: int
    changes: list[Located]


class History:
    """The restores of one sandbox. Those of a trace are kept with its first sandbox."""

    def __init__(self, home: Home, contents: Contents, sandbox_id: str) -> None:
        self._home, self._contents, self._folder = home, contents, home.undo_of(sandbox_id)
        self._path = self._folder / f"{time.time_ns()}{RESTORE_SUFFIX}"
        self._changes: list[Located] = []

    def begin(self, tree: DraftTree, steps: list[Step]) -> None:
        """Saves all that the steps would destroy."""
        staying = {step.wanted for step in steps if step.wanted and not step.wanted.is_rewritten}
        # A file that moves leaves its old name before it takes the new one.
        for step in sorted(steps, key=lambda step: step.wanted is not None):
            found, path = step.found, decode(step.place.path)
            if found and found.has_content and tree.disk_node(step.place) not in staying:
                is_secret = noise.is_sensitive(f"/{path}")
                with tree.host.open(step.place) as file:
                    digest = self._contents.put_file(file, found.size, is_secret=is_secret)
                found = with_digest(found, digest, holds_secret=is_secret)
            change = Change(
                path=storable(path), escaped=has_undecodable_bytes(path), before=found, number=1,
                time_ns=time.time_ns(), doubt=_INTERRUPTED,
                keeps_content=step.is_in_place and step.wanted in staying,
            )  # fmt: skip
            self._changes.append(Located(step.place.root, change))
        self._contents.commit()
        self._write()

    def end(self, tree: DraftTree, failed: dict[Place, str]) -> None:
        done = []
        for located in self._changes:
            change, place = located.change, Place(located.root, located.change.raw_path)
            if place not in failed:
                status, node = tree.host.status(place), tree.at(place)
                change.after, change.doubt = Version.of(status) if status else None, None
                if change.after and node and node.version.is_saved:
                    digest, is_secret = node.version.digest or "", node.version.holds_secret
                    change.after = with_digest(change.after, digest, holds_secret=is_secret)
                done.append(located)
        self._changes = done
        self._write() if done else self._path.unlink()

    def last(self) -> tuple[Path, list[Located]] | None:
        if not (paths := sorted(self._folder.glob(f"*{RESTORE_SUFFIX}"))):
            return None
        try:
            restore = msgspec.json.decode(paths[-1].read_bytes(), type=Restore)
        except msgspec.DecodeError as error:
            raise SandtrailError(f"{paths[-1]} is damaged; remove it") from error
        if restore.version != VERSION:
            raise SandtrailError(f"a later Sandtrail wrote {paths[-1]}; upgrade this one")
        return paths[-1], restore.changes

    def _write(self) -> None:
        with self._home.owner.acting():
            self._folder.mkdir(parents=True, exist_ok=True)
            with open(draft := self._path.with_suffix(".draft"), "wb") as file:
                file.write(msgspec.json.encode(Restore(VERSION, self._changes)))
                file.flush()
                os.fsync(file.fileno())
            draft.rename(self._path)
