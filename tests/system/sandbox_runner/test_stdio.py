import os
import random
import signal
import termios

import pytest

from tests.terminal import Terminal


def test_streams_pass_through_unchanged(each_backend):
    data = random.Random(1).randbytes(5_000_000)
    run = each_backend.shell("cat; echo apart >&2; exit 7", "--quiet", stdin=data, status=7)
    assert run.stdout.encode(errors="surrogateescape") == data
    assert run.stderr == "apart\n"


def test_input_that_nobody_reads_holds_nothing_up(each_backend):
    assert each_backend.run("head", "-c1", stdin=b"x" * 3_000_000).stdout == "x"


def test_a_closed_pipe_gives_the_command_sigpipe(each_backend):
    with each_backend.start("run", f"--backend={each_backend.backend}", "--", "yes") as process:
        assert process.stdout.read(4) == b"y\ny\n"
        process.stdout.close()
        assert process.wait() == 128 + signal.SIGPIPE


def test_background_processes_end_with_the_command(each_backend):
    run = each_backend.shell("yes >&2 & sleep 600 & echo done", "--quiet")
    assert run.stdout == "done\n"
    each_backend.assert_nothing_left()


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (["absent"], 127),
        (["./absent"], 127),
        (["/etc/passwd"], 126),
        (["sh", "-c", "kill $$"], 143),
    ],
)
def test_statuses_are_a_shells(each_backend, command, status):
    assert each_backend.run(*command, status=None).status == status


def start_waiting(sandtrail, script):
    options = [f"--backend={sandtrail.backend}", "--name", f"signalled-{os.urandom(4).hex()}"]
    process = sandtrail.start(
        "run", *options, "--", "sh", "-c", f"{script}; echo up; while :; do sleep 0.1; done"
    )
    assert process.stdout.readline() == b"up\n"
    return process


def test_signals_are_forwarded(each_backend):
    with start_waiting(each_backend, "trap 'echo caught; exit 3' INT") as process:
        process.send_signal(signal.SIGINT)
        assert (process.stdout.read(), process.wait()) == (b"caught\n", 3)


def test_the_third_interrupt_kills(each_backend):
    with start_waiting(each_backend, "trap 'echo no' INT") as process:
        for _ in range(2):
            process.send_signal(signal.SIGINT)
            assert process.stdout.readline() == b"no\n"
        process.send_signal(signal.SIGINT)
        assert process.wait() == 137


# Not with handlers: Python runs none for a signal that comes just before it sleeps.
NAME_TWO_SIGNALS = """
import signal
awaited = [signal.SIGWINCH, signal.SIGINT]
signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
print("waiting")
for _ in awaited:
    print(signal.sigwait(awaited).name)
"""


def test_an_interactive_shell(each_backend):
    (each_backend.workspace / "name_signals.py").write_text(NAME_TWO_SIGNALS)
    terminal = Terminal(each_backend, "env", "PS1=ready>", "bash", "--norc")
    terminal.answer(b"", b"ready>")
    terminal.answer(b"[ -t 0 -a -t 1 -a -t 2 ] && stty size\r", b"30 90")
    terminal.answer(b"python3 name_signals.py\r", b"waiting\r\n")
    terminal.resize(41, 101)
    terminal.answer(b"", b"SIGWINCH")
    terminal.answer(b"\x03", b"SIGINT")
    terminal.answer(b"", b"ready>")
    terminal.answer(b"stty size\r", b"41 101")
    terminal.answer(b"exit 5\r", b"sandtrail show")
    assert terminal.process.wait() == 5
    assert termios.tcgetattr(terminal.replica) == terminal.modes


def test_a_signal_right_after_output_is_not_held_back(bubblewrap):
    program = (
        "import signal as s; s.pthread_sigmask(s.SIG_BLOCK, [s.SIGWINCH])\n"
        "for _ in range(500): print('waiting'); s.sigwait([s.SIGWINCH]); print('resized'); input()"
    )
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})  # so that this test interrupts `run` as it goes to sleep
    try:
        terminal = Terminal(bubblewrap, "python3", "-c", program)
        for turn in range(500):
            terminal.answer(b"", b"waiting\r\n")
            terminal.resize(20 + turn % 2, 50)
            terminal.answer(b"", b"resized")
            os.write(terminal.master, b"\r")
    finally:
        os.sched_setaffinity(0, cores)
    assert terminal.process.wait() == 0


def test_control_c_is_only_a_byte_in_raw_mode(each_backend):
    program = "import os, tty; tty.setraw(0); print('raw'); print(os.read(0, 1))"
    terminal = Terminal(each_backend, "python3", "-c", program)
    terminal.answer(b"", b"raw")
    terminal.answer(b"\x03", b"b'\\x03'")
    assert terminal.process.wait() == 0


def test_a_terminals_commands_are_recorded_like_any(each_backend):
    terminal = Terminal(each_backend, "sh", "-c", "seq 20000; : > made; sleep 600 & exit 0")
    terminal.answer(b"", b"19999\r\n20000\r\n")
    terminal.answer(b"", b"created    made")
    assert terminal.process.wait() == 0
    assert each_backend.json_lines("ls")[0]["complete"]
    each_backend.assert_nothing_left()


def test_a_plain_user_gets_a_terminal(plain_user):
    terminal = Terminal(plain_user, "sh", "-c", "echo $(stty size); read _")
    terminal.answer(b"", b"30 90")
    terminal.answer(b"\x03", b"sandtrail show")
    assert terminal.process.wait() == 130


def test_control_d_ends_input(each_backend):
    terminal = Terminal(each_backend, "sh", "-c", "echo go; wc -l")
    terminal.answer(b"", b"go\r\n")
    terminal.answer(b"a\rb\r\x04", b"2\r\n")
    assert terminal.process.wait() == 0
