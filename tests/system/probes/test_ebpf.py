"""What is particular to the eBPF probes. The suites for every back end cover the rest."""

import ctypes.util
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support import CHECKOUT, W, assert_one_clear_line, matching, new_name, require, wait_for
from tests.system.probes.cases import PRELUDE


def test_what_gvisor_cannot_show_is_exact(bubblewrap):
    program = r"""
import struct
touch(b'a\xff\\'); os.rename(b'a\xff\\', b'b\xfe'); touch('\ufffd'); os.unlink('\ufffd')
assert libc.syscall(437, -100, b'two', struct.pack('3Q', os.O_CREAT | os.O_WRONLY, 0o600, 0), 24) > 0
assert libc.renameat2(-100, b'two', -100, b'b\xfe', 2) == 0
udp = socket.socket(type=socket.SOCK_DGRAM); udp.sendmsg([b'x'], [], 0, ('127.0.0.1', 4701))
to = [ctypes.create_string_buffer(struct.pack('=H', 2) + struct.pack('>HI8x', p, 0x7f000001)) for p in (4702, 4703)]
assert libc.sendmmsg(udp.fileno(), b''.join(struct.pack('QI52x', ctypes.addressof(a), 16) for a in to), 2, 0) == 2
child = libc.syscall(435, struct.pack('8Q', 0, 0, 0, 0, 17, 0, 0, 0), 64)
if not child: os._exit(33)
os.wait(); open('script', 'w').write('#!/bin/sh'); os.chmod('script', 0o755); subprocess.run('./script')
os.mkdir('d'); left, right = socket.socketpair(); socket.send_fds(left, [b'x'], [os.open('d', 0)])
os.mkdir(f'/proc/self/fd/{socket.recv_fds(right, 1, 1)[1][0]}/passed')
"""
    run = bubblewrap.python(PRELUDE + program)
    events = run.events()
    for pattern in (
        {
            "kind": "file.rename",
            "path": rf"{W}/a\xff\\",
            "target": rf"{W}/b\xfe",
            "flags": ["escaped"],
        },
        {"kind": "file.delete", "path": f"{W}/\ufffd", "flags": []},
        {"kind": "file.open", "path": f"{W}/two", "access": "write", "created": True},
        {"kind": "file.rename", "path": f"{W}/two", "operation": "exchange"},
        *(
            {"kind": "net.send", "address": "127.0.0.1", "port": port}
            for port in (4701, 4702, 4703)
        ),
        {"kind": "process.exit", "exit_code": 33, "attribution": "launched"},
        {"kind": "process.exec", "path": f"{W}/script", "exe": os.path.realpath("/bin/sh")},
        {"kind": "file.mkdir", "path": f"{W}/d/passed", "flags": []},
    ):
        assert len(matching(events, **pattern)) == 1, pattern
    assert run.account()["complete"]


BLIND_SPOTS = r"""
#include <stdio.h>
#include <unistd.h>
int main(void) {
    char parameters[120] = {0};
    int pid = 20;
    __asm__ volatile("int $0x80" : "+a"(pid));
    printf("%d %d\n", syscall(425, 1, parameters) >= 0, pid > 0);
}
"""


def build_blind_spots(folder):
    require(os.uname().machine == "x86_64", "needs x86-64 for a 32-bit syscall")
    subprocess.run(
        ["cc", "-static", "-xc", "-", "-o", folder / "blind"],
        input=BLIND_SPOTS.encode(),
        check=True,
    )
    works = subprocess.run([folder / "blind"], capture_output=True).stdout
    require(works == b"1 1\n", "needs a kernel with io_uring and 32-bit syscalls")
    return folder / "blind"


def test_io_uring_and_32_bit_syscalls_are_refused(bubblewrap):
    build_blind_spots(bubblewrap.workspace)
    run = bubblewrap.run("./blind")
    assert run.stdout == "0 0\n"
    assert run.account()["complete"]


