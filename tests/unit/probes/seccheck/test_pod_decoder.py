from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.seccheck.foreign_decoder import ForeignDecoder
from sandtrail_probes.seccheck.pod_decoder import PodDecoder
from tests.unit.probes.builders import gaps_in, packet


def started_pod(*names):
    tables = {}
    pod = PodDecoder(lambda name: ForeignDecoder(tables.setdefault(name, ProcessTable(name))))
    for tid, name in enumerate(names, 1):
        context = {"tid": tid, "container": name.encode()}
        pod.decode([packet("Start", context=context, argv=[b"/bin/app"], cwd=b"/")])
    return pod, tables


def test_each_container_begins_by_saying_what_this_mode_cannot_see():
    _, tables = started_pod("a", "b")
    assert [gaps_in(table) for table in tables.values()] == [[("blind_spot", None)] * 2] * 2


def test_a_loss_is_every_containers_gap_and_is_counted_once():
    pod, tables = started_pod("a", "b")
    for table in tables.values():
        table.take_events()
    pod.decode([packet("Close", 4, context={"tid": 2, "container": b"b"}), b"?"])
    assert gaps_in(tables["a"]) == [("gvisor_drop", 4), ("gvisor_report", 1)]
    assert gaps_in(tables["b"]) == [("gvisor_drop", None), ("gvisor_report", None)]


def test_a_process_that_runsc_exec_started_is_a_gap_in_its_own_container():
    pod, tables = started_pod("a", "b")
    pod.decode([packet("Close", context={"tid": 7, "container": b"b"})])
    assert [gaps_in(table)[2:] for table in tables.values()] == [[], [("blind_spot", 1)]]
