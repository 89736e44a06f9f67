"""The C programs that are fuzzed, and how each is built with its harness and run."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
CHECKOUT = HERE.parents[2]
SOURCES = {
    "guard": ["sandbox_runner/supervisor/guard/*.c"],
    "guest_link": [f"sandbox_runner/guest/{name}.c" for name in ("link", "main", "system")],
    "guest_transfer": ["sandbox_runner/guest/transfer.c"],
    "init": ["probes/init/*.c"],
    "preinit": ["probes/preinit/*.c"],
    "relay": ["probes/node/*.c"],
    "tools": ["probes/tools/*.c"],
}
SECONDS_PER_INPUT = 10
MAX_INPUT_BYTES = 4096
HARNESS_UID = os.geteuid() or 65534  # as in isolation.c

# Without optimization it builds faster, and the time of an input goes to the kernel anyway.
_CLANG = ["clang", "-std=gnu11", "-D_GNU_SOURCE", "-gline-tables-only", "-gdwarf-4", "-w"]
_SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
_COVERAGE = "-fsanitize-coverage=inline-8bit-counters,pc-table"


@dataclass
class Outcome:
    failed: bool
    log: str
    inputs: int
    edges_reached: int
    edges: int


def has_the_runtime():
    if not shutil.which("clang"):
        return False
    folder = subprocess.check_output(["clang", "--print-runtime-dir"], text=True).strip()
    return any(Path(folder).glob("libclang_rt.fuzzer*"))


def _compile(folder, sources, *options):
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run([*_CLANG, "-c", *options, *sources], cwd=folder, check=True)
    return [folder / f"{source.stem}.o" for source in sources]


def build_shared(folder):
    return _compile(folder / "shared", sorted(HERE.glob("*.c")))


def build(folder, name, shared, checkout=CHECKOUT):
    """Only the program is instrumented, so the coverage is its own."""
    harness, program = HERE / "targets" / f"{name}.c", folder / name / "fuzzer"
    fakes = [
        f"-D{call}=fake_{call}" for call in set(re.findall(r"fake_(\w+)", harness.read_text()))
    ]
    sources = [path for pattern in SOURCES[name] for path in sorted(checkout.glob(pattern))]
    objects = _compile(
        program.parent / "objects", sources, *_SANITIZERS, _COVERAGE, "-Dmain=program_main", *fakes
    )
    objects += _compile(program.parent, [harness], f"-I{CHECKOUT}")
    linking = [*_SANITIZERS, "-fsanitize=fuzzer", "-no-pie", f"-Wl,-T,{HERE / 'counters.ld'}"]
    subprocess.run(["clang", *linking, *objects, *shared, "-o", program], check=True)
    return program


def fuzz(program, **options):
    """Replay the cases and mutate them. The corpus and any failing input stay beside `program`."""
    folder = program.parent
    cases = shutil.copytree(HERE / "cases" / folder.name, folder / "cases", dirs_exist_ok=True)
    words = set(re.findall(r"[\w./:%-]{2,40}", "".join(map(Path.read_text, cases.iterdir()))))
    (folder / "words").write_text("".join(f'"{word}"\n' for word in sorted(words)))
    for path in (folder, cases, *cases.iterdir(), folder / "words"):
        path.chmod(0o755 if path.is_dir() else 0o644)
    for written in (folder / "corpus", folder / "failing"):
        written.mkdir(exist_ok=True)
        os.chown(written, HARNESS_UID, -1)
    options |= {
        "dict": "words", "max_len": MAX_INPUT_BYTES, "only_ascii": 1, "timeout": SECONDS_PER_INPUT,
        "print_final_stats": 1, "print_funcs": 0, "handle_segv": 0, "handle_bus": 0, "handle_fpe": 0,
        "artifact_prefix": "failing/", "entropic_scale_per_exec_time": 1,
        "rss_limit_mb": 0,  # it would take a thread, whose locks a clone could inherit
    }  # fmt: skip
    arguments = [program, "corpus", "cases", *(f"-{key}={value}" for key, value in options.items())]
    done = subprocess.run(
        arguments, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
    )

    def last(pattern):
        return int(["0", *re.findall(pattern, done.stderr)][-1])

    return Outcome(
        done.returncode != 0,
        _with_source_lines(done.stderr, program),
        last(r"executed_units: (\d+)"),
        last(r" cov: (\d+)"),
        last(r"\((\d+) inline 8-bit counters"),
    )


def _with_source_lines(log, program):
    """The sanitizers cannot look them up in an empty root."""

    def line_of(found):
        arguments = ["addr2line", "--functions", "--pretty-print", "-e", program, found[1]]
        return " " + subprocess.check_output(arguments, text=True).strip()

    return re.sub(r"(?<=#)\d+ (0x[0-9a-f]{6}) .*", line_of, log)
