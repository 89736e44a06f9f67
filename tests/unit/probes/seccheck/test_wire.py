"""The native readers, against protobuf's own library and against `json`."""

import fcntl
import json
import os
import random

import pytest
from google.protobuf.message import DecodeError

from sandtrail_probes import native
from sandtrail_probes.seccheck.messages import HEADER, SCHEMA, TYPE_NUMBERS, parse
from sandtrail_probes.seccheck.strace_log import StraceLog
from tests.unit.probes.builders import CLASSES, SYSCALLS, new_decoder, packet

_RANGES = {"int": (-(2**63), 2**63), "int32": (-(2**31), 2**31), "uint": (0, 2**64)}
# Fields 11, 12, 13 and 2047, one of each wire type.
_UNKNOWN_FIELDS = [b"\x58\x81\x01", b"\x61" + b"8" * 8, b"\x6a\x02hi", b"\xfd\x7f4444"]


def fields_of(name):
    return [field.split(":")[::2] for field in SCHEMA[name][1].split()]


def any_value(kind, chance):
    if kind in SCHEMA:
        return {f: any_value(k, chance) for f, k in fields_of(kind) if chance.random() < 0.8}
    if kind == "list":
        return [any_value("bytes", chance) for _ in range(chance.randrange(4))]
    if kind == "bytes":
        return chance.randbytes(chance.choice([0, 1, 127, 128, 300]))
    low, high = _RANGES[kind]
    return chance.choice([low, high - 1, chance.randrange(low, high) >> chance.randrange(64)])


def values_in(message, kind):
    if kind in SCHEMA:
        return {field: values_in(getattr(message, field), k) for field, k in fields_of(kind)}
    return list(message) if kind == "list" else message


@pytest.mark.parametrize("name", TYPE_NUMBERS)
def test_a_message_reads_as_protobuf_reads_it(name):
    chance, number = random.Random(name), TYPE_NUMBERS[name]
    for _ in range(60):
        before, after = chance.choices([b"", *_UNKNOWN_FIELDS], k=2)
        body = before + CLASSES[name](**any_value(name, chance)).SerializeToString() + after
        body = body[: chance.choice([None, None, chance.randrange(len(body) + 1)])]
        more, drops = chance.choice([0, 4]), chance.getrandbits(32)  # the header may grow
        sent = HEADER.pack(HEADER.size + more, number, drops) + b"\xff" * more + body
        try:
            expected = CLASSES[name].FromString(body)
        except DecodeError:
            for read in (parse, native.envelope_of):
                with pytest.raises(ValueError, match="malformed"):
                    read(sent)
            continue
        assert values_in(parse(sent), name) == values_in(expected, name)
        assert parse(sent).has_returned == (hasattr(expected, "exit") and expected.HasField("exit"))
        context = expected.context
        assert native.envelope_of(sent) == (number, drops, context.tid, context.container)


def test_the_logs_strings_read_as_json_reads_them():
    chance = random.Random(1)
    pieces = [
        *'a"\\/ {}é€\x7f\n\U0001f600', *(f"\\{letter}" for letter in '"\\/bfnrtxu'), "\\u0000",
        "\\u007f", "\\u0080", "\\u07FF", "\\u0800", "\\ud7ff", "\\ue000", "\\uffff", "\\u12",
        "\\ud800", "\\udc00", "\\ud800\\udc00", "\\uDBFF\\uDFFF",
    ]  # fmt: skip
    outcomes = set()
    for _ in range(2000):
        text = "sh E unlink(" + "".join(chance.choices(pieces, k=chance.randrange(5)))
        record = f'{{"msg":"strace.go:1] [ 7: 7] {text}","level":"info","time":"t"}}\n'.encode()
        try:
            expected = [json.loads(record)["msg"].removeprefix("strace.go:1] [ 7: 7] ").encode()]
        except ValueError:  # also for half a surrogate pair, which Go never writes
            expected = []
        log, cut = StraceLog(), chance.randrange(len(record))
        log.feed(record[:cut])
        log.feed(record[cut:])
        assert list(log.by_thread.get(7, ())) == expected, record
        outcomes.add(len(expected))
    assert outcomes == {0, 1}


@pytest.mark.parametrize(
    ("message", "fields", "result", "now_open", "closing"),
    [
        ("Close", {"fd": 3}, 0, {4: "b"}, {4}),
        ("Close", {"fd": -1}, 0, {3: "a", 4: "b"}, {4}),
        ("Dup", {"fd": 4}, 9, {3: "a", 4: "b", 9: "b"}, {4}),
        ("Dup", {"fd": 3}, 4, {3: "a", 4: "a"}, set()),
        ("Dup", {"fd": 4}, 4, {3: "a", 4: "b"}, {4}),
        ("Dup", {"fd": 8}, 3, {4: "b"}, {4}),
        ("Dup", {"fd": 3, "flags": os.O_CLOEXEC}, 9, {3: "a", 4: "b", 9: "a"}, {4, 9}),
        ("Dup", {"fd": 3}, -9, {3: "a", 4: "b"}, {4}),
        ("Fcntl", {"fd": 4, "command": fcntl.F_DUPFD, "argument": 7}, 9, {3: "a", 4: "b", 9: "b"}, {4}),
        ("Fcntl", {"fd": 3, "command": fcntl.F_DUPFD_CLOEXEC}, 9, {3: "a", 4: "b", 9: "a"}, {4, 9}),
        ("Fcntl", {"fd": 3, "command": fcntl.F_SETFD, "argument": 1}, 0, {3: "a", 4: "b"}, {3, 4}),
        ("Fcntl", {"fd": 4, "command": fcntl.F_SETFD, "argument": 2}, 0, {3: "a", 4: "b"}, set()),
        ("Fcntl", {"fd": 3, "command": fcntl.F_SETFD, "argument": 1}, -9, {3: "a", 4: "b"}, {4}),
        ("Fcntl", {"fd": 3, "command": fcntl.F_GETFL}, 4, {3: "a", 4: "b"}, {4}),
    ],
)  # fmt: skip
def test_descriptors_follow_close_dup_and_fcntl(message, fields, result, now_open, closing):
    decoder, context = new_decoder(), {"tid": 1}
    (task,) = decoder.tasks
    task.fds.open.clear()
    outcome = {"errno": -result} if result < 0 else {"result": result}
    decoder.decode([
        packet("Open", context=context, name=b"/a", exit={"result": 3}),
        packet("Open", context=context, name=b"/b", flags=os.O_CLOEXEC, exit={"result": 4}),
        packet(message, context=context, exit=outcome, **fields),
    ])  # fmt: skip
    assert {fd: node.name for fd, node in task.fds.open.items()} == now_open
    assert task.fds.closing_on_exec == closing


def test_a_raw_point_has_all_its_arguments_its_result_and_its_ids():
    decoder, seen = new_decoder(), []
    decoder._by_syscall["setresuid"] = seen.append
    values = (1, 2**32, 2**63, 2**64 - 1, 5, 6)
    context = {"tid": 1, "time": 2**62, "credentials": {"uid": 7, "gid": 2**32 - 1}}
    fields = {f"a{n}": value for n, value in enumerate(values)}
    fields |= {"number": SYSCALLS["setresuid"][0], "exit": {"result": -1, "errno": 13}}
    decoder.decode([packet("Raw", context=context, **fields)])
    (syscall,) = seen
    assert (syscall.values, syscall.result, syscall.error) == (values, -1, 13)
    assert (syscall.time_ns, syscall.uid, syscall.gid) == (2**62, 7, 2**32 - 1)
