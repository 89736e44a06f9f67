"""The recorder's hot path, in C. Its source is in probes/native."""

from collections.abc import Sequence
from typing import TypeVar

from sandtrail.model.events import Event
from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.ebpf.decoder import Decoder as RecordDecoder
from sandtrail_probes.ebpf.views import View
from sandtrail_probes.seccheck.decoder import Decoder as PacketDecoder
from sandtrail_probes.seccheck.strace_log import StraceLog
from sandtrail_probes.state.file_tree import FileTree, Node
from sandtrail_probes.state.paths import Place, Resolver, Start
from sandtrail_probes.state.processes import Process
from sandtrail_probes.state.syscall_table import SyscallSpec
from sandtrail_probes.state.tasks import Description, Descriptors, Task
from sandtrail_probes.syscalls.finished import FinishedSyscall

_Class = TypeVar("_Class", bound=type)

def uses(cls: _Class, /) -> _Class:
    """Introduce a class whose slots the C code reads and writes. objects.h lists them."""

# The model of the files. The methods that call these say what they do.
def path_of(node: Node, /) -> str: ...
def recorded(tree: FileTree, path: str, /) -> str: ...
def child(tree: FileTree, folder: Node, name: str, /) -> Node | None: ...
def add(tree: FileTree, folder: Node, name: str, is_folder: bool, link: str | None, /) -> Node: ...
def attach(tree: FileTree, node: Node, folder: Node, /) -> None: ...
def remove(tree: FileTree, folder: Node, name: str, /) -> None: ...
def resolve(
    resolver: Resolver,
    task: Task,
    start: Start | None,
    spelled: str,
    follow: bool,
    succeeded: bool,
    creates: bool,
    /,
) -> Place: ...
def start_of(resolver: Resolver, task: Task, fd: int, kernel_path: str, /) -> Start: ...
def folder_at(resolver: Resolver, real_path: str, /) -> Node: ...
def describe(place: Place, event: Event, /) -> None: ...
def put(fds: Descriptors, fd: int, description: Description | None, flags: int, /) -> None: ...
def text_at(syscall: FinishedSyscall, index: int, /) -> str | None: ...
def place_at(
    syscall: FinishedSyscall, index: int, follow: bool, creates: bool, flags: int, /
) -> Place: ...
def is_real_folder(node: Node | None, /) -> bool:
    """False for names under /proc, which are all modelled as folders."""

def trusts_kernel_path(resolver: Resolver, task: Task, known: Description | None, /) -> bool:
    """Whether the kernel's path for a descriptor is a path in the model."""

def access_of(open_flags: int, /) -> tuple[str, str | None]:
    """An open's `access` and `operation`."""

# Each records a syscall, and applies it to the model if it succeeded.
def record_delete(processes: ProcessTable, syscall: FinishedSyscall, /) -> None: ...
def record_make(processes: ProcessTable, syscall: FinishedSyscall, /) -> None: ...
def record_rename(processes: ProcessTable, syscall: FinishedSyscall, /) -> None: ...
def record_link(processes: ProcessTable, syscall: FinishedSyscall, /) -> None: ...

# gVisor
def decode_packets(decoder: PacketDecoder, packets: Sequence[bytes], /) -> None: ...
def envelope_of(packet: bytes, /) -> tuple[int, int, int, bytes]:
    """Its type, the drops so far, its thread and its container. Raises ValueError."""

def fields_of(message: bytes, /) -> list[tuple[int, int | bytes]]:
    """Each field's tag and value. Raises ValueError."""

def split_log(log: StraceLog, data: bytes, /) -> int:
    """Queue the whole records. Returns how many bytes are done with."""

def take_record(log: StraceLog, tid: int, marker: bytes, /) -> bytes | None: ...
def take_entry(log: StraceLog, tid: int, name: str, /) -> bytes | None:
    """The entry record of the syscall that this thread just finished."""

def readings(entry: bytes, spec: SyscallSpec, values: Sequence[int], /) -> list[list[str]]:
    """Each way to read an entry record as the texts of the syscall's arguments, by position."""

# eBPF
def split_ring(data: bytes | memoryview, /) -> tuple[list[bytes], int]:
    """The finished records at the start of a stretch of the ring, and their size there."""

def decode_records(decoder: RecordDecoder, records: Sequence[bytes], boot_ns: int, /) -> None: ...
def task_in(view: View, process: Process, /) -> Task:
    """A task for one syscall."""

def start_in(view: View, task: Task, name: bytes, base: bytes, /) -> Start:
    """Tell the model where the kernel says that this name starts from."""

def sift(sieve: object, events: Sequence[Event], /) -> None:
    """See the recorder's `Sieve`."""
