"""What the services of a running sandbox share."""

from typing import NamedTuple

from sandtrail.record.redaction import Redactor
from sandtrail_runner.backends.backend import Backend, Launch
from sandtrail_runner.host.loop import Channel
from sandtrail_runner.recording.writer import RecordWriter


class Parts(NamedTuple):
    launch: Launch
    backend: Backend
    init: Channel
    writer: RecordWriter
    redactor: Redactor
