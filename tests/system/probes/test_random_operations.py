"""The record of seeded file operations against what the workload itself saw of each."""

import itertools
import json
from pathlib import Path

import pytest

from tests.support import W

PROGRAM = Path(__file__).with_name("random_operations.py").read_text()


def disagreements(sandtrail, top, seed, count):
    run = sandtrail.run("/usr/bin/python3", "-S", "-c", PROGRAM, top, str(seed), str(count))
    events = [e for e in run.events() if e["kind"].startswith(("file.", "gap"))]
    _, *events = itertools.dropwhile(lambda e: e.get("path") != f"{top}/begin", events)
    told = json.loads(run.stdout)
    assert sum("error" not in truth for truth in told) > count / 10
    return [
        (truth, event)
        for truth, event in itertools.zip_longest(told, events, fillvalue={})
        if {name: event.get(name) for name in truth} != truth or event.get("flags") != []
    ]


@pytest.mark.parametrize("place", [W, "/tmp"])
def test_each_operation_is_on_record_with_the_file_that_it_reached(each_backend, place):
    assert disagreements(each_backend, f"{place}/1/2/3/4", 1, 1000)[:3] == []
