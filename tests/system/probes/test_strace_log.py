import json

from hypothesis import given
from hypothesis import strategies as st

from sandtrail.model.text import decode
from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.seccheck import strace_log
from sandtrail_probes.seccheck.decoder import Decoder
from sandtrail_probes.seccheck.messages import CLASSES, HEADER, TYPE_NUMBERS
from sandtrail_probes.state.addresses import parse_sockaddr
from sandtrail_probes.state.file_tree import FileTree
from sandtrail_probes.state.syscall_table import BY_NUMBER

CALLS = {call.name: (number, call) for number, call in BY_NUMBER.items()}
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
    found = strace_log.readings(entry, CALLS["renameat"][1], [2**64 - 100, 0x10, 3, 0x20])
    assert [f"/{folder}", old, "", new] in found


@given(st.lists(st.tuples(st.integers(2, 4), names, names), max_size=8), st.integers(1, 90))
def test_records_pair_up_however_the_stream_is_cut(calls, size):
    entries = [f"{process[:15]} E renameat({text})" for _, process, text in calls]
    stream = b"".join(
        logged(tid, entry)
        + logged(9, "chatter")
        + b"\n"
        + logged(tid, f"{process[:15]} X renameat()")
        for (tid, process, _), entry in zip(calls, entries, strict=True)
    )
    log = strace_log.StraceLog()
    for start in range(0, len(stream), size):
        log.feed(stream[start : start + size])
    assert [log.take_entry(tid, "renameat") for tid, _, _ in calls] == entries


@given(st.lists(st.binary(max_size=20), max_size=5))
def test_quoted_bytes_come_back_exactly(argv):
    def quote(raw):
        return "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\x{b:02x}" for b in raw)

    listed = "[" + ", ".join(f'"{quote(raw)}"' for raw in argv) + "]"
    assert strace_log.strings_in(listed) == [decode(raw) for raw in argv]


@given(st.sampled_from([b"\1\0", b"\2\0", b"\x0a\0", b""]), st.binary(max_size=130))
def test_any_socket_address_is_read_or_passed_over(family, rest):
    address = parse_sockaddr(family + rest)
    assert address is None or "\0" not in address.host


def packet(name, drops=0, **fields):
    return HEADER.pack(8, TYPE_NUMBERS[name], drops) + CLASSES[name](**fields).SerializeToString()


def new_decoder():
    return Decoder(ProcessTable("sandbox"), FileTree(None, lambda path: None))


raw_calls = st.builds(
    lambda tid, number, done, value: packet(
        "Raw", context={"tid": tid}, number=number, a0=value, a1=value, a4=value,
        **({"exit": {"result": 3}} if done else {}),
    ),
    st.integers(1, 3), st.sampled_from(sorted(BY_NUMBER)), st.booleans(), st.integers(0, 2**64 - 1),
)  # fmt: skip
garbage = st.builds(
    lambda kind, body: HEADER.pack(8, kind, 0) + body, st.integers(0, 40), st.binary()
)


@given(st.lists(raw_calls | garbage | st.binary(max_size=9), max_size=20), st.binary())
def test_no_stream_breaks_the_decoder(packets, log):
    decoder = new_decoder()
    decoder.log.feed(log)
    decoder.decode(packets)
    decoder.finish()
    assert all(event.reason for event in decoder.processes.events if event.kind == "gap")


def test_counted_drops_a_lost_log_record_and_an_unfinished_call_are_gaps():
    decoder, unlink = new_decoder(), CALLS["unlinkat"][0]
    decoder.decode(
        [
            packet("Close", drops=5, context={"tid": 1}),
            packet("Close", drops=5, context={"tid": 1}),
            packet("Raw", drops=5, context={"tid": 7}, number=unlink, exit={}),
            packet("Raw", drops=5, context={"tid": 7}, number=unlink),
        ]
    )
    decoder.finish()
    gaps = [(event.lost, event.reason) for event in decoder.processes.events if event.kind == "gap"]
    assert gaps == [
        (5, "gVisor dropped messages"),
        (1, "a thread appeared whose start was not reported"),
        (None, "gVisor's log of a call to unlinkat is unreadable"),
        (1, "the sandbox ended during a call to unlinkat"),
    ]