def test_uid_0_has_no_hold_on_the_host(bubblewrap):
    before = os.stat("/dev/zero").st_mode
    run = bubblewrap.shell(
        f"chmod {before & 0o777 | 0o1000:o} /dev/zero; [ ! -w /proc/sys/kernel/hostname ]"
    )
    assert os.stat("/dev/zero").st_mode == before
    assert matching(run.events(), kind="file.chmod", path="/dev/zero", error=None)


def test_neither_the_host_nor_another_sandbox_adds_an_event(bubblewrap, tmp_path):
    loop = "n=0; while [ $n -lt {1} ]; do n=$((n+1)); : > {0}; /bin/true {0}; done"
    with subprocess.Popen(["sh", "-c", loop.format("on-the-host", 10**9)], cwd=tmp_path) as busy:
        try:
            names = [new_name(), new_name()]
            options = ["run", "--backend=bubblewrap", "--name"]
            runs = [
                bubblewrap.start(*options, n, "--", "sh", "-c", loop.format(n, 1000)) for n in names
            ]
            assert [(run.communicate(), run.returncode)[1] for run in runs] == [0, 0]
        finally:
            busy.kill()
    for own, other in (names, names[::-1]):
        events = bubblewrap.json_lines("events", own)
        assert (
            len(matching(events, path=f"{W}/{own}"))
            == len(matching(events, kind="process.fork"))
            == 1000
        )
        assert {event["attribution"] for event in events} == {"launched"}
        assert other not in str(events) and "on-the-host" not in str(events)


FLOOD = """
import os, sys
folder = '/tmp' + ('/' + 'd' * 250) * 4; os.makedirs(folder)
print(flush=True)
while not os.path.exists('go'): pass
for n in range(40000): os.close(os.open(folder + '/flood', os.O_CREAT))
"""


def test_a_stopped_recorder_freezes_a_flood_and_loses_nothing(bubblewrap):
    name = new_name()
    with bubblewrap.start(
        "run", "--backend=bubblewrap", "--no-diff", "--name", name, "--", "python3", "-c", FLOOD
    ) as run:
        run.stdout.readline()
        try:
            (recorder,) = bubblewrap.processes("sandtrail_runner")
            os.kill(recorder, signal.SIGSTOP)
        finally:
            (bubblewrap.workspace / "go").touch()
        try:
            cgroup = Path((bubblewrap.home / "live" / name / "cgroups").read_text().split()[-1])
            wait_for(lambda: "frozen 1" in (cgroup / "cgroup.events").read_text())
        finally:
            os.kill(recorder, signal.SIGCONT)
        assert run.wait() == 0
    query = f"SELECT countIf(path LIKE '%/flood') AS stored, countIf(kind = 'gap') AS gaps FROM events WHERE sandbox = '{name}'"
    assert bubblewrap.json_lines("sql", query) == [{"stored": 40000, "gaps": 0}]
    bubblewrap.assert_nothing_left()


ENDLESS_FLOOD = """
import os
def flood(rounds):
    for _ in range(rounds):
        os.mkdir("/tmp/flood"), os.rmdir("/tmp/flood")
flood(50_000)
open(".env").close()
flood(1_000_000)
print("survived")
"""


def test_a_flood_does_not_keep_the_rules_from_running(bubblewrap, tmp_path):
    (bubblewrap.workspace / ".env").write_text("API_TOKEN=Zq8madeUp0123456789")
    (policy := tmp_path / "p.toml").write_text("[rules]\nkill = ['credential-read']")
    run = bubblewrap.python(ENDLESS_FLOOD, "--policy", policy, status=137)
    assert run.stdout == "" and "killed on a finding" in run.stderr


