"""Coverage-guided fuzzing: python -m tests.fuzz.run FOLDER SECONDS [TARGET...]

It needs `pip install atheris`. FOLDER gets each target's corpus, log and failing inputs.
"""

import os
import random
import re
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(
    include=["sandtrail", "sandtrail_probes", "sandtrail_runner", "h11", "dnslib"]
):
    from tests.fuzz import inputs, targets

SECONDS_PER_INPUT = 3
MEMORY_MIB = 1024


def fuzz(folder, seconds, name):
    def mutate(data, most, seed):
        chance = random.Random(seed)
        if chance.random() < 0.3:
            return inputs.mutated(data, chance)[:most]
        return atheris.Mutate(data, min(most, len(data) + 64))

    (corpus := folder / name).mkdir(exist_ok=True)
    for number, data in enumerate(inputs.starting_inputs(name)):
        (corpus / f"start-{number}").write_bytes(data)
    options = {
        "max_total_time": seconds,
        "timeout": SECONDS_PER_INPUT,
        "rss_limit_mb": MEMORY_MIB,
        "max_len": inputs.MAX_INPUT_BYTES,
        "artifact_prefix": f"{corpus}-",
        "print_final_stats": 1,
    }
    arguments = [name, str(corpus), *(f"-{key}={value}" for key, value in options.items())]
    atheris.Setup(arguments, targets.TARGETS[name], custom_mutator=mutate)
    atheris.Fuzz()


def fuzz_each(folder, seconds, names):
    """Each in a process of its own, because libFuzzer never returns."""
    folder.mkdir(parents=True, exist_ok=True)
    failures = 0
    for name in names or targets.TARGETS:
        log = folder / f"{name}.log"
        if not (child := os.fork()):
            os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644), 2)
            os.dup2(2, 1)
            fuzz(folder, seconds, name)
        _, status = os.waitpid(child, 0)
        runs = re.search(r"executed_units: (\d+)", log.read_text(errors="replace"))
        outcome = f"FAILED, see {log}" if status else "no fault"
        print(f"{name}: {runs[1] if runs else 0} inputs, {outcome}", flush=True)
        failures += bool(status)
    return failures


if __name__ == "__main__":
    match sys.argv[1:]:
        case [folder, seconds, *names] if seconds.isdecimal():
            sys.exit(fuzz_each(Path(folder), seconds, names))
        case _:
            sys.exit(__doc__)
