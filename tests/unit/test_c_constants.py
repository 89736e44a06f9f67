"""Python and C spell out the same numbers, names and layouts. The compiler compares them."""

import ast
import json
import re
import struct
import subprocess
from pathlib import Path

import pytest

from sandtrail.model import events
from sandtrail.protocol import control, frames
from sandtrail.record import undo_log
from sandtrail_probes import init_protocol
from sandtrail_probes.ebpf import layout, views
from sandtrail_probes.seccheck import proof
from sandtrail_runner.backends import supervisor
from sandtrail_runner.backends.firecracker import archive, protocol
from sandtrail_runner.sandbox import calls, ports, users
from sandtrail_runner.workspace import file_judge, guard, guard_link

CHECKOUT = Path(__file__).parents[2]
GUARD = "sandbox_runner/supervisor/guard"


def members(enumeration, prefix=""):
    return {prefix + member.name: member.value for member in enumeration}


def fields(name, packed, names):
    """Where `struct name` must have each field. In `packed`, `5I` is five fields and `4s` is one."""
    codes = re.findall(r"(\d*)([a-zA-Z])", packed.format)
    forms = [f for n, code in codes for f in ([n + code] if code in "sx" else code * int(n or 1))]
    return placed(name, dict(zip(names.split(), forms, strict=True)))


def placed(name, forms):
    expected, offset = {}, 0
    for field, form in forms.items():
        expected[f"__builtin_offsetof(struct {name}, {field})"] = offset
        expected[f"sizeof(((struct {name} *)0)->{field})"] = size = struct.calcsize(f"={form}")
        offset += size
    return expected | {f"sizeof(struct {name})": offset}


# For each C file, expressions and the values that Python takes them to have.
SHARED = {
    "probes/init/init.h": {
        **members(init_protocol.InitFrame, "FRAME_"),
        **fields("frame_header", frames._HEADER, "type subject length"),
        **fields("spawn_request", init_protocol._SPAWN, "flags window uid gid max_processes argc envc"),
        "CHUNK_BYTES": frames.CHUNK_BYTES,
        "MAX_PAYLOAD_BYTES": frames.MAX_PAYLOAD_BYTES,
        "INTAKE_STREAM": init_protocol.INTAKE_STREAM,
        "PROXY_STREAM": init_protocol.PROXY_STREAM,
        "INIT_UID": users.INIT_UID,
        "STREAM_OF(7, 3)": init_protocol.stream_of(7, 3),
        **{
            flag: init_protocol.spawn_payload(
                window=window, uid=0, gid=0, max_processes=0, cwd=b"", argv=[], env={}, has_results=not window
            )[0]
            for flag, window in (("SPAWN_TERMINAL", 1), ("SPAWN_RESULTS", None))
        },
    },
    "probes/init/command.c": {"STATUS_SANDTRAIL_FAILED": calls.EXIT_FAILURE},
    "probes/preinit/preinit.c": {
        "INIT": init_protocol.INIT_IN_SANDBOX,
        "PROOF_FILE": proof._FILE,
        "PROOF_EXEC": proof._NO_PROGRAM,
    },
    "probes/node/relay.c": {"KERNEL_SOCKET": events.KERNEL_SOCKET.replace("@", "\0")},
    "probes/tools/tools.c": {
        **{name: control.Message[name].value for name in ("REQUEST", "REPLY", "ERROR", "DATA", "ACK", "CLOSE")},
        "MAX_CONNECTIONS": ports.MAX_CONNECTIONS,
        "INTAKE_PORT": events.INTAKE_PORT,
        "KERNEL_SOCKET": events.KERNEL_SOCKET.replace("@", "\0"),
        "HEADER_BYTES": frames._HEADER.size,
        "sizeof(struct frame) - HEADER_BYTES": frames.CHUNK_BYTES,
    },
    "probes/bpf/record.h": {
        **members(layout.Record, "RECORD_"),
        **members(layout.Handle, "HANDLE_"),
        **placed("record", layout.RECORD_FIELDS),
        **placed("rule", layout.RULE_FIELDS),
        **placed("settings", layout.SETTINGS_FIELDS),
        "NO_ARGUMENT": layout.NO_ARGUMENT,
    },
    "sandbox_runner/guest/link.c": {
        **members(protocol.Guest, "GUEST_"),
        **fields("frame", frames._HEADER, "type subject length"),
        **fields("message", protocol.MESSAGE, "received offset clock_ns length"),
        **fields("counts", protocol.COUNTS, "lost skipped_runs memory_kills"),
        **fields("start", protocol.START, "memory_bytes uid gid forbidden_bits usr_is_read_only address gateway netmask"),
        **fields("timespec", protocol.CLOCK, "tv_sec tv_nsec"),
        "PORT": protocol.PORT,
        "TOKEN_BYTES": protocol.TOKEN_BYTES,
        "MESSAGE_BYTES": frames.CHUNK_BYTES,
    },
    "sandbox_runner/guest/sandbox.c": {"INIT": init_protocol.INIT_IN_SANDBOX},
    "sandbox_runner/guest/transfer.c": {
        **members(archive.State),
        **fields("archive_entry", archive.ENTRY, "state name_length depth mode size modified_ns"),
        "MAX_DEPTH": archive.MAX_DEPTH,
    },
    f"{GUARD}/undo_log.c": {
        **members(undo_log.Content),
        **{
            name: getattr(undo_log, f"_{name}")
            for name in ("PREAMBLE", "BEFORE", "AFTER", "REWRITTEN", "HELD", "MIXED", "TOUCHED")
        },
        **fields(
            "record", undo_log._RECORD,
            "type content flags unused path_bytes number time_ns inode size modified_ns mode uid gid links inline_bytes padding",
        ),
        "MAX_INLINE_BYTES": undo_log.MAX_INLINE_BYTES,
    },
    f"{GUARD}/guard.c": {
        "ALLOWED": 0,
        "STAGE": guard._STAGE,
        "ASK_LATER": file_judge.ASK_LATER,
        "MAX_ORDER_BYTES": guard_link._MAX_ORDER_BYTES,
        "STATUS_FAILED": supervisor._FAILED,
    },
    f"{GUARD}/announcing.c": {"LISTED": False, "ASK_AGAIN": True},  # as `before_a_change` returns
    f"{GUARD}/opening.c": {'":memfd:" HIDDEN_FILE': views._HIDDEN_FILE},
}  # fmt: skip


