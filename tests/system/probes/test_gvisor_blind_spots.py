"""What gVisor cannot report must be said, and must make the answers that depend on it unknown."""

import pytest

from tests.support import W, assert_one_clear_line, matching, runsc_under_test
from tests.system.probes.cases import PRELUDE


def test_an_open_that_gvisor_discards_is_a_gap(sandtrail):
    run = sandtrail.python(
        PRELUDE + r"touch(b'a\xff'); touch(b'b\xff'); touch('after')", "--no-diff"
    )
    gaps = matching(run.events(), kind="gap")
    assert [(gap["lost"], gap["kinds"]) for gap in gaps] == [(1, ["file.open"])] * 2
    assert run.account()["complete"] is False
    assert "INCOMPLETE" in run.stderr
    assert [run.touched(s) for s in ("after", "other", "192.0.2.1")] == ["yes", "unknown", "no"]


def test_an_odd_working_directory_or_process_name_hides_nothing(sandtrail):
    program = r"""
os.mkdir(b'd\xff'); os.chdir(b'd\xff'); libc.prctl(15, b'\xfe\xff')
touch('relative'); touch('/workspace/absolute'); os.unlink('/workspace/absolute')
"""
    events = sandtrail.python(PRELUDE + program).events()
    assert len(matching(events, path=f"{W}/absolute", flags=[])) == 2
    assert matching(events, path=f"{W}/d\ufffd/relative", flags=["unresolved"])
    assert matching(events, kind="gap", kinds=["file.mkdir"])


def test_a_name_with_two_readings_forges_nothing(sandtrail):
    program = """
new = ctypes.create_string_buffer(b'new'); old = f'forged, {ctypes.addressof(new):#x} x'
touch(old); assert libc.rename(old.encode(), new) == 0
"""
    events = sandtrail.python(PRELUDE + program).events()
    assert not matching(events, path=f"{W}/forged")
    assert len(matching(events, kind="file.rename", flags=["unresolved"])) == 1
    assert matching(events, kind="gap", kinds=["file.rename"])


def test_sendmsg_to_an_address_is_a_gap(sandtrail):
    send = "socket.socket(type=socket.SOCK_DGRAM).sendmsg([b'x'], [], 0, ('127.0.0.1', 4605))"
    run = sandtrail.python(PRELUDE + send)
    assert matching(run.events(), kind="net.send", protocol="udp", flags=["unresolved"])
    assert [run.touched(s) for s in ("127.0.0.1:4605", "/etc/shadow")] == ["unknown", "no"]


def test_a_descriptor_passed_over_a_socket_is_not_taken_for_an_old_one(sandtrail):
    program = """
os.mkdir('real'); os.mkdir('stale'); left, right = socket.socketpair()
socket.send_fds(left, [b'x'], [os.open('real', os.O_RDONLY)]); os.close(os.open('stale', os.O_RDONLY))
(fd,) = socket.recv_fds(right, 1, 1)[1]
touch(f'/proc/self/fd/{fd}/unknown'); os.mkdir('known', dir_fd=fd)
"""
    events = sandtrail.python(PRELUDE + program).events()
    assert matching(events, kind="file.mkdir", path=f"{W}/real/known", flags=[])
    assert matching(events, path=lambda path: path.endswith("/unknown"), flags=["unresolved"])
    assert not matching(events, path=f"{W}/stale/unknown")


def test_paths_after_a_chroot_are_unresolved(sandtrail):
    program = "os.mkdir('tmp'); libc.unshare(0x10000000); os.chroot('/workspace'); touch('/tmp/f')"
    run = sandtrail.python(PRELUDE + program)
    assert (sandtrail.workspace / "tmp/f").exists()
    # The diff names the first.
    assert [run.touched(s) for s in ("tmp/f", "/tmp/f", "tmp/g")] == ["yes", "unknown", "unknown"]


@pytest.mark.parametrize(
    "sabotage",
    [
        "sed -i s,sentry/task_exit,sentry/unheard_of, trace.json",
        'for a; do shift; [ "$a" = --strace ] || set -- "$@" "$a"; done',
    ],
    ids=["unknown point", "no log"],
)
def test_nothing_runs_unless_tracing_is_seen_to_work(alone, tmp_path, sabotage):
    wrapper = tmp_path / "runsc"
    wrapper.write_text(
        f'#!/bin/sh\n[ -e trace.json ] && {sabotage}\nexec {runsc_under_test()} "$@"\n'
    )
    wrapper.chmod(0o755)
    done = alone.with_env(SANDTRAIL_RUNSC=str(wrapper))("run", "--", "touch", "ran")
    assert_one_clear_line(done, 125, "without working tracing")
    assert not (alone.workspace / "ran").exists()
    alone.assert_nothing_left()