def test_one_job_has_the_same_effects_under_gvisor_and_bubblewrap(sandtrail, bubblewrap):
    def effects_under(backend):
        script = "rm -rf .git *; mkdir old; touch old/a old/b notes; echo 'int main(){}' > m.c"
        subprocess.run(script, shell=True, cwd=backend.workspace, check=True)
        job = "git init -q; git add -A; cc m.c -o m; ./m; sed -i s/a/b/ notes; mv old new; rm new/a; ! touch /usr/x"
        effects = backend.shell(job).account()["effects"]
        commands = [(c["exe"], c["parent"], c["exit_code"]) for c in effects["commands"]]
        return commands, *(
            effects[k] for k in ("created", "changed", "deleted", "renamed", "read", "refused")
        )

    assert effects_under(bubblewrap) == effects_under(sandtrail)


def test_without_root_it_says_so_and_names_gvisor(plain_user):
    assert_one_clear_line(
        plain_user("run", "--backend=bubblewrap", "--", "touch", "ran"), 125, "eBPF", "gvisor"
    )
    assert_one_clear_line(plain_user("attach", "--pid", "1"), 2, "eBPF", "gVisor")
    assert not (plain_user.workspace / "ran").exists()


EXAMPLE = CHECKOUT / "examples/probes/signals.c"


@pytest.fixture(scope="session")
def kernel_headers(tmp_path_factory):
    """The running kernel's, or else Debian's, which do for a probe that reads no structures."""
    if Path("/lib/modules", os.uname().release, "build").exists():
        return {}
    parts = sorted(
        Path("/usr/src").glob("linux-headers-*"), key=lambda path: "common" not in path.name
    )
    require(parts, "needs kernel headers")
    merged = tmp_path_factory.mktemp("headers")
    for part in parts:
        for folder in ("include", "arch"):
            shutil.copytree(
                part / folder, merged / folder, dirs_exist_ok=True, ignore_dangling_symlinks=True
            )
    return {"BCC_KERNEL_SOURCE": str(merged)}


@pytest.fixture
def with_bcc(bubblewrap, kernel_headers):
    require(ctypes.util.find_library("bcc"), "needs the distribution's BCC")
    return bubblewrap.with_env(**kernel_headers)


def test_a_users_probe_joins_the_record_and_sees_only_the_sandbox(with_bcc):
    with subprocess.Popen(["sh", "-c", "while kill -WINCH $$; do sleep 0.01; done"]) as outside:
        try:
            run = with_bcc.shell(
                "sleep 600 & sleep 0.5; /bin/kill -USR1 $!; wait", "--probe", EXAMPLE
            )
        finally:
            outside.kill()
    (event,) = run.events("--kind", "probe")
    assert event["data"] == {"signal": signal.SIGUSR1, "result": 0, "receiver": "sleep"}
    assert (event["operation"], event["exe"], event["attribution"]) == (
        "signals.c:signals",
        "/usr/bin/kill",
        "launched",
    )
    with_bcc.assert_nothing_left()


def test_a_probe_that_cannot_work_is_explained_before_anything_runs(with_bcc, tmp_path):
    def attempt(sandtrail, probe, *words):
        done = sandtrail(
            "run", "--backend", sandtrail.backend, "--probe", probe, "--", "touch", "ran"
        )
        assert_one_clear_line(done, 125, *words)

    (tmp_path / "typo.c").write_text(EXAMPLE.read_text().replace("args->result", "args->reslut"))
    (tmp_path / "idle.c").write_text("// TRACEPOINT_PROBE(a, b) { x.perf_submit(); }")
    attempt(with_bcc, tmp_path / "typo.c", "line 20", "reslut")
    attempt(with_bcc, tmp_path / "idle.c", "no TRACEPOINT_PROBE")
    attempt(with_bcc.with_env(BCC_KERNEL_SOURCE=str(tmp_path)), EXAMPLE, "linux-headers")
    attempt(with_bcc.but(backend="gvisor"), EXAMPLE, "only the runtime")
    assert not (with_bcc.workspace / "ran").exists()
    with_bcc.assert_nothing_left()
