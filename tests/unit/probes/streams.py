"""Seeded streams of file syscalls on a few names, in the form that the fuzzer's targets take."""

import json
import os
import random
import stat
import struct

from sandtrail_probes.ebpf import layout
from sandtrail_probes.ebpf.layout import RECORD, Record
from tests.unit.probes.builders import NEXT, SYSCALLS, packet

_NAMES = ["a", "a", "b", "b", "c", "..", ".", "", ".env", "x.db", "é", "a, 0x20 b", "old", "link"]
_STARTS = [
    "", "", "", "/", "/workspace/", "/workspace/", "/tmp/", "/home/p/", "/home/p/../",
    "/proc/self/fd/4/", "/proc/self/cwd/", "/dev/fd/4", "/proc/2/root/",
]  # fmt: skip
_FOLDERS = ["/", "/workspace", "/workspace/a", "/home/p", "/home/p/b", "/tmp", "", "/proc/2"]
_OPEN_FLAGS = [
    0, 0, os.O_RDWR, os.O_CREAT | os.O_WRONLY, os.O_CREAT | os.O_RDWR, os.O_CREAT | os.O_EXCL,
    os.O_WRONLY | os.O_TRUNC, os.O_DIRECTORY, os.O_NOFOLLOW, os.O_PATH | os.O_RDWR, os.O_CLOEXEC,
    os.O_TMPFILE | os.O_RDWR,
]  # fmt: skip
_AT_FLAGS = [0, 0, 2, 0x100, 0x200, 0x400, 0x1000]
_PROBED = {spec.name: number for number, spec in layout.BY_NUMBER.items()}
_FDS = [-100, -100, 3, 4, 5]


def _path(chance, odd_name):
    names = chance.choices([*_NAMES, *_NAMES, odd_name], k=chance.choice([1, 1, 2, 2, 3]))
    return chance.choice(_STARTS) + "/".join(names)


def _on_files(specs):
    return [spec for spec in specs if spec.logged and not spec.name.startswith(("send", "exec"))]


class _Gvisor:
    def __init__(self, seed):
        self.chance, self.parts, self.tids = random.Random(seed), [], [2]
        self.send("Clone", context={"tid": 1, "time": 1}, tid=2, pid=2)
        self.execute({"tid": 2, "time": 2})

    def send(self, message, **fields):
        self.parts.append(packet(message, **fields))

    def log(self, tid, text):
        record = {"msg": f"strace.go:5] [{tid:4}:{tid:4}] {text}", "level": "info", "time": "t"}
        is_ascii = self.chance.random() < 0.5
        self.parts.append(json.dumps(record, separators=(",", ":"), ensure_ascii=is_ascii).encode())

    def syscall(self, context, name, values, texts, error, meanwhile=lambda: None):
        raw = {f"a{n}": value % 2**64 for n, value in enumerate(values)}
        raw |= {"context": context, "number": SYSCALLS[name][0]}
        self.send("Raw", **raw)
        meanwhile()
        process = self.chance.choice(["sh", "a E x(", "x X unlink(", "é\U0001f600\t"])
        if self.chance.random() > 0.01:
            self.log(context["tid"], f"{process} E {name}({', '.join(texts)})")
        self.log(context["tid"], f"{process} X {name}() = 0")
        self.send("Raw", exit={"errno": error}, **raw)

    def execute(self, context):
        texts = ["0x10 /bin/sh", '0x20 ["sh", "a\\"b"]', "0x30 []"]
        self.syscall(
            context, "execve", [16, 32, 48], texts, 0,
            lambda: self.send("Loaded", context=context, binary=b"/bin/sh"),
        )  # fmt: skip

    def argument(self, index, kind):
        choice = self.chance.choice
        if kind == "p":
            return 16 * index + 16, f"{16 * index + 16:#x} " + _path(self.chance, "\ufffd")
        value = choice(_FDS if kind in "dx" else _AT_FLAGS)
        if kind != "d":
            return value, hex(value % 2**64)
        folder = choice([*_FOLDERS, "/tmp/a (deleted)", "pipe:[1]"])
        return value, f"{'AT_FDCWD' if value < 0 else hex(value)} {folder}"

    def step(self, time):
        choice, way = self.chance.choice, self.chance.randrange(100)
        context, error = {"tid": choice(self.tids), "time": time}, choice([0, 0, 0, 0, 2, 13, 14])
        on_a_fd = {"context": context, "fd": choice(_FDS)}
        on_a_fd["exit"] = {"result": choice([3, 4, 5]), "errno": error}
        if way < 35:
            flags, name = choice(_OPEN_FLAGS), _path(self.chance, "\ufffd").encode()
            self.send("Raw", context=context, number=SYSCALLS["openat"][0], a2=flags)
            if way:
                self.send(
                    "Open", folder=choice(_FOLDERS).encode(), name=name, flags=flags, **on_a_fd
                )
        elif way < 38:
            self.send("Close", **on_a_fd)
        elif way < 41:
            self.send("Dup", flags=choice([0, os.O_CLOEXEC]), **on_a_fd)
        elif way < 45:
            self.send("Fcntl", command=choice([0, 2, 3, 1030]), argument=choice([0, 1]), **on_a_fd)
        elif way < 46:
            self.tids.append(new := len(self.tids) + 2)
            self.send("Clone", context=context, tid=new, pid=new, flags=choice([0, 0x600]))
        elif way < 48:
            self.execute(context)
        else:
            often = [SYSCALLS[name][1] for name in ("symlinkat", "mkdirat", "renameat2", "chdir")]
            spec = choice(_on_files(spec for _, spec in SYSCALLS.values()) + often * 3)
            arguments = [self.argument(*each) for each in enumerate(spec.logged)]
            self.syscall(context, spec.name, *zip(*arguments, strict=True), error)


