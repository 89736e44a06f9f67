import os
import socket

from sandtrail.protocol.frames import Frame
from sandtrail_runner.host.loop import Channel, Loop


def test_a_timer_that_sets_itself_again_lets_descriptors_have_their_turn():
    loop, happened = Loop(), []
    readable, writable = os.pipe()
    loop.watch(readable, lambda: happened.append(os.read(readable, 1)))

    def again():
        happened.append("timer")
        os.write(writable, b"x")
        if len(happened) < 100:
            loop.after(0, again)

    loop.after(0, again)
    while len(happened) < 3:
        loop.turn()
    os.close(readable), os.close(writable)
    assert happened == ["timer", b"x", "timer"]


def test_turning_until_something_says_whether_it_happened():
    loop, happened = Loop(), []
    assert not loop.turn_until(lambda: happened, 0.001)
    loop.after(0.001, lambda: happened.append(True))
    assert loop.turn_until(lambda: happened)


def test_frames_read_with_the_one_that_holds_a_channel_wait_for_its_release():
    loop, (ours, theirs), later = Loop(), socket.socketpair(), []
    channel, first = Channel(loop, ours), []
    channel.on_frame = lambda frame: (first.append(frame.type), channel.hold())
    with theirs:
        theirs.sendall(Frame(1).pack() + Frame(2).pack())
        loop.turn_until(lambda: first)
        theirs.sendall(Frame(3).pack())
    channel.on_frame = lambda frame: later.append(frame.type)
    channel.release()
    loop.turn_until(lambda: channel.closed)
    assert (first, later) == ([1], [2, 3])


def test_closing_when_read_delivers_what_has_arrived():
    (ours, theirs), heard = socket.socketpair(), []
    channel = Channel(Loop(), ours)
    channel.on_frame = heard.append
    with theirs:
        theirs.sendall(Frame(13).pack())
        channel.close_when_read()
    assert channel.closed and heard == [Frame(13)]
