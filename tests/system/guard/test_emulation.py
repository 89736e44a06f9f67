"""The guard makes a workload's calls for it. They must come out as the kernel's own do."""

import os

import pytest

from tests.support import PLAIN_USER

CALLS = r"""
import ctypes, errno, mmap, os, pty, signal, socket, stat, sys, threading, time
os.chdir(sys.argv[1]); os.umask(0o027)
def show(label, act):
    try:
        result = act()
    except OSError as error:
        result = errno.errorcode[error.errno]
    print(label, result)
def opens(path, flags, **more):
    fd = os.open(path, flags, 0o666, **more)
    status = os.fstat(fd)
    facts = oct(status.st_mode), status.st_size * stat.S_ISREG(status.st_mode), os.get_inheritable(fd)
    os.close(fd)
    return facts
os.mkdir("d"); open("f", "w").write("text"); os.symlink("f", "l"); os.symlink("new", "dangling")
os.symlink("loop", "loop"); os.symlink(os.getcwd() + "/d", "absolute"); open("closed", "w"); os.chmod("closed", 0)
W, C, X = os.O_WRONLY, os.O_CREAT, os.O_EXCL
names = ["f", "f/", "d", "d/", "d/.", "d/../l", "l", "dangling", "loop", "absolute/x", "none/x", "none/", "", "closed", "n" * 256]
for flags in (0, os.O_DIRECTORY, W, W | os.O_NOFOLLOW, W | C | X, W | C, W | os.O_TRUNC):
    for name in names:
        show((name[:12], flags), lambda: opens(name, flags))
for act in (os.mkdir, os.rmdir, os.unlink, lambda n: os.chmod(n, 0o751), lambda n: os.truncate(n, 2),
            lambda n: os.utime(n, (1, 2)), lambda n: os.symlink("x", n), lambda n: os.link("f", n),
            lambda n: os.rename("d", n), lambda n: os.rename(n, "f")):
    for name in ("d/.", "none/x", "", "loop", "absolute/y/"):
        show(name, lambda: act(name))
open("g", "w"); fd, folder = os.open("g", os.O_RDONLY), os.open(".", os.O_RDONLY)
show("by descriptor", lambda: (opens(f"/proc/self/fd/{fd}", W), opens(f"/dev/fd/{folder}/h", W | C), opens("i", W | C, dir_fd=folder)))
show("bad descriptor", lambda: opens("i", W, dir_fd=999))
show("fchmod", lambda: (os.fchmod(fd, 0o604), os.utime(fd, (3, 4)), os.stat("g")[0::8]))
show("link times", lambda: (os.utime("l", (5, 6), follow_symlinks=False), os.lstat("l").st_mtime))
show("xattr", lambda: (os.setxattr("g", "user.a", b"1"), os.getxattr("g", "user.a"), os.removexattr(fd, "user.a")))
show("chown", lambda: os.chown("g", 12345, -1))
show("deleted", lambda: (os.unlink("g"), os.fchmod(fd, 0o600), opens(f"/proc/self/fd/{fd}", W)))
tmp = os.open("tmp", W | C); os.link("tmp", "final"); os.unlink("tmp")
show("other name", lambda: (os.fchmod(tmp, 0o604), oct(os.fstat(tmp).st_mode)))
show("nameless", lambda: (nameless := os.open(".", os.O_TMPFILE | W, 0o666), os.link(f"/proc/self/fd/{nameless}", "named", src_dir_fd=folder, follow_symlinks=True))[1])
server = socket.socket(socket.AF_UNIX)
show("bind", lambda: (server.bind("absolute/../s"), server.getsockname(), oct(os.stat("s").st_mode)))
show("bind again", lambda: socket.socket(socket.AF_UNIX).bind("s"))
show("port", lambda: (socket.socket().bind(("127.0.0.1", 0)), socket.socket(socket.AF_UNIX).bind("\0abstract")))
show("mount point", lambda: os.rename("/tmp", "/moved"))
show("init", lambda: opens("/proc/1/mem", os.O_RDWR))
show("own memory", lambda: opens("/proc/thread-self/comm", W))
os.mkdir("/tmp/shut", 0o500); os.close(os.open("/tmp/closed", W | C, 0))
for name in ("/tmp/new", "/tmp/new", "/tmp/closed", "/tmp/shut/new"):
    show(name, lambda: opens(name, W | C))
for n in range(20):
    os.mkdir(f"m{n}"); os.rename(f"m{n - 1}/f" if n else "final", f"m{n}/f"); os.link(f"m{n}/f", f"m{n // 2}/{n}")
show("many folders", lambda: [sorted(os.listdir(f"m{n}")) for n in range(20)])
libc, semaphore = ctypes.CDLL(None), open("semaphore", "wb"); semaphore.truncate(32)
one, other = (ctypes.byref(ctypes.c_char.from_buffer(mmap.mmap(os.open("semaphore", os.O_RDWR), 32))) for _ in range(2))
libc.sem_init(one, 1, 0); threading.Timer(0.02, libc.sem_post, [one]).start()
show("semaphore", lambda: libc.sem_timedwait(other, (ctypes.c_long * 2)(int(time.time()) + 10, 0)))
os.mkfifo("/tmp/pipe")
(writer := threading.Thread(target=lambda: open("/tmp/pipe", "w").write("through"))).start()
show("fifo", lambda: open("/tmp/pipe").read()); writer.join()
signal.signal(signal.SIGALRM, lambda *_: os.stat("/woken")); signal.setitimer(0, 0.05)
show("signal", lambda: open("/tmp/pipe", "w"))
show("no terminal", lambda: opens("/dev/tty", W))
pid, master = pty.fork()
if not pid:
    try: os.write(os.open("/dev/tty", W), b"own terminal")
    except OSError as error: os.write(1, b"errno %d" % error.errno)
    os._exit(0)
show("terminal", lambda: os.read(master, 99))
if sys.argv[2] == "bubblewrap":  # gVisor does not follow a folder that is deeper than a path may be long
    for _ in range(20):
        os.mkdir("x" * 250); os.chdir("x" * 250)
    show("deep", lambda: (opens("f", W | C), opens("f", W), os.rename("f", "g"), os.unlink("g")))
"""