def from_gvisor(seed, steps):
    """Packets, and between them the log's records."""
    made = _Gvisor(seed)
    for time in range(3, 3 + steps):
        made.step(time)
    return NEXT.join(made.parts)


def from_the_probes(seed, steps):
    """Stretches of the ring, with one record each."""
    chance = random.Random(seed)
    return NEXT.join(_record(chance, time) for time in range(1, 1 + steps))


def _record(chance, time):
    choice, texts = chance.choice, []
    for _ in range(2):
        texts += [_path(chance, "\udcff"), choice([*_FOLDERS, "/", "/", ":memfd:x", ":pipe"])]
    if chance.random() < 0.45:
        kind, name, result = Record.OPEN, "openat", choice([3] * 6 + [-2, -13, -512])
        texts[1] = texts[1] if texts[1].startswith("/") else "/"
        plain = os.path.normpath(os.path.join(texts[1], texts[0]))
        real = choice([plain] * 4 + ["/workspace/a/b", ":memfd:x", ":memfd:sandtrail-hidden", ""])
        texts[2:] = [real * (result > 0), ""]
        mode = choice([stat.S_IFREG] * 4 + [stat.S_IFDIR])
        values = [-100, 0, choice(_OPEN_FLAGS), choice([0, 0, 1]), mode]
    else:
        names = [spec.name for spec in _on_files(layout.BY_NUMBER.values())]
        kind, name = Record.CALL, choice([*names, "unshare", "clone", "setuid"])
        result, values = choice([0, 0, 0, -2, -512]), chance.choices([-100, 3, *_AT_FLAGS], k=5)
    pid, mounts, texts = choice([5, 5, 6]), choice([1] * 30 + [2]), [*map(os.fsencode, texts)]
    record = RECORD.pack(
        kind, _PROBED[name], result, time, 10**9, 100 + pid, 100 + pid, pid, 1000, mounts,
        *(value % 2**32 for value in values), *map(len, texts), 0, 0,
    ) + b"".join(texts)  # fmt: skip
    return struct.pack("II", len(record), 0) + record + bytes(-len(record) % 8)
