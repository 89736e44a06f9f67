"""Programs whose effects are known, with what their record must and must not hold."""

from dataclasses import dataclass, field

from tests.support import W

PRELUDE = """
import ctypes, fcntl, os, socket, subprocess, sys, threading
libc = ctypes.CDLL(None, use_errno=True)
def touch(name): open(name, 'w').close()
def failing(function, *arguments):
    try: function(*arguments)
    except OSError: return
    sys.exit(f'{function} did not fail')
"""


@dataclass
class Case:
    name: str
    program: str
    once: list  # each of these is in the record exactly once
    never: list = field(default_factory=list)
    before: str = ""  # a shell script that prepares the workspace, on the host


def event(kind, path=None, **fields):
    return {"kind": kind, **({"path": path} if path else {}), **fields}


def read(path, **fields):
    return event("file.open", path, access="read", error=None, **fields)


def wrote(path, **fields):
    return event("file.open", path, access="write", error=None, **fields)


ODD_NAMES = [
    "naïve 名前", "a, 0x0) = 0 (0x0) (1µs)", "line\nbreak", " X unlink(", '{"msg":"x"}',
    "\x1b[2J", "back\\slash", "gone (deleted)", " ", "-", "n" * 255,
]  # fmt: skip
LONG_FOLDER = W + ("/" + "f" * 250) * 14

