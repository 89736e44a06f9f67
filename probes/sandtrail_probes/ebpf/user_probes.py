"""Users' BCC programs, made to see only the watched cgroup and to submit into the same ring."""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

from sandtrail.model.errors import SandtrailError, describe
from sandtrail.model.text import decode, storable
from sandtrail_probes.ebpf import layout
from sandtrail_probes.linux import pidfd_open

MAX_SOURCE_BYTES: Final = 1024 * 1024
MAX_PAYLOAD_BYTES: Final = 4096
# The distribution's own Python has the real BCC. The package of that name on PyPI is unrelated.
_SYSTEM_PYTHON: Final = "/usr/bin/python3"
_HOST_SCRIPT: Final = Path(__file__).with_name("bcc_host.py")

_COMMENT_OR_STRING: Final = re.compile(
    r"""//[^\n]*|/\*.*?\*/|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'""", re.S
)
_ENTRY: Final = re.compile(
    r"\b(?:(?:RAW_)?TRACEPOINT_PROBE|KFUNC_PROBE|KRETFUNC_PROBE"
    r"|int\s+(?:kprobe|kretprobe|tracepoint|raw_tracepoint)__\w+)\s*\([^{};]*\)\s*\{"
)
_SUBMIT: Final = re.compile(r"\b(\w+)\s*\.\s*(perf_submit|ringbuf_output|ringbuf_submit)\s*\(")
_PRELUDE: Final = f"""
struct sandtrail_settings {{ u32 pid_namespace, pid_depth; u64 alarm_bytes, lost; }};
struct sandtrail_record {{
    u16 type, number; s32 result; u64 time, started; u32 global_pid;
    char rest[{layout.RECORD.size - 28}], payload[{MAX_PAYLOAD_BYTES}];
}};
BPF_RINGBUF_OUTPUT(sandtrail_records, 1);
BPF_ARRAY(sandtrail_settings, struct sandtrail_settings, 1);
BPF_CGROUP_ARRAY(sandtrail_watched, 1);
BPF_PERCPU_ARRAY(sandtrail_scratch, struct sandtrail_record, 1);
static inline int sandtrail_is_watched(void) {{
    return sandtrail_watched.check_current_task(0) == 1;
}}
static inline int sandtrail_submit(u16 number, void *data, u64 size) {{
    int zero = 0;
    struct sandtrail_record *record = sandtrail_scratch.lookup(&zero);
    struct sandtrail_settings *shared = sandtrail_settings.lookup(&zero);
    if (!record || !shared || !sandtrail_is_watched()) return -1;
    if (size > {MAX_PAYLOAD_BYTES}) size = {MAX_PAYLOAD_BYTES};
    record->type = {layout.Record.PROBE:d};
    record->number = number;
    record->time = bpf_ktime_get_boot_ns();
    record->global_pid = bpf_get_current_pid_tgid() >> 32;
    bpf_probe_read_kernel(record->payload, size, data);
    if (sandtrail_records.ringbuf_output(record, {layout.RECORD.size} + size, 0))
        __sync_fetch_and_add(&shared->lost, 1);
    return 0;
}}
#define SANDTRAIL_perf_submit(number, context, data, size) sandtrail_submit(number, data, size)
#define SANDTRAIL_ringbuf_output(number, data, size, flags) sandtrail_submit(number, data, size)
#line 1
"""


@dataclass
class ProbeOutput:
    name: str
    fields: list[dict[str, Any]]  # each with its name, offset, size and form

    def read(self, payload: bytes) -> tuple[str, str]:
        """The output's name, and the payload as JSON."""
        data: dict[str, int | str] = {}
        for field in self.fields:
            raw = payload[field["offset"] : field["offset"] + field["size"]]
            if field["form"] == "text":
                data[field["name"]] = storable(decode(raw.partition(b"\0")[0]))
            elif field["form"] == "bytes":
                data[field["name"]] = raw.hex()
            elif raw:
                is_signed = field["form"] == "signed"
                data[field["name"]] = int.from_bytes(raw, sys.byteorder, signed=is_signed)
        return self.name, json.dumps(data if self.fields else {"bytes": payload.hex()})


