"""A microVM's workspace and mounts: copied in at its start, and back when asked."""

import contextlib
import os
import stat
from pathlib import Path
from typing import Final

from sandtrail.home.layout import Owner
from sandtrail.model.errors import SandtrailError, describe
from sandtrail.model.events import WORKSPACE
from sandtrail.model.project import Checkout
from sandtrail.model.text import count, decode, encode, storable
from sandtrail.protocol.frames import Frame
from sandtrail_probes.state.paths import Resolver
from sandtrail_runner.backends.backend import Launch
from sandtrail_runner.backends.firecracker.archive import ArchiveError, Item, State, read_archive
from sandtrail_runner.backends.firecracker.protocol import Guest
from sandtrail_runner.backends.firecracker.returning import Changing, Merger, Trail, has_left_out
from sandtrail_runner.backends.firecracker.sending import Known, Packer, reaching
from sandtrail_runner.rootfs.git_index import GitIndex
from sandtrail_runner.rootfs.layout import SCRATCH_FOLDERS, add_alias

_ROOM_BYTES: Final = 16 * 2**30  # for what the sandbox writes; the disks are sparse


class Transfer:
    """Packs the mounts onto the transfer disk, and merges the writable ones back from it."""

    def __init__(self, launch: Launch, disk: Path, resolver: Resolver) -> None:
        self.mount_frames: list[Frame] = []
        self._launch = launch
        self._writable: dict[bytes, tuple[str, Trail, Known]] = {}
        owner = os.stat(launch.options.workspace)
        self._user = Owner(owner.st_uid, owner.st_gid, "", Path())
        options, self._asides = launch.options, 0
        self._covered = [launch.home.path, *map(Path, options.hidden + options.read_only)]
        self._disk = disk.open("x+b")
        packer = Packer(self._disk, resolver.tree, self._user, self._covered)
        for folder in SCRATCH_FOLDERS:
            mode = 0o1777 if folder == "/tmp" else 0o700
            packer.add_empty(self._plan("s", folder), stat.S_IFDIR | mode)
            resolver.tree.mount(resolver.folder_at(folder), None, shared=False)
        names, closed = {}, _tracked_and_hidden(launch, self._user)
        for mount in launch.layout.binds:
            name = names[mount] = self._plan("r" if mount.read_only else "w", mount.destination)
            model = resolver.mount_point(mount.destination)
            if os.path.isdir(mount.source):
                resolver.tree.mount(model, None, shared=False)
            if mount.destination in closed:  # it gets a stand-in that nobody may open
                packer.add_empty(name, stat.S_IFMT(os.stat(mount.source).st_mode))
                continue
            known = packer.add(name, mount.source, model)
            if not mount.read_only:
                trail = tuple(encode(mount.destination).split(b"/")[1:])
                self._writable[name] = mount.source, trail, known
        for mount, place in launch.layout.second_places():
            self.mount_frames.append(_mount_frame(names[mount], place))
        add_alias(resolver, launch.layout)
        self.disk_bytes = (packer.finish() * 3 // 2 + _ROOM_BYTES) & -(2**20)
        self._disk.truncate(self.disk_bytes)
        self._note(packer.left_out, "not copied into the microVM, being unreadable or special")

    def resize(self, disk_bytes: int) -> None:
        """Empty the disk, and give it the size that a restored guest remembers."""
        self._disk.truncate(0)
        self._disk.truncate(disk_bytes)
        self.disk_bytes = disk_bytes

    def bring_back(self) -> None:
        guard = self._launch.guard
        with guard.returning() if guard else contextlib.nullcontext():
            self._merge()

    def _changing(self, source: str, top: Trail) -> Changing:
        def changing(
            folder: int, name: bytes, trail: Trail, act: str, draft: bytes
        ) -> contextlib.AbstractContextManager[None]:
            if not (guard := self._launch.guard):
                return contextlib.nullcontext()
            path = "/".join([source, *map(decode, trail[len(top) :])])
            beside = f"{os.path.dirname(path)}/{decode(draft)}" if draft else ""
            return guard.changing(folder, name, path, act, beside)

        return changing

    def _merge(self) -> None:
        home = self._launch.home
        merger = Merger(self._disk.fileno(), self._covered)
        trees = self._read()
        merger.deletes = not any(map(has_left_out, trees.values()))
        for name, tree in trees.items():
            source, trail, known = self._writable[name]
            merger.changing = self._changing(source, trail)
            try:
                with reaching(source, self._user) as (folder, own_name):
                    known = merger.merge(folder, own_name, trail, known, tree) or known
            except OSError:  # the host has removed it
                merger.conflicts.append((trail, tree))
            self._writable[name] = source, trail, known
        self._note([*map(_spelled, merger.left_out)], "left in the microVM, too large or deep")
        kept = "left as the host had it, because it changed there too, or is protected or closed"
        if any(item and item.state == State.WHOLE for _, item in merger.conflicts):
            self._asides += 1
            own = self._launch.sandbox_id + f"-{self._asides}" * (self._asides > 1)
            with home.owner.acting():
                (aside := home.path / "conflicts" / own).mkdir(parents=True)
                lost = merger.set_aside(aside)
            kept += f" (the sandbox's version is in {aside})"
            self._note([*map(_spelled, lost)], "the sandbox's version could not be kept")
        self._note([_spelled(trail) for trail, _ in merger.conflicts], kept)

    def _read(self) -> dict[bytes, Item]:
        try:
            with open(self._disk.fileno(), "rb", closefd=False) as file:  # with an empty buffer
                trees = read_archive(file)
            kinds = {name: stat.S_IFMT(tree.mode) for name, tree in trees.items()}
            if kinds != {name: stat.S_IFMT(sent[2].mode) for name, sent in self._writable.items()}:
                raise ArchiveError("it holds other folders than were sent")
        except (ArchiveError, OSError) as error:
            raise SandtrailError(
                f"what the guest sent back is unusable: {describe(error)}"
            ) from error
        return trees

    def _plan(self, kind: str, destination: str) -> bytes:
        name = f"{kind}{len(self.mount_frames)}".encode()
        self.mount_frames.append(_mount_frame(name, destination))
        return name

    def _note(self, paths: list[str], what: str) -> None:
        if paths:
            more = f" and {count(len(paths) - 5, 'other')}" if len(paths) > 5 else ""
            self._launch.note(storable(f"{', '.join(paths[:5])}{more}: {what}"))


def _tracked_and_hidden(launch: Launch, user: Owner) -> set[str]:
    """A guest's git would commit these empty, or as deleted, if it could open them."""
    top = launch.options.workspace
    if not (launch.options.hidden and os.path.isdir(f"{top}/.git")):
        return set()
    try:
        tracked = GitIndex(Checkout(top, f"{top}/.git"), user.uid, user.gid).entries(())
    except (SandtrailError, OSError):
        return set()
    paths = {Path(WORKSPACE, decode(path)) for path in tracked}
    paths |= {folder for path in paths for folder in path.parents}
    hidden = (WORKSPACE + path.removeprefix(top) for path in launch.options.hidden)
    return {path for path in hidden if Path(path) in paths}


def _mount_frame(tree: bytes, destination: str) -> Frame:
    return Frame(Guest.MOUNT, 0, tree + b"\0" + encode(destination) + b"\0")


def _spelled(trail: Trail) -> str:
    return decode(b"/" + b"/".join(trail))
