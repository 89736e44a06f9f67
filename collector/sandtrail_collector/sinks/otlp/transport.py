"""Sends spans and logs with OpenTelemetry's own exporters."""

import importlib
import os
import socket
from collections.abc import Sequence
from typing import Any, Final

from opentelemetry import trace
from opentelemetry.logs import LogRecord
from opentelemetry.sdk.logs import ReadableLogRecord
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

import sandtrail
from sandtrail.home.config import OTLP_PREFIX, Config
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import Event
from sandtrail.spans.otlp import EXPORTED_BY
from sandtrail_collector.sinks.otlp.effect_spans import OutgoingSpan

_SCOPE: Final = InstrumentationScope("sandtrail", sandtrail.__version__)
# Receivers take protobuf on the port where they take JSON, and Python's exporter has no JSON.
_TRANSPORTS: Final = {"grpc": "grpc", "http/protobuf": "http", "http/json": "http"}
_BATCH_BYTES: Final = 1024 * 1024  # gRPC receivers refuse more than 4 MiB


class SendError(Exception):
    """The receiver did not take it. The exporter has logged why."""


class Transport:
    def __init__(self, config: Config) -> None:
        self._settings = config.otlp
        os.environ.update({OTLP_PREFIX + key: value for key, value in config.otlp.items()})
        self._resources: dict[str, Resource] = {}
        self._spans = self._exporter("TRACES", "trace_exporter", "OTLPSpanExporter")
        self._logs = None
        if config.export_events:
            self._logs = self._exporter("LOGS", "log_exporter", "OTLPLogExporter")

    def send_spans(self, spans: Sequence[OutgoingSpan]) -> None:
        sizes = [len(str(span.attributes)) + 200 for span in spans]
        _send(self._spans, [self._readable(span) for span in spans], sizes)

    def send_events(self, events: Sequence[Event]) -> None:
        records = [self._log_record(event) for event in events]
        _send(self._logs, records, [len(str(record.log_record.body)) + 200 for record in records])

    def close(self) -> None:
        for exporter in filter(None, (self._spans, self._logs)):
            exporter.shutdown()

    def _exporter(self, signal: str, module: str, name: str) -> Any:
        def setting(key: str, default: str) -> str:
            return self._settings.get(f"{signal}_{key}") or self._settings.get(key, default)

        transport = _TRANSPORTS.get(setting("PROTOCOL", "http/protobuf").strip().lower())
        milliseconds = setting("TIMEOUT", "10000").strip()
        if not transport or not milliseconds.isdecimal():
            raise SandtrailError(
                f"{OTLP_PREFIX}PROTOCOL must be http/protobuf or grpc, and TIMEOUT milliseconds"
            )
        exporters = importlib.import_module(
            f"opentelemetry.exporter.otlp.proto.{transport}.{module}"
        )
        # Left to itself, it would read the specification's milliseconds as seconds.
        return getattr(exporters, name)(timeout=int(milliseconds) / 1000 or 10)

    def _resource(self, service: str) -> Resource:
        if service not in self._resources:
            own = {"service.name": service, "host.name": socket.gethostname()}
            self._resources[service] = Resource.create(own | {EXPORTED_BY: own["host.name"]})
        return self._resources[service]

    def _readable(self, span: OutgoingSpan) -> ReadableSpan:
        return ReadableSpan(
            span.name,
            _context(span.trace_id, span.span_id),
            _context(span.trace_id, span.parent_id) if span.parent_id else None,
            self._resource(span.service),
            span.attributes,
            status=trace.Status(trace.StatusCode.ERROR, span.error)
            if span.error
            else trace.Status(),
            start_time=span.started_ns,
            end_time=span.ended_ns,
            instrumentation_scope=_SCOPE,
        )

    def _log_record(self, event: Event) -> ReadableLogRecord:
        cause = trace.NonRecordingSpan(_context(event.trace_id or "0", event.span_id or "0"))
        record = LogRecord(
            timestamp=event.time_ns,
            context=trace.set_span_in_context(cause),
            event_name=f"sandtrail.{event.kind}",
            body=event.to_dict(),
        )
        return ReadableLogRecord(record, self._resource("sandtrail"), _SCOPE)


def _context(trace_id: str, span_id: str) -> trace.SpanContext:
    sampled = trace.TraceFlags(trace.TraceFlags.SAMPLED)
    return trace.SpanContext(int(trace_id, 16), int(span_id, 16), False, sampled)


def _send(exporter: Any, items: Sequence[Any], sizes: Sequence[int]) -> None:
    start = batched = 0
    for index, size in enumerate(sizes, 1):
        batched += size
        if batched >= _BATCH_BYTES or index == len(sizes):
            if exporter.export(items[start:index]).name != "SUCCESS":
                raise SendError
            start, batched = index, 0