def condition(term, value):
    if isinstance(value, int):
        return f"({term}) == {value:d}"
    data = value.encode() if isinstance(value, str) else value
    text = "".join(f"\\{byte:03o}" for byte in data)
    return f'sizeof({term}) == {len(data) + 1} && !__builtin_memcmp({term}, "{text}", {len(data)})'


def compiler_errors(file, expected):
    checks = (
        f"_Static_assert({condition(term, value)}, {json.dumps(term)});\n"
        for term, value in expected.items()
    )
    command = ["cc", "-fsyntax-only", "-std=gnu11", "-D_GNU_SOURCE", "-include", CHECKOUT / file]
    return subprocess.run(
        [*command, "-xc", "/dev/stdin"], input="".join(checks), text=True, capture_output=True
    ).stderr


@pytest.mark.parametrize("file", SHARED)
def test_c_has_the_values_that_python_assumes(file):
    assert compiler_errors(file, SHARED[file]) == ""


def test_a_wrong_number_or_text_is_noticed():
    wrong = {"INTAKE_PORT": 1, "KERNEL_SOCKET": "\0sandtrail-kernal"}
    errors = compiler_errors("probes/tools/tools.c", wrong)
    assert errors.count("error:") == 2 and all(name in errors for name in wrong)


def test_the_guard_and_the_recorder_use_the_same_words():
    c = "".join(path.read_text() for path in (CHECKOUT / GUARD).glob("*.c"))
    python = "".join(path.read_text() for path in Path(guard.__file__).parent.glob("*.py"))

    orders = set(re.findall(r'strcmp\(order, "(\w+)"', c))
    assert set(re.findall(r'\.order\("(\w+)"', python)) <= orders
    assert orders <= set(re.findall(r'"(\w+)"', python))

    asking = re.findall(r"(?:\bask\(|may_change\(|name = verb)[^,;]*", c)
    tested = {
        word.value
        for node in ast.walk(ast.parse(python))
        if isinstance(node, ast.Compare) and ast.unparse(node.left).split(".")[-1] == "act"
        for word in ast.walk(node)
        if isinstance(word, ast.Constant)
    }
    assert tested | {"mknod"} == set(re.findall(r'"(\w+)"', "".join(asking)))

    causes = re.findall(r'\[([A-Z_]+)\] = "(\w+)"', (CHECKOUT / GUARD / "undo_log.c").read_text())
    assert {word: undo_log.Content[name] for name, word in causes} == guard._UNSAVED
