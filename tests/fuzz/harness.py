"""What the targets share: their register, and the stand-ins for a recorder."""

import functools
import tempfile
from pathlib import Path

import msgspec

from sandtrail.home.layout import Home
from sandtrail.model.records import SandboxRecord
from sandtrail.protocol.frames import MAX_PAYLOAD_BYTES
from sandtrail.record.redaction import Redactor
from sandtrail.rules.files import default_rules
from sandtrail_runner.network.gateway import messages
from sandtrail_runner.network.gateway.pending_calls import PendingCalls
from sandtrail_runner.recording.writer import RecordWriter
from tests.unit.probes.builders import NEXT

SECRET = "made-up-secret"
TARGETS = {}

_scratch = tempfile.TemporaryDirectory()


def target(function):
    TARGETS[function.__name__] = function
    return function


def parts(data, count):
    return (data.split(NEXT, count - 1) + [b""] * count)[:count]


def chunks(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


@functools.cache
def redactor():
    made = Redactor(b"key")
    made.learn({"API_KEY": SECRET})
    return made


@functools.cache
def writer():
    record = SandboxRecord(id="s", name="s", host="h", user="u", started_ns=1, backend="gvisor")
    return RecordWriter(Home.open(Path(_scratch.name)), record, redactor(), default_rules())


def store(events):
    """Through redaction and the rules, into a journal."""
    for event in events:
        unsigned = (event.lost, event.mode, event.port)
        assert all(number is None or number >= 0 for number in unsigned), event
    writer().add(events)
    writer().flush()
    assert all(0 <= event.time_ns < 2**32 * 10**9 for event in events)  # or no batch would load


class Recorder:
    """The far end of the gateway's connection, or of the init's."""

    backlog = 0

    def __init__(self):
        self.frames = []
        self.pending_calls = PendingCalls()

    def send(self, frame):
        assert len(frame.payload) <= MAX_PAYLOAD_BYTES
        self.frames.append(frame)

    def say(self, message):
        frames = list(messages.frames_of(message))
        for frame in frames:
            self.send(frame)
        msgspec.msgpack.decode(b"".join(f.payload for f in frames), type=messages.Message)

    async def keep_pace(self):
        pass

    until_heard = keep_pace

    async def ask(self, question):
        msgspec.msgpack.encode(question)
        return messages.Judged(question.number)
