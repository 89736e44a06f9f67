"""A bundle is a tar file whose last member signs every byte before it."""

import contextlib
import hashlib
import io
import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Final

import msgspec

from sandtrail.evidence.verification import Examination, examine
from sandtrail.model.errors import SandtrailError
from sandtrail.record.journal import Kind, read_entries
from sandtrail.record.seals import Seal, Signer

VERSION: Final = 1
MANIFEST: Final = "sandtrail-bundle.json"
_BLOCK: Final = tarfile.BLOCKSIZE
_TAIL_BYTES: Final = 4 * _BLOCK
_MEMBER: Final = re.compile(r"(?:journals|spans)/[0-9a-f]{20}\.journal")
_COPY_BYTES: Final = 1024 * 1024


class Manifest(msgspec.Struct):
    version: int
    ref: str


@dataclass
class Opened:
    problem: str | None = None
    key: str = ""
    folder: Path = Path()
    journals: dict[str, Examination] = field(default_factory=dict)  # by sandbox id


def is_bundle(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return path.is_file() and file.read(len(MANIFEST)) == MANIFEST.encode()
    return False


def write_bundle(output: BinaryIO, ref: str, members: dict[str, Path], signer: Signer) -> None:
    digest = hashlib.sha256()

    def write(data: bytes) -> None:
        digest.update(data)
        output.write(data)

    def add(name: str, source: BinaryIO) -> None:
        left = size = source.seek(0, 2)  # a running sandbox's journal grows meanwhile
        source.seek(0)
        write(_header(name, size))
        while data := source.read(min(left, _COPY_BYTES)):
            write(data)
            left -= len(data)
        write(bytes(-size % _BLOCK))

    add(MANIFEST, io.BytesIO(msgspec.json.encode(Manifest(VERSION, ref))))
    for name, path in members.items():
        with path.open("rb") as file:
            add(name, file)
    output.write(_tail(signer.seal(b"bundle", digest.digest(), is_final=True)))


def _header(name: str, size: int) -> bytes:
    member = tarfile.TarInfo(name)
    member.size = size
    return member.tobuf(tarfile.GNU_FORMAT)


def _tail(seal: Seal) -> bytes:
    text = msgspec.json.encode(seal).ljust(_BLOCK)
    return _header("seal.json", _BLOCK) + text + bytes(2 * _BLOCK)


def _seal_of(file: BinaryIO) -> Seal | None:
    if (left := file.seek(0, 2) - _TAIL_BYTES) < 0:
        return None
    file.seek(0)
    digest = hashlib.sha256()
    while data := file.read(min(left, _COPY_BYTES)):
        digest.update(data)
        left -= len(data)
    tail = file.read()
    try:
        seal = msgspec.json.decode(tail[_BLOCK : 2 * _BLOCK], type=Seal)
    except ValueError:
        return None
    return seal if tail == _tail(seal) and seal.is_genuine(b"bundle", digest.digest()) else None


@contextlib.contextmanager
def open_bundle(path: Path) -> Iterator[Opened]:
    """Unpack it for as long as the block lasts. Nothing is parsed before its signature holds."""
    with path.open("rb") as file, tempfile.TemporaryDirectory() as folder:
        if not (seal := _seal_of(file)):
            yield Opened("it is no bundle, or it was changed or cut after it was signed")
            return
        opened = Opened(None, seal.key, Path(folder))
        file.seek(0)
        try:
            _unpack(file, opened.folder)
        except (tarfile.TarError, msgspec.DecodeError) as error:
            opened.problem = f"it is signed, but malformed ({error})"
        for journal in opened.folder.glob("journals/*"):
            found = opened.journals[journal.stem] = examine(journal)
            if found.problem or found.sandbox_id != journal.stem:
                opened.problem = f"{journal.name}: {found.problem or 'it is of another sandbox'}"
        for journal in opened.folder.glob("spans/*"):  # `import` would put these in force
            with contextlib.suppress(SandtrailError):  # nothing is loaded past the damage
                if any(read_entries(journal, only=[Kind.ACTIONS, Kind.EXCEPTIONS])):
                    opened.problem = f"{journal.name}: it has actions or exceptions"
        yield opened


def _unpack(file: BinaryIO, folder: Path) -> None:
    with tarfile.open(fileobj=file, mode="r:") as archive:
        for member in archive:
            is_plain = member.isreg() and not member.issparse()
            if not (is_plain and (source := archive.extractfile(member))):
                raise tarfile.TarError(f"{member.name} is no plain file")
            if member.name == MANIFEST:
                version = msgspec.json.decode(source.read(_COPY_BYTES), type=Manifest).version
                if version != VERSION:
                    raise SandtrailError(f"the bundle has format {version}; upgrade Sandtrail")
            elif _MEMBER.fullmatch(member.name):
                (folder / member.name).parent.mkdir(exist_ok=True)
                with (folder / member.name).open("wb") as copy:
                    shutil.copyfileobj(source, copy)
