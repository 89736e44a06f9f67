"""Fuzzes the C programs with sanitizers: python -m tests.fuzz.c.run FOLDER SECONDS [TARGET...]

It needs `apt install libclang-rt-dev`. FOLDER gets each target's corpus, log and failing inputs.
"""

import sys
from pathlib import Path

from tests.fuzz.c import targets


def fuzz_each(folder, seconds, names):
    shared, failures = targets.build_shared(folder), 0
    for name in names or targets.SOURCES:
        outcome = targets.fuzz(targets.build(folder, name, shared), max_total_time=seconds)
        (log := folder / name / "log").write_text(outcome.log)
        print(
            f"{name}: {outcome.inputs} inputs, {outcome.edges_reached} of {outcome.edges} edges,",
            f"FAILED, see {log}" if outcome.failed else "no fault",
            flush=True,
        )
        failures += outcome.failed
    return failures


if __name__ == "__main__":
    match sys.argv[1:]:
        case [folder, seconds, *names] if seconds.isdecimal() and int(seconds):
            if unknown := set(names) - set(targets.SOURCES):
                sys.exit(f"{min(unknown)} is not one of: {', '.join(targets.SOURCES)}")
            if not targets.has_the_runtime():
                sys.exit(__doc__)
            sys.exit(fuzz_each(Path(folder).absolute(), seconds, names))
        case _:
            sys.exit(__doc__)
