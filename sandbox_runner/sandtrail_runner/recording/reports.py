"""Stores the runs and tool calls that a sandbox's own clients report."""

import time
from typing import Final

from sandtrail.model.errors import SandtrailError
from sandtrail.model.records import FROM_THE_SDK
from sandtrail.model.tracecontext import TraceContext
from sandtrail.protocol import control
from sandtrail.spans.privacy import Privacy
from sandtrail_runner.recording.writer import RecordWriter

MAX_OPEN_SPANS: Final = 10_000  # beyond that, the oldest loses the time of its start


def store_report(report: control.Report, writer: RecordWriter, privacy: Privacy) -> None:
    span, now = report.span, time.time_ns()
    now -= min(max(report.ago_ns, 0), now)
    ids = (span.span_id, span.parent_id or span.span_id)
    if not all(TraceContext.parse(f"00-{span.trace_id}-{id}-01") for id in ids):
        raise SandtrailError("a span needs a trace id of 32 hex digits, and span ids of 16")
    key = (span.trace_id, span.span_id)
    span.started_ns, span.ended_ns = writer.open_reports.setdefault(key, now), None
    if report.has_ended:
        span.ended_ns = max(now, span.started_ns)
        del writer.open_reports[key]
    elif len(writer.open_reports) > MAX_OPEN_SPANS:
        del writer.open_reports[next(iter(writer.open_reports))]
    span.sandbox_id, span.source, span.user = writer.sandbox.id, FROM_THE_SDK, ""
    span.input_tokens = span.output_tokens = None
    span.attributes = None if report.is_a_copy else "{}"  # a span with attributes is exported
    writer.write_spans([privacy.cleaned(span, {})])