CASES = [
    Case(
        "every-file-syscall",
        """
os.mkdir('d'); touch('d/a'); os.chmod('d/a', 0o640); os.chown('d/a', -1, -1)
os.truncate('d/a', 3); os.link('d/a', 'd/hard'); os.symlink('../x', 'd/soft')
os.lchown('d/soft', -1, -1); os.rename('d/a', 'd/b'); os.mkfifo('/tmp/fifo')
for name in ('b', 'hard', 'soft'): os.unlink('d/' + name)
os.rmdir('d')
""",
        [
            event("file.mkdir", f"{W}/d"),
            wrote(f"{W}/d/a", created=True),
            event("file.chmod", f"{W}/d/a", mode=0o640),
            event("file.chown", f"{W}/d/a"),
            event("file.chown", f"{W}/d/soft"),
            event("file.truncate", f"{W}/d/a"),
            event("file.link", f"{W}/d/hard", target=f"{W}/d/a"),
            event("file.symlink", f"{W}/d/soft", target="../x"),
            event("file.rename", f"{W}/d/a", target=f"{W}/d/b", created=True),
            wrote("/tmp/fifo", created=True),
            event("file.delete", f"{W}/d/soft"),
            event("file.delete", f"{W}/d", directory=True),
        ],
    ),
    Case(
        "syscalls-on-descriptors-follow-a-rename",
        """
fd = os.open('a', os.O_CREAT | os.O_RDWR); os.rename('a', 'b')
os.fchmod(fd, 0o600); os.ftruncate(fd, 1); os.fchown(fd, -1, -1)
open(f'/proc/self/fd/{fd}').close()
""",
        [*(event(f"file.{k}", f"{W}/b") for k in ("chmod", "truncate", "chown")), read(f"{W}/b")],
    ),
    Case(
        "created-tells-new-from-old",
        """
touch('old'); touch('new'); open('new', 'a').close(); os.unlink('gone'); touch('gone')
touch('/tmp/t'); os.replace('new', 'replaced')
""",
        [
            wrote(f"{W}/old", created=False),
            wrote(f"{W}/new", created=True),
            wrote(f"{W}/new", created=False),
            wrote(f"{W}/gone", created=True),
            wrote("/tmp/t", created=True),
            event("file.rename", f"{W}/new", created=False),
        ],
        before="touch old gone replaced",
    ),
    Case(
        "access-is-what-the-open-allows",
        """
for name, flags in dict(a=os.O_RDWR, b=os.O_TRUNC, c=os.O_CREAT, d=os.O_RDONLY).items():
    os.close(os.open(name, flags))
""",
        [wrote(f"{W}/a"), wrote(f"{W}/b"), wrote(f"{W}/c"), read(f"{W}/d")],
        before="touch a b c d",
    ),
    Case(
        "a-symlink-that-is-gone-before-its-use-is-read",
        "open('innocent').close(); os.unlink('innocent'); touch('innocent')",
        [read(f"{W}/keys/secret", via=f"{W}/innocent"), wrote(f"{W}/innocent", created=True)],
        before="mkdir keys; touch keys/secret; ln -s keys/secret innocent",
    ),
    Case(
        "a-symlink-that-changes-its-target",
        """
for n in range(300):
    os.symlink(f'{W}/' + 'ab'[n % 2], '/tmp/next'); os.rename('/tmp/next', '/tmp/current')
    touch(f'/tmp/current/{n}')
""".replace("{W}", W),
        [wrote(f"{W}/{'ab'[n % 2]}/{n}") for n in range(300)],
        before="mkdir a b",
    ),
    Case(
        "writing-through-a-dangling-symlink",
        "os.symlink('made', 'l1'); os.symlink('l1', 'l2'); touch('l2'); os.unlink('l2')",
        [wrote(f"{W}/made", created=True), event("file.delete", f"{W}/l2")],
        never=[event("file.delete", f"{W}/made")],
    ),
    Case(
        "dot-dot-after-a-symlink",
        "os.symlink('x/y/z', 'l'); os.chdir('l/..'); touch('../' * 20 + 'workspace/./x//top'); touch('f')",
        [wrote(f"{W}/x/top"), wrote(f"{W}/x/y/f")],
        before="mkdir -p x/y/z",
    ),
    Case(
        "working-directory-is-renamed",
        """
os.chdir('a/b'); os.rename('/workspace/a', '/workspace/c'); touch('f'); os.rename('f', 'g')
subprocess.run(['/usr/bin/true', 'here'])
""",
        [
            wrote(f"{W}/c/b/f"),
            event("file.rename", f"{W}/c/b/f", target=f"{W}/c/b/g"),
            event("process.exec", argv=["/usr/bin/true", "here"], cwd=f"{W}/c/b"),
        ],
        before="mkdir -p a/b",
    ),
    Case(
        "threads-share-a-working-directory-and-children-do-not",
        """
thread = threading.Thread(target=os.chdir, args=['a']); thread.start(); thread.join()
if os.fork() == 0: os.fchdir(os.open('../b', os.O_RDONLY)); touch('child'); os._exit(0)
os.wait(); touch('parent')
""",
        [wrote(f"{W}/b/child"), wrote(f"{W}/a/parent"), event("process.fork")],
        before="mkdir a b",
    ),
    Case(
        "duplicated-and-reused-descriptors",
        """
a = os.open('a', os.O_RDONLY); copy = fcntl.fcntl(a, fcntl.F_DUPFD, 50); os.close(a)
b = os.open('b', os.O_RDONLY); assert a == b
touch('f'); os.rename('f', 'g', dst_dir_fd=copy); os.dup2(b, copy)
os.link('a/g', 'h', dst_dir_fd=copy); os.symlink('t', 's', dir_fd=copy); os.mkdir('m', dir_fd=b)
""",
        [
            event("file.rename", f"{W}/f", target=f"{W}/a/g"),
            event("file.link", f"{W}/b/h", target=f"{W}/a/g"),
            event("file.symlink", f"{W}/b/s"),
            event("file.mkdir", f"{W}/b/m"),
        ],
        before="mkdir a b",
    ),
    Case(
        "magic-links",
        """
fd = os.open('d', os.O_RDONLY)
touch(f'/dev/fd/{fd}/one'); touch('/proc/self/cwd/two'); touch('/proc/self/root/workspace/three')
subprocess.run(['sh', '-c', f'echo > /proc/{os.getpid()}/fd/{fd}/four; echo > /dev/stderr'])
""",
        [wrote(f"{W}/d/one"), wrote(f"{W}/two"), wrote(f"{W}/three"), wrote(f"{W}/d/four")],
        before="mkdir d",
    ),
    Case(
        "names-that-imitate-the-log",
        f"""
libc.prctl(15, b' X unlink(0x1 ')
for name in {ODD_NAMES!r}:
    os.mkdir(name); fd = os.open(name, os.O_RDONLY); touch(name + '/' + name)
    os.rename(name, 'plain', src_dir_fd=fd, dst_dir_fd=fd); os.unlink('plain', dir_fd=fd)
""",
        [
            expected
            for n in ODD_NAMES
            for expected in (
                wrote(f"{W}/{n}/{n}"),
                event("file.rename", f"{W}/{n}/{n}", target=f"{W}/{n}/plain"),
                event("file.delete", f"{W}/{n}/plain"),
            )
        ],
    ),
    Case(
        "a-folder-named-after-the-pointer-of-the-syscall",
        """
name = ctypes.create_string_buffer(b'real'); folder = f'decoy, {ctypes.addressof(name):#x} x'
os.mkdir(folder); touch(folder + '/real')
assert libc.unlinkat(os.open(folder, os.O_RDONLY), name, 0) == 0
""",
        [event("file.delete", lambda path: path.endswith(" x/real"))],
    ),
    Case(
        "long-paths-from-many-threads",
        """
for _ in range(14): os.mkdir('f' * 250); os.chdir('f' * 250)
def churn(n):
    for i in range(20): name = f'{os.getcwd()}/{n}-{i}'; touch(name); os.rename(name, name + '~')
threads = [threading.Thread(target=churn, args=[n]) for n in range(6)]
[t.start() for t in threads]; [t.join() for t in threads]
""",
        [
            event("file.rename", f"{LONG_FOLDER}/{n}-{i}", target=f"{LONG_FOLDER}/{n}-{i}~")
            for n in range(6)
            for i in range(20)
        ],
    ),
    Case(
        "failures",
        """
failing(os.mkdir, 'd'); failing(os.rmdir, 'd'); failing(os.rename, 'no', 'd/x')
failing(open, 'd/f/below'); failing(open, '/usr/bin/new', 'w'); failing(open, 'loop')
failing(os.execv, 'd/f', ['f']); failing(os.unlink, 'x' * 5000); libc.unlink(None)
""",
        [
            event("file.mkdir", f"{W}/d", error="EEXIST"),
            event("file.delete", f"{W}/d", error="ENOTEMPTY"),
            event("file.rename", f"{W}/no", target=f"{W}/d/x", error="ENOENT"),
            event("file.open", f"{W}/d/f/below", error="ENOTDIR"),
            event("file.open", "/usr/bin/new", error="EROFS", access="write"),
            event("file.open", error="ELOOP"),
            event("process.exec", f"{W}/d/f", error="EACCES", argv=["f"]),
            event("file.delete", error="ENAMETOOLONG"),
            event("file.delete", error="EFAULT"),
        ],
        before="mkdir d; touch d/f; ln -s loop loop",
    ),
    Case(
        "arguments-are-exact",
        r"""
subprocess.run(['/usr/bin/true', '', 'a", "b', '\\n\n', '\u200b😀', '], 0x0 ['])
subprocess.run([b'/usr/bin/true', b'\xff\\'], env={b'ODD': b'\xfe'})
subprocess.run(['/usr/bin/true', *['y' * 100] * 1200], env={f'V{n}': 'v' * 100000 for n in range(4)})
subprocess.run(['/usr/bin/true', *['z' * 100000] * 5])
""",
        [
            event(
                "process.exec",
                argv=["/usr/bin/true", "", 'a", "b', "\\n\n", "\u200b😀", "], 0x0 ["],
            ),
            event("process.exec", argv=["/usr/bin/true", "\\xff\\\\"], flags=["escaped"]),
            event("process.exec", argv=["/usr/bin/true", *["y" * 100] * 1200], flags=[]),
            event("process.exec", argv=lambda a: len("".join(a)) == 2**17, flags=["truncated"]),
        ],
    ),
    Case(
        "the-program-is-not-what-argv-says",
        """
os.symlink('/usr/bin/true', 'ls'); subprocess.run(['innocent'], executable='./ls')
fd = os.memfd_create('payload'); os.write(fd, open('/usr/bin/true', 'rb').read())
if os.fork() == 0: os.execve(fd, ['by-descriptor'], {})
os.wait(); subprocess.run(['by-proc'], executable=f'/proc/self/fd/{fd}', pass_fds=[fd])
""",
        [
            event("process.exec", argv=["innocent"], exe="/usr/bin/true", error=None),
            event("process.exec", argv=["by-descriptor"], exe="memfd:payload", error=None),
            event("process.exec", argv=["by-proc"], exe="memfd:payload", error=None),
        ],
    ),
    Case(
        "exec-from-a-thread",
        """
threading.Thread(target=os.execv, args=['/usr/bin/touch', ['touch', 'after']]).start()
threading.Event().wait()
""",
        [wrote(f"{W}/after", exe="/usr/bin/touch"), event("process.exit", exit_code=0)],
    ),
    Case(
        "exits",
        """
import signal
for action in (lambda: os._exit(255), os.abort, lambda: (libc.syscall(60 if os.uname().machine == 'x86_64' else 93, 9))):
    if os.fork() == 0: action()
    os.wait()
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
if os.fork() == 0: os._exit(44)
failing(os.wait)
""",
        [
            *(event("process.exit", exit_code=code) for code in (255, 9, 44)),
            event("process.exit", signal="SIGABRT", exit_code=None),
        ],
    ),
    Case(
        "privilege-attempts",
        """
os.setuid(os.getuid()); failing(os.setuid, 4242); failing(os.chroot, '/tmp')
libc.mount(b'none', b'/tmp', b'tmpfs', 0, None); libc.ptrace(16, 1, 0, 0)
if os.fork() == 0: libc.unshare(0x10000000); os._exit(0)
os.wait()
""",
        [
            event("process.privilege", operation="setuid"),
            *(
                event("process.privilege", operation=name, error="EPERM")
                for name in ("chroot", "mount")
            ),
            event("process.privilege", operation="ptrace"),  # its result is in test_streams
            event("process.privilege", operation="unshare"),
        ],
    ),
    Case(
        "sockets",
        """
six = socket.socket(socket.AF_INET6); six.bind(('::', 4601)); six.listen()
socket.socket(socket.AF_INET6).connect(('::ffff:127.0.0.1', 4601)); six.accept()
socket.socket(socket.AF_INET6).connect(('::1', 4601))
udp = socket.socket(type=socket.SOCK_DGRAM); udp.dup().connect(('127.0.0.1', 4602))
loose = socket.socket(type=socket.SOCK_DGRAM)
for port in (4603, 4603, 4604): loose.sendto(b'x', ('127.0.0.1', port))
os.chdir('/tmp'); unix = socket.socket(socket.AF_UNIX); unix.bind('s'); unix.listen()
os.symlink('s', 'l'); client = socket.socket(socket.AF_UNIX); client.connect('l'); client.send(b'x')
socket.socket(socket.AF_UNIX).bind('\\0abstract')
""",
        [
            event("net.bind", address="::", port=4601, protocol="tcp"),
            event("net.connect", address="127.0.0.1", port=4601, protocol="tcp", error=None),
            event("net.accept", address="127.0.0.1", protocol="tcp"),
            event("net.connect", address="::1", port=4601),
            event("net.connect", port=4602, protocol="udp"),
            event("net.send", port=4603, protocol="udp"),
            event("net.send", port=4604),
            event("net.bind", address="/tmp/s", protocol="unix"),
            event("net.connect", address="/tmp/s", protocol="unix", error=None),
            event("net.bind", address="@abstract"),
        ],
        never=[event("net.send", protocol="unix")],
    ),
]
