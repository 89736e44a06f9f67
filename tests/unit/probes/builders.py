"""Processes, packets and recorded streams for the probes' tests and for the fuzzer."""

import gzip
from pathlib import Path

from sandtrail.model.tracecontext import TraceContext
from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.seccheck.decoder import Decoder
from sandtrail_probes.seccheck.messages import CLASSES, HEADER, TYPE_NUMBERS
from sandtrail_probes.state.file_tree import FileTree
from sandtrail_probes.state.processes import Call
from sandtrail_probes.state.syscall_table import BY_NUMBER

NEXT = b"\n~~~\n"  # between the parts of an input that has several
TRACE, SPAN = "ab" * 16, "cd" * 8
SYSCALLS = {spec.name: (number, spec) for number, spec in BY_NUMBER.items()}


def new_call(name="call", *, trace_given=False):
    return Call(name, TraceContext(TRACE, SPAN), trace_given)


def launched(processes, pid=2, call=None, argv=("sh",), exe="/bin/sh"):
    """A call's first process, after its first exec."""
    process, call = processes.adopt(pid, housekeeping=True), call or new_call()
    assert processes.launch(pid, call, 1000)
    event = processes.exec(process, 1, exe=exe, argv=list(argv), traceparent=process.traceparent)
    event.path = exe
    return process


def launch_the_waiting(processes):
    """As the recorder does when the init reports a new command."""
    for process in list(processes.by_pid.values()):
        if process.ppid == 1:
            processes.launch(process.pid, new_call(), 0)


def empty_tree():
    return FileTree(None, lambda path: None)


def new_decoder():
    return Decoder(ProcessTable("sandbox"), empty_tree())


def packet(message, drops=0, **fields):
    header = HEADER.pack(HEADER.size, TYPE_NUMBERS[message], drops)
    return header + CLASSES[message](**fields).SerializeToString()


def recorded(target, name):
    return gzip.decompress(
        (Path(__file__).parents[2] / f"fuzz/cases/{target}/{name}.gz").read_bytes()
    )


def gaps_in(processes):
    """The code and count of each gap since the last look."""
    return [(event.code, event.lost) for event in processes.take_events() if event.kind == "gap"]
