"""Takes the module's targets through their starting inputs, and seeded mutations of those."""

import random

from tests.fuzz.inputs import mutated, starting_inputs
from tests.fuzz.native import sanitized
from tests.fuzz.targets import TARGETS

if __name__ == "__main__":
    for name in sanitized.TARGETS:
        chance, inputs = random.Random(name), starting_inputs(name)
        changed = [mutated(mutated(chance.choice(inputs), chance), chance) for _ in range(60)]
        for data in inputs + changed:
            TARGETS[name](data[:20_000])
        print(name)
