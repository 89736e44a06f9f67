"""Takes a snapshot and unpacks one: all of it but the part that is the back end's own."""

import contextlib
import glob
import hashlib
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Final, TypeVar

import msgspec

from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import WORKSPACE, is_within
from sandtrail.model.records import CallRecord, SandboxRecord
from sandtrail.model.text import has_undecodable_bytes
from sandtrail.model.tracecontext import TraceContext
from sandtrail.options import snapshots
from sandtrail.options.checks import check_name
from sandtrail.options.sandbox import SandboxOptions
from sandtrail.options.snapshots import Snapshot
from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.checkpoint import SavedModel, load_model
from sandtrail_probes.init_protocol import INIT_PROGRAM
from sandtrail_probes.state.file_tree import FileTree
from sandtrail_probes.state.processes import Call
from sandtrail_probes.state.tasks import Task
from sandtrail_runner.host.live_folder import claimed
from sandtrail_runner.rootfs.layout import check_places

T = TypeVar("T")
_STATE: Final = "state.msgpack"
_ARCHIVE: Final = "workspace.tar"


class _State(msgspec.Struct):
    programs: str  # what its memory depends on
    live_folder: str
    calls: int
    secrets: list[tuple[bytes, str]]
    hidden_folders: list[str]
    model: SavedModel
    own: msgspec.Raw  # the back end's


def _check_can_be_saved(options: SandboxOptions) -> None:
    if options.caller:
        raise SandtrailError("system mode has no snapshots; use sudo and a SANDTRAIL_HOME")
    if options.network:
        raise SandtrailError(
            "a snapshot cannot hold a sandbox's network; fetch what it needs in another sandbox"
        )
    if options.agent or not all(mount.read_only for mount in options.mounts):
        raise SandtrailError("a snapshot holds no writable mount but the workspace; add :ro")
    for source in filter(None, (options.image, *(mount.source for mount in options.mounts))):
        if is_within(source, options.workspace):  # the sandbox could swap it for a link
            raise SandtrailError(f"{source} lies in the workspace; for a snapshot, move it out")
    if options.capabilities.snapshots_need_root and os.geteuid():
        raise SandtrailError("runsc restores only as root; start the sandbox with sudo")
    if not options.recorded:
        raise SandtrailError("a snapshot goes on from a record; drop --record none")


def _hidden_now(options: SandboxOptions) -> list[str]:
    matches = (
        f"{pattern.folder}/{name}"
        for pattern in options.patterns
        if pattern.hides
        for name in glob.glob(
            pattern.glob, root_dir=pattern.folder, recursive=True, include_hidden=True
        )
    )
    real = {os.path.realpath(path) for path in (*options.hidden, *matches) if os.path.exists(path)}
    return sorted(
        p for p in real if is_within(p, options.workspace) and not has_undecodable_bytes(p)
    )


@dataclass
class Saving:
    """A snapshot in the making. The back end calls `keep` while the sandbox stands still."""

    home: Home
    options: SandboxOptions
    live_folder: Path
    sandbox: SandboxRecord
    name: str
    folder: Path
    calls: int  # how many the sandbox has started
    secrets: dict[str, str]

    def keep(self, programs: str, model: SavedModel, own: msgspec.Struct) -> None:
        options = msgspec.structs.replace(self.options)
        if options.is_guarded and not options.capabilities.works_on_copies:  # else they are mounts
            options.hidden = _hidden_now(options)
        if is_within(str(self.home.path), options.workspace):
            options.hidden = [*options.hidden, str(self.home.path)]
        state = _State(
            _with_the_init(programs), str(self.live_folder), self.calls,
            [(os.fsencode(value), kind) for value, kind in self.secrets.items()],
            list(filter(os.path.isdir, options.hidden)), model,
            msgspec.Raw(msgspec.msgpack.encode(own)),
        )  # fmt: skip
        hidden = (f"--exclude=./{os.path.relpath(p, options.workspace)}" for p in options.hidden)
        archive = ["--create", "--format=posix", "--sparse", "--anchored", "--no-wildcards"]
        check_places(self.options)
        (self.folder / _STATE).write_bytes(msgspec.msgpack.encode(state))
        (self.folder / snapshots.OPTIONS).write_bytes(msgspec.msgpack.encode(options))
        _tar(self.folder, options.workspace, *archive, *hidden, ".")

    def rescue_the_workspace(self) -> Path:
        with self.home.owner.acting():
            (folder := self.home.path / "conflicts" / self.sandbox.id).mkdir(parents=True)
        return (self.folder / _ARCHIVE).rename(folder / _ARCHIVE)

    def finish(self, events: int) -> Snapshot:
        sandbox = self.sandbox
        used = sum(path.stat().st_blocks * 512 for path in self.folder.rglob("*"))
        snapshot = Snapshot(
            name=self.name, created_ns=time.time_ns(), sandbox=sandbox.name, sandbox_id=sandbox.id,
            events=events, backend=sandbox.backend, labels=sandbox.labels, bytes=used,
        )  # fmt: skip
        (self.folder / snapshots.MANIFEST).write_bytes(msgspec.json.encode(snapshot))
        self.folder.rename(self.folder.with_name(self.name))
        return snapshot


