"""Turns `--image` into a root folder in the cache."""

import bz2
import contextlib
import fcntl
import gzip
import hashlib
import io
import json
import lzma
import os
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, Final, cast

import zstandard

from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError, describe
from sandtrail.model.text import encode
from sandtrail.options.checks import Mount, StrPath
from sandtrail.options.images.pulling import place_of
from sandtrail.options.images.tools import ARCHITECTURE
from sandtrail_runner.rootfs import image_expiry
from sandtrail_runner.rootfs.unpacking import ImageError, RootBuilder, walk

_CACHE_VERSION: Final = 1
_MAX_MANIFEST_BYTES: Final = 4 * 1024 * 1024
_BROKEN: Final = (
    tarfile.TarError, zlib.error, lzma.LZMAError, zstandard.ZstdError, EOFError, ValueError,
    LookupError, TypeError, AttributeError, RecursionError, OverflowError,
)  # fmt: skip
_DECOMPRESSORS: Final[dict[bytes, Callable[[IO[bytes]], Any]]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda file: zstandard.ZstdDecompressor().stream_reader(
        file, read_across_frames=True
    ),
}
_DAMAGED: Final = "it is cut short, damaged, or no tar archive"


def image_root(
    image: StrPath, home: Home, mounts: list[Mount], live_folder: Path
) -> tuple[Path, dict[bytes, bytes]]:
    """The unpacked root, and the environment that the image asks for. `image` is an absolute
    path, or a pinned name."""
    cure = "give a name, a root folder, a tarball of one, or an archive from `docker save`"
    if os.path.isabs(image):
        source = Path(image)
        if home.path.is_relative_to(source) or source.is_relative_to(home.path):
            raise SandtrailError(f"the image {image} overlaps Sandtrail's home; use another folder")
    elif pulled := place_of(os.fspath(image), home):
        source, cure = pulled, f"to fetch it anew, remove {pulled}"
    else:
        raise SandtrailError(f"{image} is no longer in the cache; try again")
    try:
        with home.owner.acting():
            folder = (_cached if os.path.isabs(image) else _cached_download)(source, home)
        root = folder / "root"
        # The runtime makes missing mount points in the root, where later sandboxes would see them.
        if not all(os.path.lexists(f"{root}{mount.destination}") for mount in mounts):
            root = shutil.copytree(root, live_folder / "root", symlinks=True, copy_function=os.link)
        variables = json.loads((folder / "env.json").read_text())
    except (ImageError, OSError, *_BROKEN) as error:
        cause = describe(error) if isinstance(error, OSError) else str(error).partition("\n")[0]
        raise SandtrailError(f"cannot use the image {image} ({cause}); {cure}") from error
    pairs = (encode(variable).partition(b"=") for variable in variables)
    return root, {name: value for name, _, value in pairs if name and b"\0" not in name + value}


def _cached_download(download: Path, home: Home) -> Path:
    image_expiry.hold(download)
    is_new = not _folder_for(download, home).exists()
    os.utime(folder := _cached(download, home))
    if is_new:
        image_expiry.remove_unused(home, lambda other: _folder_for(other, home))
    return folder


def _folder_for(image: Path, home: Home) -> Path:
    return home.cache / "images" / _fingerprint(image)


