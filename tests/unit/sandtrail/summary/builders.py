"""Short ways to write events and records."""

from sandtrail.model.events import Event
from sandtrail.model.records import CallRecord, SandboxRecord, SpanRecord

TRACE = "a" * 32


def event(kind, path=None, **fields):
    return Event(kind, 1, path=path, **{"sandbox_id": "box"} | fields)


def read(path, **fields):
    return event("file.open", path, access="read", **fields)


def write(path, **fields):
    return event("file.open", path, access="write", **fields)


def create(path, **fields):
    return write(path, created=True, **fields)


def run(process, *argv, **fields):
    return event("process.exec", process=process, argv=list(argv), **fields)


def net(action, address="192.0.2.1", port=443, **fields):
    return event(f"net.{action}", address=address, port=port, **{"protocol": "tcp"} | fields)


def sandbox(id="box", **fields):
    usual = {"name": id, "host": "h", "user": "u", "started_ns": 1, "backend": "gvisor"}
    return SandboxRecord(id=id, **usual | {"state": "finished"} | fields)


def call(id, span_id, started_ns=1, **fields):
    usual = {"sandbox_id": "box", "argv": ["true"], "trace_id": TRACE, "trace_given": True}
    return CallRecord(id=id, span_id=span_id, started_ns=started_ns, **usual | fields)


def span(id, role="tool", started_ns=1, **fields):
    usual = {"trace_id": TRACE, "parent_id": None, "name": id, "ended_ns": started_ns + 1}
    return SpanRecord(span_id=id, role=role, started_ns=started_ns, **usual | fields)
