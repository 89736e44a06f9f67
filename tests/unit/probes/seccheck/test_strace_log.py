import json

from hypothesis import given
from hypothesis import strategies as st

from sandtrail.model.text import decode
from sandtrail_probes import native
from sandtrail_probes.seccheck import strace_log
from tests.unit.probes.builders import SYSCALLS

PIECES = [
    ", ",
    "0x10 ",
    "0x20 ",
    "0x3, ",
    " E renameat(",
    " X renameat(",
    ")",
    '"}',
    '{"msg":"',
    "\n",
    "a",
]
names = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=4).map("".join)


def logged(tid, text):
    record = {"msg": f"strace.go:570] [{tid:4}:{tid:4}] {text}", "level": "info", "time": "t"}
    return json.dumps(record, separators=(",", ":")).encode()


@given(names, names, names, names)
def test_the_true_reading_is_always_among_the_readings(process, folder, old, new):
    entry = f"{process[:15]} E renameat(AT_FDCWD /{folder}, 0x10 {old}, 0x3, 0x20 {new})"
    found = native.readings(entry.encode(), SYSCALLS["renameat"][1], [2**64 - 100, 0x10, 3, 0x20])
    assert [f"/{folder}", old, "", new] in found


@given(st.lists(st.tuples(st.integers(2, 4), names, names), max_size=8), st.integers(1, 90))
def test_records_pair_up_however_the_stream_is_cut(syscalls, size):
    entries = [f"{process[:15]} E renameat({text})" for _, process, text in syscalls]
    stream = b"".join(
        logged(tid, entry)
        + logged(9, "chatter")
        + b"\n"
        + logged(tid, f"{process[:15]} X renameat()")
        for (tid, process, _), entry in zip(syscalls, entries, strict=True)
    )
    log = strace_log.StraceLog()
    for start in range(0, len(stream), size):
        log.feed(stream[start : start + size])
    assert [native.take_entry(log, tid, "renameat").decode() for tid, _, _ in syscalls] == entries


@given(st.lists(st.binary(max_size=20), max_size=5))
def test_quoted_bytes_come_back_exactly(argv):
    def quote(raw):
        return "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\x{b:02x}" for b in raw)

    listed = "[" + ", ".join(f'"{quote(raw)}"' for raw in argv) + "]"
    assert strace_log.strings_in(listed) == [decode(raw) for raw in argv]
