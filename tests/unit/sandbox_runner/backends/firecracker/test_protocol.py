import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandtrail.protocol.frames import FrameError
from sandtrail_runner.backends.firecracker.protocol import ClockOffset, NumberedStream


@given(st.lists(st.tuples(st.binary(max_size=9), st.none() | st.integers(0, 60), st.booleans())))
def test_a_stream_that_breaks_anywhere_loses_and_repeats_nothing(steps):
    sender, receiver, received = NumberedStream(), NumberedStream(), b""
    for data, cut, acknowledged in [*steps, (b"", None, True)]:
        sender.write(data)
        received += b"".join(receiver.feed(sender.next_message()[:cut]))
        if acknowledged:
            list(sender.feed(receiver.next_message()))
        if cut is not None:
            sender.reconnected()
            receiver.reconnected()
    assert (received, sender.backlog) == (b"".join(step[0] for step in steps), 0)


@given(st.binary(min_size=32, max_size=64).filter(lambda wire: any(wire[:16])))
def test_numbers_that_no_guest_could_have_are_refused(wire):
    with pytest.raises(FrameError):
        list(NumberedStream().feed(wire))


def test_a_delayed_message_does_not_move_the_clock():
    clock = ClockOffset()
    for guest_ms, delay_ms in [(0, 50), (500, 1), (1000, 9000)]:
        clock.sample(guest_ms * 10**6, (70_000 + guest_ms + delay_ms) * 10**6)
    assert 70_000 <= clock.offset_ns / 10**6 < 70_010
