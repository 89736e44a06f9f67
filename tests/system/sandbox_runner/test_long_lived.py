import contextlib
import os
import shutil
import signal
import time

import msgspec

from sandtrail.home.layout import Home
from sandtrail.model.records import SandboxRecord
from sandtrail.protocol import control
from sandtrail.protocol.client import connect_to_recorder
from sandtrail.protocol.control import STDIN, Message
from sandtrail.protocol.frames import Frame, FrameReader
from tests.support import W, assert_one_clear_line, matching, new_trace, span_id, wait_for


def test_a_sandbox_keeps_its_state_and_outlives_the_daemon(alone):
    with alone.created("--env", "A=1") as name:
        assert alone("exec", name, "--", "sh", "-c", "echo $A > /tmp/a").returncode == 0
        sandbox_id = alone.json_lines("ls")[0]["id"]
        alone("down")
        done = alone(
            "exec",
            sandbox_id,
            "--env",
            "B=2",
            "--",
            "sh",
            "-c",
            'echo $(cat /tmp/a) $B "$@"',
            "-",
            "--",
            "-x",
        )
        assert done.stdout == "1 2 -- -x\n"
        assert alone.show(name)["effects"]["created"] == ["/tmp/a"]
    assert [(s["state"], s["complete"]) for s in alone.json_lines("ls")] == [("finished", True)]
    assert_one_clear_line(alone("exec", name, "--", "true"), 125, "sandtrail ls")
    assert_one_clear_line(alone("stop", name), 2, "sandtrail ls")
    alone.assert_nothing_left()


def test_pause_holds_everything_and_stop_still_works(each_backend):
    def files():
        return len(os.listdir(each_backend.workspace))

    with each_backend.created() as name:
        each_backend(
            "exec",
            name,
            "--",
            "sh",
            "-c",
            "while :; do n=$((n+1)); : > $n; [ $n -lt 2000 ] || sleep 0.01; done &",
        )
        assert each_backend("pause", name).returncode == 0
        held = files()
        assert each_backend.show(name)["sandboxes"][0]["state"] == "paused"
        assert_one_clear_line(each_backend("exec", name, "--", "true"), 125, "resume")
        assert files() == held
        assert each_backend("resume", name).returncode == 0
        wait_for(lambda: files() > held)
        each_backend("pause", name)
        held, events = files(), each_backend.json_lines("events", name)
    account = each_backend.show(name)
    assert account["complete"] and files() == held
    made = {f"{W}/{file}" for file in os.listdir(each_backend.workspace)}
    assert set(account["effects"]["created"]) == made
    later = each_backend.json_lines("events", name)[len(events) :]
    assert {(event["kind"], event["signal"]) for event in later} == {("process.exit", "SIGKILL")}
    each_backend.assert_nothing_left()


def test_a_paused_sandbox_dies_with_its_recorder(each_backend):
    with each_backend.created() as name:
        each_backend("pause", name)
        os.kill(*each_backend.processes("sandtrail_runner"), 9)
        wait_for(lambda: each_backend.leftovers() == [each_backend.home / "live" / name])
    each_backend.shell("true")
    each_backend.assert_nothing_left()


def test_a_sandbox_whose_home_is_deleted_leaves_no_cgroup(bubblewrap, tmp_path):
    homeless = bubblewrap.but(home=tmp_path / "home")
    with homeless.created():
        assert homeless.cgroups()
        (recorder,) = homeless.processes("sandtrail_runner")
        homeless("down")  # or the daemon, as it starts, writes into what is being removed
        shutil.rmtree(homeless.home)
        os.kill(recorder, signal.SIGTERM)
        homeless.assert_nothing_left()


