"""Recorded and generated streams, against the events that the decoders in Python gave for them."""

import gc
import sys

import pytest

from sandtrail_probes.state.syscall_table import ON_ARM
from tests.unit.probes import replays

pytestmark = pytest.mark.skipif(ON_ARM, reason="the streams have x86-64's numbers")
KEPT = replays.load()


@pytest.mark.parametrize("name", KEPT)
def test_a_stream_gives_the_same_events_as_ever(name):
    assert replays.events_of(KEPT[name]) == KEPT[name]["events"] != []


@pytest.mark.parametrize("target", ["seccheck", "pod", "guest_records"])
def test_decoding_leaks_no_object_and_no_reference(target):
    chosen = [replay for replay in KEPT.values() if replay["target"] == target][:4]

    def counts_after(rounds):
        for replay in chosen * rounds:
            replays.events_of(replay)
        gc.collect()
        return sys.getallocatedblocks(), *map(sys.getrefcount, (None, True, False, (), "", 0))

    rounds, before = 10, counts_after(2)
    for earlier, later in zip(before, counts_after(rounds), strict=True):
        assert abs(later - earlier) < 10 * rounds  # a round has hundreds of messages
