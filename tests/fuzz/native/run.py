"""Fuzzes the C module with sanitizers: python -m tests.fuzz.native.run FOLDER SECONDS [TARGET...]

It needs clang and `pip install atheris`. FOLDER gets each target's corpus, log and failing inputs.
"""

import sys
from pathlib import Path

import atheris

from tests.fuzz.native import sanitized


def fuzz_each(folder, seconds, names):
    sources = sanitized.SOURCES.glob("*.c")
    sanitized.compile_into(folder / "build", sources, "-O1", "-fsanitize=fuzzer-no-link")
    library, runtime = sanitized.link(folder / "build"), Path(atheris.path(), "asan_with_fuzzer.so")
    return sanitized.run(library, runtime, "tests.fuzz.run", folder, seconds, *names).returncode


if __name__ == "__main__":
    match sys.argv[1:]:
        case [folder, seconds, *names] if seconds.isdecimal() and int(seconds):
            sys.exit(fuzz_each(Path(folder).absolute(), seconds, names or sanitized.TARGETS))
        case _:
            sys.exit(__doc__)
