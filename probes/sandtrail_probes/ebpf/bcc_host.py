"""Compiles and holds one user's probe. The system's Python runs it, so it imports no Sandtrail.

It reads one request from stdin, answers in one line, and detaches when stdin closes.
"""

import ctypes
import importlib
import json
import os
import re
import sys
import tempfile
from typing import Any

_TRACING = "/sys/kernel/debug/tracing"


class ProbeError(Exception):
    pass


def provide_tracefs() -> None:
    """BCC reads tracepoints' formats from there. If the host has none, mount one privately."""
    if os.path.exists(f"{_TRACING}/events"):
        return
    libc = ctypes.CDLL(None)
    clone_newns, recursively_private = 0x20000, ctypes.c_ulong(0x44000)
    if libc.unshare(clone_newns) or libc.mount(None, b"/", None, recursively_private, None):
        return
    no_flags = ctypes.c_ulong(0)
    if not libc.mount(b"tmpfs", os.path.dirname(_TRACING).encode(), b"tmpfs", no_flags, None):
        os.mkdir(_TRACING)
        for folder in (_TRACING, "/sys/kernel/tracing"):
            libc.mount(b"tracefs", folder.encode(), b"tracefs", no_flags, None)


def load(request: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    try:
        bcc = importlib.import_module("bcc")
        compile_and_attach = bcc.BPF
    except (ImportError, AttributeError) as error:
        raise ProbeError("BCC is missing; `apt install python3-bpfcc` (not PyPI's bcc)") from error
    provide_tracefs()
    # BCC has no public way to compile now and attach later, nor to describe an output.
    attach = compile_and_attach._trace_autoload  # noqa: SLF001
    compile_and_attach._trace_autoload = lambda self: None  # noqa: SLF001
    program = compile_and_attach(text=request["text"])
    # Its code refers to maps by descriptor, so this makes it use the recorder's.
    for name, fd in request["maps"].items():
        os.dup2(fd, bcc.lib.bpf_table_fd(program.module, f"sandtrail_{name}".encode()))
    attach(program)
    return program, {name: fields_of(bcc, program[name]) for name in request["outputs"]}


def fields_of(bcc: Any, table: Any) -> list[dict[str, Any]]:
    try:
        structure = bcc.table._get_event_class(table)  # noqa: SLF001 (see `load`)
    except (SystemExit, Exception):  # a type that BCC cannot describe is recorded as bytes
        return []
    fields = []
    for name, kind in structure._fields_:
        if issubclass(kind, ctypes.Array):
            form = "text" if kind._type_ is ctypes.c_char else "bytes"
        else:
            form = "signed" if kind._type_ in "bhilq" else "unsigned"
        place = getattr(structure, name)
        fields.append({"name": name, "offset": place.offset, "size": place.size, "form": form})
    return fields


def explain(error: Exception, log: str) -> str:
    if re.search(r"kernel headers|/lib/modules/\S+: No such|kconfig\.h' file not found", log):
        return (
            f"BCC needs the kernel's headers; `apt install linux-headers-{os.uname().release}`, "
            "or point BCC_KERNEL_SOURCE at some"
        )
    if mistake := re.search(r"main\.c:(\d+):\d+: (?:fatal )?error: (.*)", log):
        return f"it does not compile: line {mistake[1]}: {mistake[2]}"
    last_lines = [line for line in log.splitlines() if line.strip()][-2:]
    return str(error) if isinstance(error, ProbeError) else " ".join([f"{error}:", *last_lines])


def main() -> None:
    request = json.loads(sys.stdin.readline())
    with (
        os.fdopen(os.dup(1), "w") as answers,
        tempfile.TemporaryFile("w+", errors="replace") as log,
    ):
        for fd in (1, 2):
            os.dup2(log.fileno(), fd)
        try:
            _program, fields = load(request)
            answer: dict[str, Any] = {"fields": fields}
        except Exception as error:
            log.seek(0)
            answer = {"error": explain(error, log.read())}
        print(json.dumps(answer), file=answers, flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main()
