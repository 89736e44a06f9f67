"""A distribution's kernel, made into what Firecracker boots, and the modules that it needs."""

import lzma
import re
import struct
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Final

import lz4.block
import zstandard

from sandtrail.model.errors import SandtrailError

_OLDEST: Final = (5, 17)
_ELF, _LZ4, _ZSTD, _XZ = b"\x7fELF", b"\x02\x21\x4c\x18", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ"
_LZ4_BLOCK_BYTES: Final = 8 * 2**20
_BTF_HEADER: Final = b"\x9f\xeb\x01\x00\x18\x00\x00\x00"
# Names that are in a kernel's BTF only if it has what the probes use.
_NEEDED: Final = {
    b"\0btf_trace_sys_exit\0": "system call tracepoints for eBPF (CONFIG_BPF_EVENTS)",
    b"\0bpf_ringbuf_map\0": "eBPF (CONFIG_BPF_SYSCALL)",
    b"\0mem_cgroup_per_node\0": "the memory cgroup (CONFIG_MEMCG)",
}
_BROKEN: Final = (
    struct.error, zlib.error, lzma.LZMAError, zstandard.ZstdError, lz4.block.LZ4BlockError,
)  # fmt: skip


def elf_of(image: bytes) -> bytes:
    """Decompress a kernel image, because Firecracker boots only an ELF."""
    if image.startswith(_ELF):
        return image
    try:
        if image[0x202:0x206] == b"HdrS":
            offset, length = struct.unpack_from("<II", image, 0x248)
            start = (image[0x1F1] + 1) * 512 + offset
            if (elf := _decompressed(image[start : start + length])).startswith(_ELF):
                return elf
    except _BROKEN as error:
        raise SandtrailError(f"it is damaged ({error})") from error
    raise SandtrailError("it is no x86-64 Linux kernel in ELF or bzImage form")


def release_of(elf: bytes) -> str:
    """Raises unless it can run the probes."""
    if not (found := re.search(rb"Linux version ((\d+)\.(\d+)[!-~]*)", elf)):
        raise SandtrailError("it is no Linux kernel")
    release = found[1].decode()
    if (int(found[2]), int(found[3])) < _OLDEST:
        raise SandtrailError(f"it is Linux {release}, and the probes need 5.17 or later")
    if _BTF_HEADER not in elf:
        raise SandtrailError("it has no BTF (CONFIG_DEBUG_INFO_BTF), which the probes need")
    for name, feature in _NEEDED.items():
        if name not in elf:
            raise SandtrailError(f"it lacks {feature}")
    return release


def modules_in_order(folder: Path, wanted: Iterable[str]) -> dict[str, bytes]:
    """The wanted modules that exist, each after its dependencies. The rest must be built in."""
    files = {path.name.partition(".")[0].replace("-", "_"): path for path in folder.rglob("*.ko*")}
    ordered: dict[str, bytes] = {}

    def add(name: str) -> None:
        if path := files.pop(name.replace("-", "_"), None):
            try:
                module = _decompressed(path.read_bytes())
            except _BROKEN as error:
                raise SandtrailError(f"its module {path.name} is damaged") from error
            depends = re.search(rb"\0depends=([\w,-]*)\0", module)
            for other in depends[1].decode().split(",") if depends else ():
                add(other)
            ordered[f"{len(ordered):02}-{name}.ko"] = module

    for name in wanted:
        add(name)
    return ordered


def _decompressed(data: bytes) -> bytes:
    """A kernel's payload has its size appended, so whatever follows the stream is ignored."""
    if data.startswith(_ZSTD):
        return zstandard.ZstdDecompressor().decompressobj().decompress(data)
    if data.startswith(_XZ):
        return lzma.LZMADecompressor().decompress(data)
    if data.startswith(b"\x1f\x8b"):
        return zlib.decompressobj(wbits=31).decompress(data)
    if not data.startswith(_LZ4):
        return data
    blocks, position = [], len(_LZ4)
    while position + 4 < len(data):
        end = position + 4 + int.from_bytes(data[position : position + 4], "little")
        blocks.append(lz4.block.decompress(data[position + 4 : end], _LZ4_BLOCK_BYTES))
        position = end
    return b"".join(blocks)
