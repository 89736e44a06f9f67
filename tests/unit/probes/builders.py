"""Processes, packets and recorded streams for the probes' tests and for the fuzzer."""

import gzip
from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from sandtrail.model.tracecontext import TraceContext
from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.seccheck.decoder import Decoder
from sandtrail_probes.seccheck.messages import HEADER, SCHEMA, TYPE_NUMBERS
from sandtrail_probes.state.file_tree import FileTree
from sandtrail_probes.state.processes import Call
from sandtrail_probes.state.syscall_table import BY_NUMBER

NEXT = b"\n~~~\n"  # between the parts of an input that has several
TRACE, SPAN = "ab" * 16, "cd" * 8
SYSCALLS = {spec.name: (number, spec) for number, spec in BY_NUMBER.items()}


def _protobuf_classes():
    """Protobuf's own library writes the messages, and is the judge of how they read."""
    of = descriptor_pb2.FieldDescriptorProto
    scalars = {
        "int": of.TYPE_INT64, "int32": of.TYPE_INT32, "uint": of.TYPE_UINT64,
        "bytes": of.TYPE_BYTES, "list": of.TYPE_BYTES,
    }  # fmt: skip
    file = descriptor_pb2.FileDescriptorProto(name="seccheck", package="sandtrail", syntax="proto3")
    for name, (_, fields) in SCHEMA.items():
        message = file.message_type.add(name=name)
        for field_name, number, kind in (field.split(":") for field in fields.split()):
            field = message.field.add(name=field_name, number=int(number))
            field.label = of.LABEL_REPEATED if kind == "list" else of.LABEL_OPTIONAL
            field.type = scalars.get(kind, of.TYPE_MESSAGE)
            if kind not in scalars:
                field.type_name = f".sandtrail.{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"sandtrail.{name}"))
        for name in SCHEMA
    }


CLASSES = _protobuf_classes()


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