@contextlib.contextmanager
def saving(
    home: Home, options: SandboxOptions, live_folder: Path, sandbox: SandboxRecord, name: str,
    calls: int, secrets: dict[str, str],
) -> Iterator[Saving]:  # fmt: skip
    """Begin a snapshot, whose folder is removed unless `finish` is called."""
    name = name or f"{sandbox.name[:56]}-{os.urandom(3).hex()}"
    _check_can_be_saved(options)
    check_name(name)
    if (home.snapshots / name).exists():
        raise SandtrailError(f"there is a snapshot called {name}; choose another name")
    with home.owner.acting():
        home.snapshots.mkdir(mode=0o700, exist_ok=True)
    draft = home.snapshots / f".draft-{os.urandom(6).hex()}"
    with claimed(draft, ".draft-*", lambda folder: shutil.rmtree(folder, ignore_errors=True)):
        yield Saving(home, options, live_folder, sandbox, name, draft, calls, secrets)


class Restoring:
    """A snapshot that a new sandbox starts from."""

    def __init__(self, home: Home, options: SandboxOptions, live_folder: Path) -> None:
        """Fills the workspace, and points `options` at the protected paths in it."""
        assert options.snapshot
        self.snapshot = snapshots.load_snapshot(home, options.snapshot)
        self.folder = home.snapshots / options.snapshot
        self.call = Call(os.urandom(8).hex(), TraceContext.new(), False)
        try:
            self._state = msgspec.msgpack.decode((self.folder / _STATE).read_bytes(), type=_State)
        except (FileNotFoundError, msgspec.DecodeError) as error:
            raise snapshots.damaged(options.snapshot) from error
        self.calls = self._state.calls
        self.secrets = {os.fsdecode(value): kind for value, kind in self._state.secrets}
        self.original = snapshots.original_options(home, options.snapshot)
        self._moves = [
            (self.original.workspace, options.workspace),
            (self._state.live_folder, str(live_folder)),
        ]
        self._unpack(options)

    def check_programs(self, programs: str) -> None:
        # The first snapshots of microVMs also name their guest agent, which does not matter.
        saved = re.sub(r"(; \d+) [0-9a-f]{64}", r"\1", self._state.programs)
        if saved != _with_the_init(programs):
            raise SandtrailError(
                f"the snapshot {self.snapshot.name} was taken with another runtime, root or "
                f"Sandtrail ({self._state.programs.partition(';')[0]}); take a new one, or find "
                f"its files in {self.folder / _ARCHIVE}"
            )

    def own_part(self, struct: type[T]) -> T:
        return msgspec.msgpack.decode(self._state.own, type=struct)

    def load_model(self, processes: ProcessTable, tree: FileTree) -> dict[int, Task]:
        return load_model(self._state.model, processes, tree, self.call, self._moved)

    def describe(self, record: SandboxRecord) -> None:
        record.snapshot, record.origin = self.snapshot.name, self.snapshot.sandbox_id
        record.origin_seq = self.snapshot.events

    def call_record(self, record: SandboxRecord) -> CallRecord:
        """The call that the snapshot's processes belong to in the new record."""
        return CallRecord(
            id=self.call.id, sandbox_id=record.id, argv=["restore", self.snapshot.name],
            trace_id=self.call.trace.trace_id, span_id=self.call.trace.span_id, trace_given=False,
            started_ns=record.started_ns, ended_ns=time.time_ns(), exit_code=0,
        )  # fmt: skip

    def _moved(self, path: str) -> str:
        found = (new + path[len(old) :] for old, new in self._moves if is_within(path, old))
        return next(found, path)

    def _unpack(self, options: SandboxOptions) -> None:
        os.makedirs(options.workspace, exist_ok=True)
        if os.listdir(options.workspace):
            raise SandtrailError(f"{options.workspace} is not empty; give a new folder")
        _tar(self.folder, options.workspace, "--extract", "--preserve-permissions")
        for path in options.hidden:  # only a place to cover
            if os.path.isdir((place := Path(self._moved(path))).parent):
                place.mkdir(exist_ok=True) if path in self._state.hidden_folders else place.touch()
        options.hidden = list(map(self._moved, options.hidden))
        options.read_only = list(map(self._moved, options.read_only))
        options.patterns = [p._replace(folder=self._moved(p.folder)) for p in options.patterns]
        if options.project:
            options.project.repositories = list(map(self._moved, options.project.repositories))


def _with_the_init(programs: str) -> str:
    return f"{programs}; {hashlib.sha256(INIT_PROGRAM.read_bytes()).hexdigest()}"


def _tar(folder: Path, workspace: str, *arguments: str) -> None:
    files = [f"--file={folder / _ARCHIVE}", "--force-local", f"--directory={workspace}"]
    done = subprocess.run(
        ["tar", *files, "--numeric-owner", *arguments],
        env={"PATH": os.defpath},
        capture_output=True,
    )
    if done.returncode:
        cause = done.stderr.decode(errors="replace").partition("\n")[0][:300]
        raise SandtrailError(f"cannot copy {WORKSPACE}: {cause}")
