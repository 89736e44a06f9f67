"""Builds the recorder's C module with sanitizers, and runs Python with that build."""

import os
import platform
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[3]
SOURCES = CHECKOUT / "probes/native"
TARGETS = ("seccheck", "pod", "guest_records")
_FLAGS = [
    "-std=gnu11", "-D_GNU_SOURCE", "-g", "-fPIC", "-fvisibility=hidden", f"-I{SOURCES}",
    "-fsanitize=address,undefined", "-fno-sanitize-recover=all",
]  # fmt: skip
_START = """
import importlib.util, runpy, sys
_, library, module, *sys.argv[1:] = sys.argv
spec = importlib.util.spec_from_file_location("sandtrail_probes.native", library)
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
import tests.fuzz.inputs, tests.fuzz.targets  # or atheris would instrument them, which is slow
runpy.run_module(module, run_name="__main__")
"""


def compile_into(folder, sources, *flags):
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["clang", *_FLAGS, *flags, "-c", *sources], cwd=folder, check=True)


def link(folder):
    library = folder / "native.abi3.so"
    subprocess.run(["clang", "-shared", *sorted(folder.glob("*.o")), "-o", library], check=True)
    return library


def clangs_runtime():
    folder = Path(subprocess.check_output(["clang", "--print-runtime-dir"], text=True).strip())
    names = (f"libclang_rt.asan-{platform.machine()}.so", "libclang_rt.asan.so")
    return next(folder / name for name in names if (folder / name).exists())


def run(library, runtime, module, *arguments, **options):
    """Python's own allocator would hide the ends of its objects from the sanitizer."""
    settings = {
        "LD_PRELOAD": str(runtime),
        "PYTHONMALLOC": "malloc",
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0:quarantine_size_mb=32",
    }
    command = [sys.executable, "-c", _START, library, module, *arguments]
    return subprocess.run(command, cwd=CHECKOUT, env=os.environ | settings, **options)
