from hypothesis import given
from hypothesis import strategies as st

from sandtrail_runner.network.gateway.secrets import Scrubber, Swap, filled_in


@given(st.lists(st.sampled_from([b"real", b"-key", b"r", b"real-key", b" "])))
def test_an_echoed_key_is_taken_out_across_chunks(chunks):
    swaps = [Swap(b"00000000", b"real-key")]
    scrubber = Scrubber(swaps)
    passed = b"".join(map(scrubber.feed, chunks)) + scrubber.finish()
    assert passed == b"".join(chunks).replace(b"real-key", b"00000000")
    assert filled_in(b"Basic dTowMDAwMDAwMA==", swaps) == b"Basic dTpyZWFsLWtleQ=="