def _cached(image: Path, home: Home) -> Path:
    if (folder := _folder_for(image, home)).exists():
        return folder
    (cache := folder.parent).mkdir(exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            draft = cache / "draft"
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            try:
                builder = RootBuilder(draft / "root")
                (draft / "env.json").write_text(json.dumps(_unpack(image, builder, draft)))
                builder.finish()
                draft.rename(folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    return folder


def _fingerprint(image: Path) -> str:
    """By change times, which no tool can set back. Hashing the content would slow every start."""
    digest = hashlib.sha256(b"%d %s" % (_CACHE_VERSION, bytes(image)))
    for name, status in [("", image.stat()), *(walk(image) if image.is_dir() else ())]:
        digest.update(b"\0%s %d %d" % (encode(name), status.st_ino, status.st_ctime_ns))
    return digest.hexdigest()[:32]


def _unpack(image: Path, builder: RootBuilder, scratch: Path) -> list[str]:
    if image.is_dir():
        if _is_layered(image):
            return _apply_layers(image, builder)
        builder.copy_folder(image)
        return []
    if not image.is_file():
        raise ImageError("it is not a file or folder")
    with _open_tar(image) as archive:
        builder.apply(archive, whiteouts=False)
    if not _is_layered(builder.root):
        return []
    with tempfile.TemporaryDirectory(dir=scratch) as holder:
        layers = builder.root.rename(Path(holder, "layers"))
        builder.root.mkdir()
        return _apply_layers(layers, builder)


def _is_layered(folder: Path) -> bool:
    has_manifest = (folder / "oci-layout").exists() or (folder / "manifest.json").exists()
    return has_manifest and not any(os.path.lexists(folder / name) for name in ("bin", "usr"))


def _apply_layers(folder: Path, builder: RootBuilder) -> list[str]:
    if (folder / "manifest.json").exists():
        images = _read_json(folder, "manifest.json")
        if len(images) != 1:
            raise ImageError(f"it holds {len(images)} images, not one")
        config, layers = images[0]["Config"], images[0]["Layers"]
    else:
        manifest = _oci_manifest(folder)
        config, layers = _blob(manifest["config"]), map(_blob, manifest["layers"])
    settings = _read_json(folder, config)
    if settings.get("architecture", ARCHITECTURE) != ARCHITECTURE:
        raise ImageError(f"it is for {settings['architecture']}, not {ARCHITECTURE}")
    for layer in layers:
        with _open_tar(_member(folder, layer)) as archive:
            builder.apply(archive, whiteouts=True)
    return [str(variable) for variable in (settings.get("config") or {}).get("Env") or []]


def _oci_manifest(folder: Path) -> Any:
    document = _read_json(folder, "index.json")
    for _ in range(4):
        if "layers" in document:
            return document
        fitting = [
            entry
            for entry in document["manifests"]
            if entry.get("platform", {}).get("architecture") in (None, ARCHITECTURE)
        ]
        if len(fitting) != 1:
            raise ImageError(f"it holds {len(fitting)} images for {ARCHITECTURE}, not one")
        document = _read_json(folder, _blob(fitting[0]))
    raise ImageError("its indexes nest too deeply")


def _blob(descriptor: Any) -> str:
    return "blobs/" + str(descriptor["digest"]).replace(":", "/")


def _member(folder: Path, name: str) -> Path:
    path = (folder / name).resolve()
    if not path.is_relative_to(folder.resolve()) or not path.is_file():
        raise ImageError(f"it names {name}, which it does not contain")
    if path.parent.name == "sha256":
        with path.open("rb") as blob:
            if hashlib.file_digest(blob, "sha256").hexdigest() != path.name:
                raise ImageError(f"{name} does not match its digest")
    return path


def _read_json(folder: Path, name: str) -> Any:
    with _member(folder, name).open("rb") as file:
        return json.loads(file.read(_MAX_MANIFEST_BYTES))


class _Watched(io.BufferedIOBase):
    """Keeps the last read: tarfile takes a bad header for the archive's end, and says nothing."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.last_read = b""
        self._stream = stream

    def read(self, size: int | None = -1) -> bytes:
        self.last_read = self._stream.read(-1 if size is None else size)
        return self.last_read

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._stream.seek(offset, whence)

    def tell(self) -> int:
        return self._stream.tell()


@contextlib.contextmanager
def _open_tar(path: Path) -> Iterator[tarfile.TarFile]:
    """The caller reads every member, in order. A cut or damaged archive is an error."""
    with path.open("rb") as file:
        magic = file.peek(6)
        decompress = next((d for m, d in _DECOMPRESSORS.items() if magic.startswith(m)), None)
        stream = _Watched(decompress(file) if decompress else file)
        try:
            with tarfile.open(fileobj=cast("IO[bytes]", stream), mode="r:") as archive:
                yield archive
            if stream.last_read != bytes(tarfile.BLOCKSIZE):
                raise ImageError(_DAMAGED)
            while decompress and stream.read(2**20):  # the checksum comes last
                pass
        except (tarfile.ReadError, gzip.BadGzipFile, EOFError) as error:
            raise ImageError(_DAMAGED) from error
