"""Loads the compiled probes with the system's libbpf."""

import ctypes
import errno
import os
import struct
from collections.abc import Mapping
from ctypes import c_char_p, c_int, c_uint, c_uint64, c_void_p
from pathlib import Path
from typing import Any, Final

from sandtrail.model.errors import SandtrailError

PROBES_OBJECT: Final = Path(__file__).parent.parent / "bin" / "probes.bpf.o"
_INSTEAD: Final = "or use --backend gvisor, which needs no eBPF"
_SIGNATURES: Final[dict[str, tuple[Any, ...]]] = {
    "bpf_object__open_file": (c_void_p, c_char_p, c_void_p),
    "bpf_object__load": (c_int, c_void_p),
    "bpf_object__find_map_by_name": (c_void_p, c_void_p, c_char_p),
    "bpf_object__next_program": (c_void_p, c_void_p, c_void_p),
    "bpf_program__attach": (c_void_p, c_void_p),
    "bpf_program__fd": (c_int, c_void_p),
    "bpf_link__destroy": (c_int, c_void_p),
    "bpf_map__set_max_entries": (c_int, c_void_p, c_uint),
    "bpf_map__fd": (c_int, c_void_p),
    "bpf_map_update_elem": (c_int, c_int, c_char_p, c_char_p, c_uint64),
    "bpf_map_lookup_elem": (c_int, c_int, c_char_p, c_char_p),
    "bpf_obj_get_info_by_fd": (c_int, c_int, c_char_p, c_void_p),
}
_SKIPPED_RUNS: Final = struct.Struct("208xQ")  # recursion_misses, in struct bpf_prog_info


def _open_library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libbpf.so.1", use_errno=True)
    except OSError as error:
        raise SandtrailError(f"libbpf is missing; `apt install libbpf1`, {_INSTEAD}") from error
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


def cpu_slots() -> int:
    possible = Path("/sys/devices/system/cpu/possible").read_text()
    return int(possible.replace(",", "-").split("-")[-1]) + 1


class BpfObject:
    """The loaded probes: their programs, links and maps."""

    def __init__(self, map_sizes: Mapping[str, int]) -> None:
        if os.geteuid():
            raise SandtrailError(f"only root may load eBPF probes; use sudo, {_INSTEAD}")
        self._library = library = _open_library()
        self._links: list[int] = []
        self._object = library.bpf_object__open_file(bytes(PROBES_OBJECT), None)
        if not self._object:
            raise SandtrailError("Sandtrail's eBPF probes are not built; install it with pip")
        for name, size in map_sizes.items():
            library.bpf_map__set_max_entries(self._map(name), size)
        if failure := library.bpf_object__load(self._object):
            raise _refusal(-failure)
        self._programs: list[int] = []
        program = None
        while program := library.bpf_object__next_program(self._object, program):
            self._programs.append(program)

    def attach(self) -> None:
        for program in self._programs:
            if not (link := self._library.bpf_program__attach(program)):
                raise _refusal(ctypes.get_errno())
            self._links.append(link)

    def detach(self) -> None:
        while self._links:
            self._library.bpf_link__destroy(self._links.pop())

    def map_fd(self, name: str) -> int:
        return int(self._library.bpf_map__fd(self._map(name)))

    def put(self, name: str, index: int, value: bytes) -> None:
        key = struct.pack("I", index)
        if failure := self._library.bpf_map_update_elem(self.map_fd(name), key, value, 0):
            raise OSError(-failure, os.strerror(-failure))

    def get(self, name: str, index: int, size: int) -> bytes:
        key, value = struct.pack("I", index), ctypes.create_string_buffer(size)
        if failure := self._library.bpf_map_lookup_elem(self.map_fd(name), key, value):
            raise OSError(-failure, os.strerror(-failure))
        return value.raw

    def skipped_runs(self) -> int:
        """How often the kernel did not run a probe because it was running on that CPU already."""
        total = 0
        for program in self._programs:
            info, size = ctypes.create_string_buffer(_SKIPPED_RUNS.size), c_uint(_SKIPPED_RUNS.size)
            fd = self._library.bpf_program__fd(program)
            self._library.bpf_obj_get_info_by_fd(fd, info, ctypes.byref(size))
            total += _SKIPPED_RUNS.unpack(info.raw)[0]
        return total

    def _map(self, name: str) -> int:
        return int(self._library.bpf_object__find_map_by_name(self._object, name.encode()))


def _refusal(number: int) -> SandtrailError:
    cause = "it needs Linux 5.17 or later with BTF; recorder.log in Sandtrail's home has details"
    if number == errno.EPERM:
        cause = "this process may not load eBPF; give it CAP_BPF and CAP_PERFMON"
    return SandtrailError(
        f"the kernel refused the probes ({os.strerror(number)}): {cause}, {_INSTEAD}"
    )
