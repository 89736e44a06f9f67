import socket

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandtrail.model.records import CallRecord, SandboxRecord
from sandtrail.protocol import control
from sandtrail.protocol.control import STDOUT, Message
from sandtrail.protocol.frames import CHUNK_BYTES, Frame
from sandtrail_runner.host.loop import Channel, Loop
from sandtrail_runner.sandbox import background
from sandtrail_runner.sandbox.output_tail import TAIL_BYTES, OutputTail
from sandtrail_runner.sandbox.stand_in import StandIn

SANDBOX = SandboxRecord(id="s", name="s", host="h", user="u", started_ns=1, backend="gvisor")
CHUNK = Frame(Message.DATA, STDOUT, bytes(CHUNK_BYTES))


class Client(StandIn):
    def __init__(self):
        super().__init__()
        self.frames = []

    def send(self, frame):
        self.frames.append(frame)


class Recorder:
    """Starts nothing: the test plays each call."""

    def __init__(self):
        self.loop, self.calls = Loop(), []
        self.background = background.Background(self.loop, lambda call, _: self.calls.append(call))

    def ask(self, request):
        self.background.serve(client := Client(), request)
        return client.frames

    def start(self):
        self.ask(control.StartProcess(control.Exec(argv=[b"x"])))
        self.record = CallRecord(
            id=str(len(self.calls)), sandbox_id="s", argv=["x"], trace_id="", span_id="",
            trace_given=False, started_ns=1, exit_code=0,
        )  # fmt: skip
        self.calls[-1].spawned(self.record, 2)
        return self.calls[-1]

    def end(self):
        self.calls[-1].send(control.reply_frame(control.CallResult(self.record, SANDBOX, 0, b"")))


@given(st.lists(st.tuples(st.sampled_from([1, 2]), st.binary(min_size=1))), st.integers(0, 200))
def test_a_tail_gives_each_byte_from_an_offset_with_its_stream(pieces, offset):
    tail = OutputTail()
    for piece in pieces:
        tail.add(*piece)
    each = lambda pieces: [(stream, byte) for stream, chunk in pieces for byte in chunk]  # noqa: E731
    assert each(tail.since(offset)) == each(pieces)[offset:]


def test_tiny_pieces_are_bounded_too():
    tail = OutputTail()
    for number in range(50_000):
        tail.add(1 + number % 2, b"x")
    assert 1000 < len([*tail.since(0)]) == tail.end - tail.start < 10_000


def test_a_process_waits_for_its_first_reader_and_a_slow_one_but_not_for_none():
    recorder = Recorder()
    call = recorder.start()
    while not call.backlog:
        call.send(CHUNK)
    call.send(CHUNK)  # of the other stream, and already on its way
    assert call.tail.start == 0 and not call.is_activity

    ours, theirs = socket.socketpair()
    recorder.background.serve(Channel(recorder.loop, ours), control.ReadProcess("1"))
    assert call.backlog and call.is_activity
    went_on = []
    call.on_sent = lambda: went_on.append(True)
    theirs.close()
    assert recorder.loop.turn_until(lambda: went_on and not call.is_activity, 60)
    for _ in range(100):
        call.send(CHUNK)
    assert not call.backlog and call.tail.size < 2 * TAIL_BYTES


def test_what_is_kept_of_ended_processes_is_bounded_and_a_reader_is_told():
    recorder = Recorder()
    for number in range(background.MAX_ENDED + 1):
        call = recorder.start()
        for _ in range(16 if number < 40 else 0):
            call.send(CHUNK)
        recorder.end()
    assert sum(call.tail.size for call in recorder.calls) <= 32 * 2**20
    assert b"forgotten" in recorder.ask(control.ReadProcess("1"))[0].payload
    skipped, result = recorder.ask(control.ReadProcess("2"))
    assert (skipped.payload, result.type) == (b"1048576", Message.REPLY)
    (listed,) = recorder.ask(control.ListProcesses())
    assert msgspec.msgpack.decode(listed.payload) == {"processes": []}


@pytest.mark.parametrize("seconds", [-1, float("nan"), float("inf")])
def test_a_wait_that_no_timer_can_hold_is_refused(seconds):
    (recorder := Recorder()).start()
    assert recorder.ask(control.ReadProcess("1", 0, seconds))[0].type == Message.ERROR
