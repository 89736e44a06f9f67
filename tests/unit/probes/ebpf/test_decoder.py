import errno
import os
import stat

import pytest

from sandtrail.model.events import EFFECT_KINDS, FILE_KINDS, NET_KINDS
from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.ebpf.decoder import Decoder
from sandtrail_probes.ebpf.layout import BY_NUMBER, NUMBER_32_BIT, RECORD, Record
from sandtrail_probes.ebpf.source import Losses
from sandtrail_probes.ebpf.views import LaunchedViews
from tests.unit.probes.builders import empty_tree, gaps_in

NUMBERS = {spec.name: number for number, spec in BY_NUMBER.items()}
CWD = 2**32 - 100
SECOND = 10**9


def record(kind, number=0, texts=(), values=(), *, result=0, pid=5, started=SECOND, mounts=1):
    lengths, values = [*map(len, texts), *[0] * 5][:5], [*values, *[0] * 5][:5]
    process = (started, 100 + pid, 100 + pid, pid, 1000, mounts)
    head = RECORD.pack(kind, NUMBERS.get(number, number), result, 7, *process, *values, *lengths, 0)
    return head + b"".join(texts)


def opened(name, real, flags=0, created=0, **fields):
    values = (CWD, 0, flags, created, stat.S_IFREG)
    return record(Record.OPEN, "openat", (name, b"/work", real), values, result=3, **fields)


@pytest.fixture
def decoder():
    processes = ProcessTable("sandbox")
    return Decoder(processes, LaunchedViews(processes, empty_tree()), launched=True)


def events_of(decoder, *records):
    decoder.decode(records, boot_ns=1000)
    return decoder.processes.take_events()


def test_an_open_has_the_kernels_path_and_the_spelling_only_if_that_differs(decoder):
    plain, linked = events_of(
        decoder, opened(b"a", b"/work/a", os.O_WRONLY, created=1), opened(b"link", b"/etc/hosts")
    )
    assert (plain.path, plain.via, plain.access, plain.created) == ("/work/a", None, "write", True)
    assert (linked.path, linked.via, linked.access) == ("/etc/hosts", "/work/link", "read")
    assert (plain.time_ns, plain.pid, plain.uid) == (1007, 5, 1000)


def test_other_syscalls_follow_the_symlinks_that_earlier_ones_made(decoder):
    _, deleted = events_of(
        decoder,
        record(Record.CALL, "symlinkat", (b"/real", b"", b"link", b"/work"), (0, CWD)),
        record(Record.CALL, "unlinkat", (b"link/a", b"/work"), (CWD,)),
    )
    assert (deleted.kind, deleted.path, deleted.via) == ("file.delete", "/real/a", "/work/link/a")


def test_a_path_in_another_mount_namespace_is_unresolved(decoder):
    events = events_of(decoder, opened(b"/a", b"/a"), opened(b"/a", b"/a", mounts=2))
    assert [event.flags for event in events] == [(), ("unresolved",)]


def test_a_reused_pid_is_another_process(decoder):
    events = events_of(decoder, *(opened(b"/a", b"/a", started=n * SECOND) for n in (1, 1, 2)))
    assert events[0].process == events[1].process != events[2].process


def test_an_interrupted_syscall_is_unconfirmed_and_a_failed_one_has_its_errno(decoder):
    results = (-512, -errno.EROFS)
    deletes = (record(Record.CALL, "unlinkat", (b"/a", b"/"), (CWD,), result=r) for r in results)
    outcomes = [(event.error, event.flags) for event in events_of(decoder, *deletes)]
    assert outcomes == [(None, ("unconfirmed",)), ("EROFS", ())]


@pytest.mark.parametrize(
    ("number", "kinds"), [(NUMBER_32_BIT, EFFECT_KINDS), ("io_uring_setup", FILE_KINDS + NET_KINDS)]
)
def test_a_blind_spot_is_its_processs_gap(decoder, number, kinds):
    (gap,) = events_of(decoder, record(Record.BLIND, number))
    assert (gap.code, gap.kinds, gap.pid, gap.time_ns) == ("blind_spot", kinds, 5, 1007)


def test_the_kernels_counters_become_gaps_when_they_grow(decoder):
    losses = Losses(decoder)
    for counts in ((0, 0), (5, 0), (5, 0), (7, 1), (7, 1)):
        losses.update(*counts)
    assert gaps_in(decoder.processes) == [("ebpf_ring", 5), ("ebpf_ring", 2), ("ebpf_skip", None)]
