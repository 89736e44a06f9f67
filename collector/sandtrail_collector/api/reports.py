"""The routes by which a program, such as just-bash, reports on itself."""

import contextlib
from typing import Final

import msgspec

from sandtrail.model.errors import NotFoundError, SandtrailError
from sandtrail.model.records import SandboxRecord
from sandtrail.model.reports import MAX_BATCH_BYTES, NewReport, ReportBatch
from sandtrail.options.checks import check_own_labels, checked_labels
from sandtrail.options.resolving import rules_of
from sandtrail.protocol import control
from sandtrail.protocol.client import ask
from sandtrail_collector.api.access import OPERATORS, Caller
from sandtrail_collector.api.parts import Daemon
from sandtrail_collector.api.routing import Routes
from sandtrail_collector.sandboxes.requests import CALLER_LABEL

_REPORTERS: Final = ("ingest", *OPERATORS)


class ReportState(msgspec.Struct):
    id: str
    name: str
    gaps: int


def add_report_routes(routes: Routes, daemon: Daemon) -> None:
    home = daemon.services.home

    @routes.post("/api/v1/reports", _REPORTERS)
    def begin_report(asked: NewReport, caller: Caller) -> ReportState:
        """Begin a record that is marked as its program's own word."""
        check_own_labels(asked.labels)
        asked.labels = checked_labels(asked.labels) | {CALLER_LABEL: caller.name}
        record = daemon.launcher.receive(control.Receive(asked, rules_of(home, [])))
        daemon.audit(caller, "report", record.id)
        return _state_of(record)

    @routes.post("/api/v1/reports/{id}", _REPORTERS)
    def add_to_report(id: str, batch: ReportBatch, caller: Caller) -> ReportState:
        """Add acts. A record that gets no batch for a minute ends with a gap."""
        if len(msgspec.msgpack.encode(batch)) > MAX_BATCH_BYTES:
            raise SandtrailError(f"a batch holds up to {MAX_BATCH_BYTES // 2**20} MiB; split it")
        with contextlib.suppress(NotFoundError):
            record = ask(home, id, control.Describe())
            if record.is_self_reported and record.labels.get(CALLER_LABEL) == caller.name:
                return _state_of(ask(home, record.id, batch))
        raise NotFoundError(f"{caller.name} has no open report with that id; begin another")


def _state_of(record: SandboxRecord) -> ReportState:
    return ReportState(record.id, record.name, record.gaps)