def test_requests_wait_for_a_transition_in_order_and_keep_their_input(sandtrail):
    def frames_from(connection):
        reader = FrameReader()
        while data := connection.recv(65536):
            yield from reader.feed(data)

    typed = Frame(Message.DATA, STDIN, b"typed\n").pack()
    requests = [control.Pause(), control.Resume(), control.Exec(argv=[b"head", b"-n1"], timeout=60)]
    with sandtrail.created() as name, contextlib.ExitStack() as stack:
        (recorder,) = sandtrail.processes("sandtrail_runner")
        os.kill(recorder, signal.SIGSTOP)  # so that the later two arrive while it pauses
        answers = []
        for request in requests:
            connection = stack.enter_context(connect_to_recorder(Home.open(sandtrail.home), name))
            connection.sendall(control.request_frame(request).pack() + typed)
            answers.append(frames_from(connection))
        os.kill(recorder, signal.SIGCONT)
        states = [
            msgspec.msgpack.decode(next(a).payload, type=SandboxRecord).state for a in answers[:2]
        ]
        assert states == ["paused", "running"]
        assert next(f for f in answers[2] if f.type != Message.ACK).payload == b"typed\n"


def test_the_idle_timeout_waits_for_commands(sandtrail):
    with sandtrail.created("--idle-timeout", "3") as name:
        assert sandtrail("exec", name, "--", "sleep", "4").returncode == 0
        wait_for(lambda: sandtrail.show(name)["sandboxes"][0]["end_reason"] == "idle")


def test_a_paused_commands_timeout_stands_still(sandtrail):
    with sandtrail.created() as name:
        command = ["exec", name, "--timeout", "4", "--", "sh", "-c", "echo; read line"]
        with sandtrail.start(*command) as process:
            process.stdout.readline()
            sandtrail("pause", name)
            time.sleep(4.5)
            sandtrail("resume", name)
            process.communicate(b"\n")
            assert process.returncode == 0


def test_a_traceparent_set_inside_is_a_claim_within_the_given_trace(each_backend):
    (trace_id, ours), (other_id, foreign) = new_trace(), new_trace()
    script = f"""
        TRACEPARENT={ours(2)} sh -c 'env -i touch claimed'; TRACEPARENT={foreign(3)} touch foreign
        TRACEPARENT=nonsense touch nonsense; touch plain
    """

    def causes(run):
        events = run.events("--path", f"{W}/*")
        assert len({event["call"] for event in events}) == 1
        return {e["path"][11:]: (e["trace_id"], e["span_id"], e["attribution"]) for e in events}

    launched = (trace_id, span_id(1), "launched")
    assert causes(each_backend.shell(script, "--traceparent", ours(1))) == {
        "claimed": (trace_id, span_id(2), "claimed"),
        **dict.fromkeys(["foreign", "nonsense", "plain"], launched),
    }
    assert causes(each_backend.shell(script))["foreign"] == (other_id, span_id(3), "claimed")


def test_the_environments_traceparent_is_used_or_ignored_with_a_warning(sandtrail):
    trace_id, parent = new_trace()
    assert (
        sandtrail.with_env(TRACEPARENT=parent(1)).shell("true").events()[0]["trace_id"] == trace_id
    )
    assert "ignoring $TRACEPARENT" in sandtrail.with_env(TRACEPARENT="00-bad").shell("true").stderr


def test_a_reused_pid_belongs_to_its_new_call(sandtrail):
    trace_id, parent = new_trace()
    # Bare threads use up pids as processes do, for two system calls each.
    wrap_around = """
import ctypes, os
libc, stack = ctypes.CDLL(None), ctypes.create_string_buffer(8192)
VM, SIGHAND, VFORK, THREAD = 0x100, 0x800, 0x4000, 0x10000
highest = last = 0
while last >= highest:
    highest = last
    last = libc.clone(libc.abs, ctypes.byref(stack, 4096), VM | SIGHAND | VFORK | THREAD, None)
for n in range(30):
    if not os.fork(): open(f'new-{n}', 'w'); os._exit(0)
    os.wait()
"""
    with sandtrail.created() as name:
        first = "for n in $(seq 30); do touch old-$n; done"
        sandtrail("exec", name, "--traceparent", parent(1), "--", "sh", "-c", first)
        sandtrail("exec", name, "--traceparent", parent(2), "--", "python3", "-c", wrap_around)
    events = sandtrail.json_lines("events", trace_id, "--path", f"{W}/*")
    old, new = (matching(events, span_id=span_id(n)) for n in (1, 2))
    assert [{e["path"][11:14] for e in group} for group in (old, new)] == [{"old"}, {"new"}]
    assert {e["pid"] for e in old} & {e["pid"] for e in new}
    assert len({event["process"] for event in events}) == 60
