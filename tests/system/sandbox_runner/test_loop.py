import os

from sandtrail_runner.host.loop import Loop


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
