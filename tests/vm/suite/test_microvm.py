"""Real Firecracker. Booting is slow under emulation, so the tests share guests, and read the
journal and not the database."""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import pytest

from sandtrail import AsyncSandbox, Sandbox, SandtrailError
from sandtrail.home.layout import Home, connect_to
from sandtrail.model.changes import Change
from sandtrail.record.contents import Contents
from sandtrail.record.journal import Kind, read_entries
from tests.support import (
    PLAIN_USER,
    Sandtrail,
    W,
    journal_events,
    matching,
    new_trace,
    require,
    require_root,
    span_id,
    wait_for,
)
from tests.system.probes.cases import CASES, PRELUDE
from tests.terminal import Terminal


class Guest:
    def __init__(self, folder, **options):
        require(shutil.which("firecracker"), "needs Firecracker and KVM: use tests/vm/run")
        require(os.environ.get("SANDTRAIL_GUEST"), "needs SANDTRAIL_GUEST, and a guest built there")
        self.workspace, self.home = folder / "workspace", folder / "home"
        self.workspace.mkdir(exist_ok=True)
        self.box = Sandbox(self.workspace, backend="firecracker", home=self.home, **options)
        self.cli = Sandtrail(self.home, self.workspace)
        self._events = []  # decoding them again takes seconds here

    def python(self, program, **options):
        result = self.box.run(["python3", "-S", "-c", program], **options)
        assert result.exit_code == 0, result.stderr
        return result

    def events(self, result=None):
        self._events += journal_events(self.home, self.box.id, after=len(self._events))
        return [e for e in self._events if not result or e.get("span_id") in (None, result.span_id)]

    def vmm(self):
        (pid,) = (self.home / "live").glob("*/firecracker/*/root/firecracker.pid")
        return int(pid.read_text())

    def call_the_api(self, method, path, **body):
        (api,) = (self.home / "live").glob("*/firecracker/*/root/api.sock")
        with connect_to(api) as connection:
            text = json.dumps(body)
            request = f"{method} {path} HTTP/1.1\r\nContent-Length: {len(text)}\r\n\r\n{text}"
            connection.sendall(request.encode())
            assert b" 204 " in (answer := connection.recv(4096)), answer


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    require_root()
    folder = tmp_path_factory.mktemp("guest")
    for name in ("workspace/kept", "workspace/sub/gone", "workspace/both", "data/file", "single"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("before\n")
    mounts = [f"{folder}/data:/data:ro", f"{folder}/single:/single"]
    guest = Guest(folder, mounts=mounts, memory="100M", pids=300)
    with guest.box:
        yield guest
    guest.cli.assert_nothing_left()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_cases_of_every_back_end(guest, case):
    """Each in the workspace, emptied for it."""
    aside = (
        "mkdir -p /tmp/aside; [ -e /tmp/aside/kept ] || mv * /tmp/aside; find . -mindepth 1 -delete"
    )
    assert guest.box.run(f"{aside}; {case.before}").exit_code == 0
    events = guest.events(guest.python(PRELUDE + case.program))
    assert matching(events, kind="gap") == []
    assert matching(events, flags=lambda flags: "unresolved" in flags) == []
    for pattern in case.once:
        assert len(matching(events, **pattern)) == 1, pattern
    for pattern in case.never:
        assert matching(events, **pattern) == []


def test_the_workspace_comes_back_on_request_and_the_hosts_edits_stay(guest):
    guest.box.run("[ ! -e /tmp/aside ] || { find . -mindepth 1 -delete; mv /tmp/aside/* .; }")
    (guest.workspace / "both").write_text("the user's\n")
    script = "set -e; rm -r sub; echo its | tee both new /single; ln -s /etc out; ! touch /data/x"
    effects = guest.box.run(script).effects
    assert (effects.created, effects.changed) == (
        [f"{W}/new", f"{W}/out"],
        ["/single", f"{W}/both"],
    )
    assert not (guest.workspace / "new").exists()
    with pytest.warns(RuntimeWarning, match="/workspace/both: left as the host had it"):
        guest.box.sync()
    assert sorted(os.listdir(guest.workspace)) == ["both", "kept", "new", "out"]
    assert (guest.workspace / "both").read_text() == "the user's\n"
    assert (guest.home / "conflicts" / guest.box.id / "workspace/both").read_text() == "its\n"
    assert (guest.workspace.parent / "single").read_text() == "its\n"
    assert not matching(guest.events(), kind="gap")


def test_what_comes_back_is_checked_and_saved(guest):
    (guest.workspace / ".git/hooks").mkdir(parents=True)
    guest.box.run("mkdir -p .git/hooks; echo x > .git/hooks/pre-push; echo new > kept")
    with pytest.warns(RuntimeWarning, match="hooks/pre-push"):
        guest.box.sync()
    assert os.listdir(guest.workspace / ".git/hooks") == []
    home = Home.open(guest.cli.home)
    entries = list(read_entries(home.journal_of(guest.box.id)))
    assert any(b"git-hook-refused" in e.lines for e in entries if e.kind == Kind.FINDINGS)
    lines = b"".join(entry.lines for entry in entries if entry.kind == Kind.CHANGES)
    *_, change = (c for c in msgspec.json.Decoder(Change).decode_lines(lines) if c.path == "kept")
    with contextlib.closing(Contents(home)) as contents:
        assert [contents.get(v.digest) for v in (change.before, change.after)] == [
            b"before\n",
            b"new\n",
        ]
    assert change.calls


def test_the_guests_housekeeping_is_not_recorded_and_its_times_are_the_hosts(guest):
    before, count = time.time_ns(), len(guest.events())
    guest.box.run(["true"])
    guest.box.sync()
    said = guest.box.run(["date", "+%s"])
    events = guest.events()[count:]
    assert {event["exe"] for event in events} == {"/usr/bin/true", "/usr/bin/date"}
    assert before - 10**8 < events[0]["time_ns"] <= events[-1]["time_ns"] < time.time_ns() + 10**8
    assert abs(int(said.stdout) - events[-1]["time_ns"] / 1e9) < 5


def test_overlapping_calls_are_attributed_exactly(guest):
    trace_id, traceparent = new_trace()
    script = "(setsid env -i sh -c 'read _ < /tmp/go-{0}; : > /tmp/by-{0}' >&- 2>&- &); : > /tmp/up-{0}; read _ < /tmp/hold-{0}"

    async def scenario():
        box = AsyncSandbox.connect(guest.box.name, home=guest.home)
        await box.run("cd /tmp; mkfifo $(seq -f go-%g 12) $(seq -f hold-%g 12)")
        calls = [box.run(script.format(n), traceparent=traceparent(n)) for n in range(1, 13)]
        wait = "until set -- /tmp/{}-*; [ $# = 12 ]; do sleep 0.2; done"
        release = "for f in /tmp/{}-*; do echo > $f; done"
        await asyncio.gather(*calls, box.run(f"{wait.format('up')}; {release.format('hold')}"))
        await box.run(f"{release.format('go')}; {wait.format('by')}")

    asyncio.run(scenario())
    writes = matching(guest.events(), path=lambda path: path.startswith("/tmp/by-"))
    assert {e["path"]: (e["trace_id"], e["span_id"]) for e in writes} == {
        f"/tmp/by-{n}": (trace_id, span_id(n)) for n in range(1, 13)
    }


def test_the_workload_has_no_hold_on_the_agent_the_probes_or_vsock(guest):
    program = """
assert os.getuid() and 'CapEff:\\t0000000000000000' in open('/proc/self/status').read()
assert [p for p in os.listdir('/proc') if p.isdigit()] == ['1', str(os.getpid())]
assert not [name for name in os.listdir('/dev') if name.startswith(('vd', 'vsock', 'mem', 'ttyS'))]
failing(os.kill, 1, 9); failing(open, '/proc/1/mem'); failing(socket.socket, socket.AF_VSOCK)
failing(open, '/proc/sys/kernel/core_pattern', 'w'); failing(open, '/proc/sysrq-trigger', 'w')
assert libc.syscall(321, 11, ctypes.create_string_buffer(12), 12) == -1 == -ctypes.get_errno()
"""
    guest.python(PRELUDE + program)
    status = Path(f"/proc/{guest.vmm()}/status").read_text()
    assert "Uid:\t0" not in status and "etc" not in os.listdir(f"/proc/{guest.vmm()}/root")


def test_streams_files_and_limits(guest):
    data = os.urandom(300_000)
    guest.box.files.write("/tmp/blob", data)
    assert guest.box.files.read_bytes("/tmp/blob") == data
    assert guest.box.run("git --version && awk 'BEGIN {}' && cat", stdin="hi").stdout.endswith("hi")
    assert guest.box.run("trap '' TERM; setsid sleep 600 & sleep 600", timeout=1).timed_out
    hog = guest.box.run(["python3", "-S", "-c", "b'x' * 200_000_000"])
    assert (hog.exit_code, hog.effects.limits) == (137, ["memory"])


def test_cells_share_their_variables_and_each_has_its_own_effects(guest):
    first = guest.box.run_code("import os; x = 6 * 7; open('by-a-cell', 'w').close()")
    assert (first.error, first.effects.created) == (None, [f"{W}/by-a-cell"])
    second = guest.box.run_code("!rm by-a-cell; : > by-its-child\nx")
    assert (second.output, second.effects.deleted) == ("42\n", [f"{W}/by-a-cell"])
    assert second.effects.created == [f"{W}/by-its-child"] and second.effects.complete
    assert guest.box.run_code("os._exit(0)").error.name == "KernelDied"


def test_a_pause_stops_the_guest(guest):
    guest.box.run(
        "(while :; do : > /tmp/tick; sleep 0.1; done) > /dev/null 2>&1 & echo $! > /tmp/pid"
    )
    guest.box.pause()
    count = len(guest.events())
    time.sleep(2)
    assert len(guest.events()) == count
    with pytest.raises(SandtrailError, match="paused"):
        guest.box.sync()
    guest.box.resume()
    resumed = time.time_ns()
    result = guest.box.run("kill $(cat /tmp/pid)")
    assert resumed - 10**8 < guest.events(result)[0]["time_ns"] < time.time_ns()


FLOOD = """
import os
deep = '/tmp/' + '/'.join(['d' * 250] * 4); os.makedirs(deep, exist_ok=True); os.chdir(deep)
print('flooding', flush=True)
for n in range({}): os.close(os.open(f'f{{n % 100}}', os.O_CREAT))
"""


def flood(guest, count, meanwhile):
    begun = threading.Event()
    with ThreadPoolExecutor() as pool:
        command = ["python3", "-S", "-c", FLOOD.format(count)]
        call = pool.submit(guest.box.run, command, on_stdout=lambda _: begun.set())
        assert begun.wait(120)
        meanwhile()
    opens = matching(guest.events(call.result()), path=lambda path: "ddd/f" in path)
    return call.result(), [int(event["path"].rpartition("f")[2]) for event in opens]


def test_a_broken_vsock_loses_and_repeats_nothing(guest):
    def break_it_with_a_snapshot():
        guest.call_the_api("PATCH", "/vm", state="Paused")
        guest.call_the_api("PUT", "/snapshot/create", snapshot_path="s", mem_file_path="m")
        guest.call_the_api("PATCH", "/vm", state="Resumed")

    result, opened = flood(guest, 4000, break_it_with_a_snapshot)
    assert result.effects.complete and opened == [n % 100 for n in range(4000)]


def test_a_stopped_recorder_holds_the_guest_and_loses_nothing(guest):
    def hold_the_recorder():
        (recorder,) = guest.cli.processes("sandtrail_runner")
        os.kill(recorder, signal.SIGSTOP)
        time.sleep(10)
        os.kill(recorder, signal.SIGCONT)

    result, opened = flood(guest, 10_000, hold_the_recorder)  # more than the ring holds
    assert result.effects.complete and opened == [n % 100 for n in range(10_000)]


def test_a_killed_vmm_keeps_what_was_acknowledged_and_leaves_nothing(guest):
    """It ends the shared guest."""
    count, kept = len(guest.events()), []

    def kill_the_vmm():
        kept.extend(wait_for(lambda: (events := guest.events())[count + 300 :] and events))
        os.kill(guest.vmm(), signal.SIGKILL)

    result, opened = flood(guest, 10**9, kill_the_vmm)
    events = guest.events()
    assert events[: len(kept)] == kept and opened == [n % 100 for n in range(len(opened))]
    assert events[-1]["kind"] == "gap" and "the microVM ended" in events[-1]["reason"]
    assert (result.exit_code, result.effects.complete) == (137, False)
    guest.cli.assert_nothing_left()


def test_a_snapshot_is_restored_with_its_processes_and_recorded(tmp_path):
    origin = Guest(tmp_path, memory="64M")
    waiter = "mkdir /tmp/real; ln -s real /tmp/link; echo kept > kept; (until [ -e /tmp/go ]; do sleep 0.2; done; mkdir /tmp/link/made; mv kept moved) > /dev/null 2>&1 &"
    release = "touch /tmp/go; until [ -e moved ]; do sleep 0.2; done; head -c 16 /dev/urandom | od -An -tx1"
    with origin.box:
        origin.box.run(waiter)
        snapshot = origin.box.snapshot()
        random = origin.box.run(release).stdout
    with Sandbox.from_snapshot(snapshot, tmp_path / "copy", home=origin.home) as copy:
        assert copy.run(release).stdout not in ("", random)
        # A stop brings the files back without letting what is paused go on.
        copy.run("(while :; do : > /tmp/tick; sleep 0.01; done) > /dev/null 2>&1 &")
        copy.pause()
        count = len(journal_events(origin.home, copy.id))
    later = journal_events(origin.home, copy.id)[count:]
    assert {(event["kind"], event["signal"]) for event in later} == {("process.exit", "SIGKILL")}
    assert (tmp_path / "copy/moved").read_text() == "kept\n" and not (
        tmp_path / "copy/kept"
    ).exists()
    assert copy._handle.start().origin == origin.box.id
    for box in (origin.box, copy):
        events = journal_events(origin.home, box.id)
        assert matching(events, kind="gap") == []
        assert matching(events, kind="file.mkdir", path="/tmp/real/made", attribution="launched")
        assert abs(events[-1]["time_ns"] - time.time_ns()) < 120e9
    origin.cli.assert_nothing_left()


def test_a_plain_user_with_an_image_and_a_terminal():
    """Without root there is no jailer. The workspace comes back at the end."""
    require_root()
    require(os.environ.get("SANDTRAIL_TEST_RIG"), "it gives /dev/kvm to a made-up user")
    folder = Path("/tmp/plain-user")
    for name in ("image/bin", "workspace"):
        (folder / name).mkdir(parents=True)
    shutil.copy("/bin/busybox", folder / "image/bin/sh")
    for name in (".env", "closed"):
        (folder / "workspace" / name).write_text("private")
    subprocess.run(["chown", "-R", str(PLAIN_USER), folder, "/dev/kvm"], check=True)
    user = Sandtrail(folder / "home", folder / "workspace", backend="firecracker", user=PLAIN_USER)
    options = ["--image", folder / "image", "--hide=.env", "--read-only=closed"]
    terminal = Terminal(user, "sh", options=options, patience=180)
    terminal.answer(b"echo > closed; echo > .env; cat .env closed | wc -c\r", b"\n7\r\n")
    terminal.answer(b"stty size; echo hi > made; (echo $((6*7)); read _)\r", b"30 90\r\n42")
    terminal.answer(b"\x03", b"$ ")
    terminal.answer(b"exit 5\r", b"sandtrail show")
    assert terminal.process.wait() == 5
    assert (user.workspace / "made").stat().st_uid == PLAIN_USER
    assert [(user.workspace / name).read_text() for name in (".env", "closed")] == ["private"] * 2
    (journal,) = user.home.glob("journals/*")
    (changes,) = read_entries(journal, only=[Kind.CHANGES])
    assert json.loads(changes.lines)["path"] == "made" and b"left as" not in terminal.everything
    for daemon in user.processes("sandtrail_collector"):
        os.kill(daemon, signal.SIGKILL)
    user.assert_nothing_left()
