"""Decodes kept streams. `python -m tests.unit.probes.replays` keeps the events that they give now."""

import gzip
import struct
import time
from pathlib import Path

import msgspec

from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.ebpf import decoder as ebpf
from sandtrail_probes.ebpf.views import LaunchedViews
from sandtrail_probes.seccheck.decoder import Decoder
from sandtrail_probes.seccheck.foreign_decoder import ForeignDecoder
from sandtrail_probes.seccheck.pod_decoder import PodDecoder
from sandtrail_probes.state.file_tree import FileTree, HostEntry
from tests.unit.probes.builders import NEXT, launch_the_waiting

KEPT = Path(__file__).with_name("replays.msgpack.gz")
_ON_THE_HOST = {"old": HostEntry(True), "link": HostEntry(False, "old"), ".env": HostEntry(False)}


def tree_with_a_host():
    """Each folder on this made-up host has the same three names."""
    return FileTree(None, lambda path: _ON_THE_HOST.get(path.rpartition("/")[2]))


def mount_the_workspace(resolver):
    """No path below /dev/null can be opened, so the real host is never read."""
    tree = resolver.tree
    tree.mount(resolver.folder_at("/tmp"), "/dev/null/tmp", shared=False)
    tree.mount(workspace := resolver.folder_at("/workspace"), "/dev/null/p", shared=True)
    tree.alias, tree.workspace = resolver.folder_at("/home/p"), workspace


def seccheck(stream):
    processes = ProcessTable("sandbox")
    decoder = Decoder(processes, tree_with_a_host())
    mount_the_workspace(decoder.resolver)
    for part in stream.split(NEXT):
        if part.startswith(b"{"):
            decoder.log.feed(part)
        else:
            decoder.decode([part])
            launch_the_waiting(processes)
    decoder.finish()
    return processes.take_events()


def pod(stream):
    tables = []

    def begin(container):
        tables.append(ProcessTable("sandbox"))
        return ForeignDecoder(tables[-1])

    PodDecoder(begin).decode(stream.split(NEXT))
    return [event for table in tables for event in table.take_events()]


def probes_decoder():
    processes = ProcessTable("sandbox")
    views = LaunchedViews(processes, tree_with_a_host())
    mount_the_workspace(views.first.resolver)
    return ebpf.Decoder(processes, views, launched=True)


def guest_records(stream):
    decoder = probes_decoder()
    for ring in stream.split(NEXT):
        while len(ring) > 24:  # one of that size has counts of losses
            (size,) = struct.unpack_from("I", ring)
            decoder.decode([ring[8 : 8 + size]], 0)
            ring = ring[8 + size + -size % 8 :]
        launch_the_waiting(decoder.processes)
    return decoder.processes.take_events()


def events_of(replay):
    decode = {"seccheck": seccheck, "pod": pod, "guest_records": guest_records}[replay["target"]]
    began, events, ended = time.time_ns(), decode(replay["stream"]), time.time_ns()
    for event in events:
        if began <= event.time_ns <= ended:  # its report had no time
            event.time_ns = 0
    return [repr(dict(_set_fields(event))) for event in events]


def _set_fields(event):
    return [pair for pair in msgspec.structs.asdict(event).items() if pair[1] not in (None, ())]


def load():
    """By name: the fuzzer's target that takes it, the stream, and its events."""
    return msgspec.msgpack.decode(gzip.decompress(KEPT.read_bytes()))


if __name__ == "__main__":
    kept = {name: replay | {"events": events_of(replay)} for name, replay in load().items()}
    KEPT.write_bytes(gzip.compress(msgspec.msgpack.encode(kept), mtime=0))
