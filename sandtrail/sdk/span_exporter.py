"""Sends a program's own spans to Sandtrail, so that `show` can lay them beside their effects."""

import logging
from collections.abc import Sequence

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import ReadableSpan, export

from sandtrail.model.errors import SandtrailError
from sandtrail.options.checks import StrPath
from sandtrail.sdk.client import Client

log = logging.getLogger(__name__)


class SpanExporter(export.SpanExporter):
    """For a `BatchSpanProcessor`. It uses the home's socket, so it needs no port or token."""

    def __init__(self, *, home: StrPath | None = None) -> None:
        self._client = Client(home=home)

    def export(self, spans: Sequence[ReadableSpan]) -> export.SpanExportResult:
        request = encode_spans(spans).SerializeToString()
        try:
            self._client.send_spans(request, "application/x-protobuf")
        except SandtrailError as error:
            log.warning("cannot send spans to Sandtrail: %s", error)
            return export.SpanExportResult.FAILURE
        return export.SpanExportResult.SUCCESS
