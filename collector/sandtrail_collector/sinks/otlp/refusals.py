"""Learns why a batch failed. OpenTelemetry's exporters say only that it did."""

import logging
import re
import threading
from typing import Any, Final

import requests

from sandtrail_collector.sinks.runner import DeliveryError, LastingError

_ABOUT_THE_BATCH: Final = (400, 413, 422, "INVALID_ARGUMENT")
_ABOUT_THE_SENDER: Final = (
    *(401, 403, 404, 405, 410, 415),
    *("UNAUTHENTICATED", "PERMISSION_DENIED", "NOT_FOUND", "UNIMPLEMENTED"),
)
_last = threading.local()


class BatchRefusedError(LastingError):
    """The receiver may still take other batches, or a part of this one."""


def note_answer(response: requests.Response, **_: Any) -> None:
    """A hook for the session of an HTTP exporter."""
    _last.status = response.status_code


def _note_grpc_status(record: logging.LogRecord) -> bool:
    found = re.search(r"StatusCode\.(\w+)", message := record.getMessage())
    _last.status = found and found[1]
    if _last.status == "RESOURCE_EXHAUSTED" and "larger than max" in message:  # else it is busy
        _last.status = 413
    return True


logging.getLogger("opentelemetry.exporter.otlp.proto.grpc.exporter").addFilter(_note_grpc_status)


def export(exporter: Any, batch: Any) -> None:
    _last.status = None
    if exporter.export(batch).name == "SUCCESS":
        return
    if (status := _last.status) in _ABOUT_THE_BATCH:
        raise BatchRefusedError(f"the receiver answered {status}")
    if status in _ABOUT_THE_SENDER:
        raise LastingError(f"the receiver answered {status}; check its endpoint and headers")
    raise DeliveryError("the receiver did not take a batch; see the daemon's log")