@pytest.mark.parametrize("hiding", [[], ["--hide=absent"]])
def test_syscalls_come_out_as_they_do_without_the_guard(each_backend, hiding):
    def outcomes(folder, *options):
        (each_backend.workspace / folder).mkdir()
        command = ["/usr/bin/python3", "-S", "-c", CALLS, folder, each_backend.backend]
        return each_backend.run(*command, options=options).stdout.splitlines()

    assert outcomes("guarded", *hiding) == outcomes("bare", "--no-diff", "--allow-git-hooks")


def test_a_plain_user_can_make_namespaces(bubblewrap):
    os.chown(bubblewrap.workspace, PLAIN_USER, PLAIN_USER)
    run = bubblewrap.run(
        "unshare", "-rm", "sh", "-c", "id -u; mount -t tmpfs x /tmp; touch /tmp/x made"
    )
    assert run.stdout == "0\n" and (bubblewrap.workspace / "made").stat().st_uid == PLAIN_USER


def test_empty_files_cannot_get_around_the_memory_limit(bubblewrap):
    program = "for n in range(70_000): open(f'/tmp/{n}', 'w').close()"
    assert (
        "No space left"
        in bubblewrap.python(program, "--memory=64M", "--record=none", status=1).stderr
    )


def test_a_program_can_start_as_soon_as_it_is_written(bubblewrap):
    program = """
import os
for n in range(300):
    fd = os.open(f"p{n}", os.O_WRONLY | os.O_CREAT, 0o755)
    os.write(fd, b"#!/bin/true\\n"); os.close(fd)
    os.waitpid(os.posix_spawn(f"./p{n}", ["p"], {}), 0)
print(n)
"""
    assert bubblewrap.python(program).stdout == "299\n"


def test_a_file_that_was_made_for_a_killed_process_has_its_event(bubblewrap):
    maker = "n=0; while :; do n=$((n+1)); : > $i-$n; done"
    run = bubblewrap.shell(f"for i in $(seq 40); do ({maker}) & sleep .02; kill -9 $!; wait; done")
    assert run.account()["complete"]
    opened = {event["path"] for event in run.events() if event["kind"] == "file.open"}
    assert {f"/workspace/{name}" for name in os.listdir(bubblewrap.workspace)} <= opened
