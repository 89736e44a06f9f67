from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.seccheck.foreign_decoder import ForeignDecoder
from sandtrail_probes.seccheck.pod_decoder import PodDecoder
from tests.fuzz.inputs import kept_cases
from tests.fuzz.targets import NEXT


def unresolved_opens(drops):
    """In a real stream, of a sandbox that something else launched, whose headers count drops."""
    processes = ProcessTable("sandbox")
    start, *packets = kept_cases("pod")["recorded"].split(NEXT)
    counted = [packet[:4] + drops.to_bytes(4, "little") + packet[8:] for packet in packets]
    PodDecoder(lambda container: ForeignDecoder(processes)).decode([start, *counted])
    return {e.path for e in processes.events if e.kind == "file.open" and "unresolved" in e.flags}


def test_after_a_drop_a_name_may_be_a_link_that_was_not_seen():
    assert "/etc/ld.so.cache" in unresolved_opens(1) - unresolved_opens(0)