def scoped(source: str, first_number: int) -> tuple[str, list[str]]:
    """The program with a guard in each entry point and its submissions redirected, and the names of
    its outputs. Lines keep their numbers, for the compiler's messages."""
    blanked = _COMMENT_OR_STRING.sub(lambda match: re.sub(r"[^\n]", " ", match[0]), source)
    # BCC puts a tracepoint's structure before its function, which would shift the numbers.
    guard = " if (!sandtrail_is_watched()) return 0;\n#line {}\n"
    edits = [
        (m.end(), m.end(), guard.format(blanked.count("\n", 0, m.end()) + 1))
        for m in _ENTRY.finditer(blanked)
    ]
    if not edits:
        raise SandtrailError(
            "it has no TRACEPOINT_PROBE, RAW_TRACEPOINT_PROBE or kprobe__ function"
        )
    outputs: list[str] = []
    for match in _SUBMIT.finditer(blanked):
        table, method = match.groups()
        if method == "ringbuf_submit":
            raise SandtrailError("it uses ringbuf_submit; use ringbuf_output or perf_submit")
        outputs += [table] * (table not in outputs)
        end = _closing_bracket(blanked, match.end())
        arguments = " ".join(blanked[match.end() : end].split())
        # The original call stays, never run, because BCC learns the structure from it.
        ours = f"SANDTRAIL_{method}({first_number + outputs.index(table)}, {arguments})"
        edits += [(match.start(), match.start(), "(0 ? "), (end + 1, end + 1, f" : {ours})")]
    if not outputs:
        raise SandtrailError("it submits nothing; use perf_submit or ringbuf_output")
    for start, end, text in sorted(edits, reverse=True):
        source = source[:start] + text + source[end:]
    return _PRELUDE + source, outputs


def _closing_bracket(text: str, start: int) -> int:
    depth = 1
    for match in re.finditer(r"[()]", text[start:]):
        depth += 1 if match[0] == "(" else -1
        if not depth:
            return start + match.start()
    raise SandtrailError("a bracket in it is never closed")


class UserProbe:
    """Runs bcc_host.py for one probe, which stays attached for as long as that process lives."""

    def __init__(self, file: str, shared_maps: dict[str, int], first_number: int) -> None:
        self.name = os.path.basename(file)
        try:
            with open(file, "rb") as source:
                raw = source.read(MAX_SOURCE_BYTES + 1)
            if len(raw) > MAX_SOURCE_BYTES:
                raise SandtrailError("it is larger than 1 MiB")
            text, outputs = scoped(
                raw.decode("utf-8-sig", "replace").replace("\r\n", "\n"), first_number
            )
            answer = self._start({"text": text, "outputs": outputs, "maps": shared_maps})
        except (SandtrailError, OSError) as error:
            raise SandtrailError(f"cannot use the probe {self.name}: {describe(error)}") from error
        self.outputs = [ProbeOutput(f"{self.name}:{name}", answer[name]) for name in outputs]
        self.exit_notice = pidfd_open(self._host.pid)

    def _start(self, request: dict[str, Any]) -> Any:
        self._host = subprocess.Popen(
            [_SYSTEM_PYTHON, "-I", _HOST_SCRIPT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=list(request["maps"].values()),
        )
        assert self._host.stdin and self._host.stdout
        self._host.stdin.write(json.dumps(request).encode() + b"\n")
        self._host.stdin.flush()
        answer = json.loads(self._host.stdout.readline() or '{"error": "BCC crashed on it"}')
        if "error" in answer:
            self.close()
            raise SandtrailError(answer["error"])
        return answer["fields"]

    def close(self) -> None:
        self._host.communicate()
