"""Sends spans and logs with OpenTelemetry's own exporters."""

import functools
import importlib
import logging
import os
import socket
import time
from collections.abc import Callable, Sequence
from typing import Any, Final

from opentelemetry import trace
from opentelemetry.logs import LogRecord
from opentelemetry.sdk.logs import ReadableLogRecord
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

import sandtrail
from sandtrail import Event, SandtrailError
from sandtrail.home.config import OTLP_PREFIX, Config
from sandtrail.spans.otlp import EXPORTED_BY
from sandtrail_collector.sinks.http_client import new_session
from sandtrail_collector.sinks.otlp import refusals
from sandtrail_collector.sinks.otlp.effect_spans import OutgoingSpan

_SCOPE: Final = InstrumentationScope("sandtrail", sandtrail.__version__)
# Receivers take protobuf on the port where they take JSON, and Python's exporter has no JSON.
_TRANSPORTS: Final = {"grpc": "grpc", "http/protobuf": "http", "http/json": "http"}
_EXPORTERS: Final = {
    "TRACES": ("trace_exporter", "OTLPSpanExporter"), "LOGS": ("log_exporter", "OTLPLogExporter"),
}  # fmt: skip
_PROVIDER: Final = "OTEL_PYTHON_EXPORTER_OTLP_HTTP_{}CREDENTIAL_PROVIDER"
_BATCH_BYTES: Final = 1024 * 1024  # gRPC receivers refuse more than 4 MiB
_REFUSED: Final = "refused"

log = logging.getLogger(__name__)


class Transport:
    """Converts spans and events to the SDK's types, and exports them in batches of bounded size."""

    def __init__(self, config: Config, before_sending: Callable[[], None]) -> None:
        self._config, self._before_sending = config, before_sending
        self._exporters: dict[str, Any] = {}
        self.left_out = 0  # spans and events that the receiver would not take

    def open(self) -> None:
        """Apart from the constructor, because importing an exporter is slow."""
        if not self._exporters:
            os.environ.update({OTLP_PREFIX + k: v for k, v in self._config.otlp.items()})
            signals = ["TRACES", "LOGS"] if self._config.export_events else ["TRACES"]
            self._exporters = {signal: self._exporter(signal) for signal in signals}

    def send_spans(self, spans: Sequence[OutgoingSpan]) -> None:
        self._send("TRACES", list(map(_readable, spans)), [span.attributes for span in spans])

    def send_events(self, events: Sequence[Event]) -> None:
        records = list(map(_log_record, events))
        self._send("LOGS", records, [record.log_record.body for record in records])

    def close(self) -> None:
        for exporter in self._exporters.values():
            exporter.shutdown()

    def _send(self, signal: str, items: Sequence[Any], contents: Sequence[Any]) -> None:
        self._before_sending()
        start = size = 0
        for end, content in enumerate(contents, 1):
            size += len(str(content)) + 200
            if size >= _BATCH_BYTES or end == len(items):
                self._send_batch(signal, items[start:end])
                start, size = end, 0

    def _send_batch(self, signal: str, batch: Sequence[Any]) -> None:
        """One that is refused is halved, until what the receiver objects to stands alone."""
        self._before_sending()
        try:
            refusals.export(self._exporters[signal], batch)
        except refusals.BatchRefusedError as error:
            if half := len(batch) // 2:
                self._send_batch(signal, batch[:half])
                self._send_batch(signal, batch[half:])
                return
            # If this is refused too, the item was not the cause, and it waits as in an outage.
            refusals.export(self._exporters[signal], [_stand_in(batch[0])])
            self.left_out += 1
            log.warning("export has left out one of the %s: %s", signal.lower(), error)

    def _exporter(self, signal: str) -> Any:
        def setting(key: str, default: str) -> str:
            return self._config.otlp.get(f"{signal}_{key}") or self._config.otlp.get(key, default)

        transport = _TRANSPORTS.get(setting("PROTOCOL", "http/protobuf").strip().lower())
        milliseconds = setting("TIMEOUT", "10000").strip()
        if not transport or not milliseconds.isdecimal():
            raise SandtrailError(
                f"{OTLP_PREFIX}PROTOCOL must be http/protobuf or grpc, and TIMEOUT milliseconds"
            )
        module, name = _EXPORTERS[signal]
        found = importlib.import_module(f"opentelemetry.exporter.otlp.proto.{transport}.{module}")
        # Left to itself, it would read the specification's milliseconds as seconds.
        options: dict[str, Any] = {"timeout": int(milliseconds) / 1000 or 10}
        has_own_session = any(os.environ.get(_PROVIDER.format(s)) for s in ("", f"{signal}_"))
        if transport == "http" and not has_own_session:
            options["session"] = new_session("the receiver")
            options["session"].hooks["response"].append(refusals.note_answer)
        return getattr(found, name)(**options)


@functools.cache
def _resource(service: str) -> Resource:
    host = socket.gethostname()
    return Resource.create({"service.name": service, "host.name": host, EXPORTED_BY: host})


def _readable(span: OutgoingSpan) -> ReadableSpan:
    return ReadableSpan(
        span.name,
        _context(span.trace_id, span.span_id),
        _context(span.trace_id, span.parent_id) if span.parent_id else None,
        _resource(span.service),
        span.attributes,
        status=trace.Status(trace.StatusCode.ERROR, span.error) if span.error else trace.Status(),
        start_time=span.started_ns,
        end_time=span.ended_ns,
        instrumentation_scope=_SCOPE,
    )


def _log_record(event: Event) -> ReadableLogRecord:
    cause = trace.NonRecordingSpan(_context(event.trace_id or "0", event.span_id or "0"))
    record = LogRecord(
        timestamp=event.time_ns,
        context=trace.set_span_in_context(cause),
        event_name=f"sandtrail.{event.kind}",
        body=event.to_dict(),
    )
    return ReadableLogRecord(record, _resource("sandtrail"), _SCOPE)


def _stand_in(item: ReadableSpan | ReadableLogRecord) -> ReadableSpan | ReadableLogRecord:
    """It has the item's place in its trace and nothing else of it, not even its time."""
    now, resource = time.time_ns(), _resource("sandtrail")
    if isinstance(item, ReadableSpan):
        status = trace.Status(trace.StatusCode.ERROR, "the receiver refused this span")
        return ReadableSpan(
            f"sandtrail: {_REFUSED}", item.context, item.parent, resource, status=status,
            start_time=now, end_time=now, instrumentation_scope=_SCOPE,
        )  # fmt: skip
    record = LogRecord(
        timestamp=now, context=item.log_record.context, event_name=f"sandtrail.{_REFUSED}"
    )
    return ReadableLogRecord(record, resource, _SCOPE)


def _context(trace_id: str, span_id: str) -> trace.SpanContext:
    sampled = trace.TraceFlags(trace.TraceFlags.SAMPLED)
    return trace.SpanContext(int(trace_id, 16), int(span_id, 16), False, sampled)
