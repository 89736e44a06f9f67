"""Each way in which gVisor's reports can be incomplete, and the gap that says so."""

import errno

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandtrail_probes.seccheck.messages import HEADER, TYPE_NUMBERS
from sandtrail_probes.state.syscall_table import BY_NUMBER
from tests.unit.probes.builders import SYSCALLS, gaps_in, new_call, new_decoder, packet

INIT, WORKER = {"tid": 1}, {"tid": 2}


def entering(name, **fields):
    return packet("Raw", context=WORKER, number=SYSCALLS[name][0], **fields)


def leaving(name, error=0, **fields):
    return entering(name, exit={"errno": error}, **fields)


@pytest.fixture
def decoder():
    """With one process of a call."""
    decoder = new_decoder()
    decoder.decode([packet("Clone", context=INIT, tid=2, pid=2)])
    decoder.processes.launch(2, new_call(), 0)
    decoder.processes.by_pid[2].housekeeping = False
    return decoder


CASES = {
    "counted drops": ([packet("Close", drops=3, context=WORKER)], "gvisor_drop", 3),
    "a packet that is cut": ([b"?"], "gvisor_report", 1),
    "a body that is no message": ([HEADER.pack(8, TYPE_NUMBERS["Open"], 0) + b"\xff"], "gvisor_report", 1),
    "an unknown thread": ([packet("Close", context={"tid": 9})], "gvisor_report", 1),
    "a discarded open": ([entering("openat"), packet("Close", context=WORKER)], "gvisor_report", 1),
    "a missing log record": ([entering("unlinkat"), leaving("unlinkat")], "gvisor_report", None),
    "a load without an exec": ([packet("Loaded", context=WORKER)], "gvisor_report", None),
    "an unfinished syscall": ([entering("unlinkat")], "sandbox_death", 1),
    "io_uring": ([leaving("io_uring_setup")], "blind_spot", None),
    "openat2": ([leaving("openat2")], "blind_spot", None),
    "sendmmsg": ([leaving("sendmmsg")], "blind_spot", None),
    "an unknown syscall": ([packet("Raw", context=WORKER, number=600, exit={})], "blind_spot", None),
}  # fmt: skip
HARMLESS = {
    "a later gVisor's message": [HEADER.pack(8, 999, 0) + b"\xff"],
    "a zombie's second exit": [packet("ProcessExit", context={"tid": 9, "pid": 9})],
    "refused io_uring": [leaving("io_uring_setup", errno.ENOSYS)],
    "an unfinished syscall without effects": [entering("chdir")],
    "a whole open": [entering("openat"), packet("Open", context=WORKER, name=b"/a", exit={})],
}


@pytest.mark.parametrize("case", CASES)
def test_each_loss_is_one_gap_with_its_code(decoder, case):
    packets, code, lost = CASES[case]
    decoder.decode(packets)
    decoder.finish()
    assert gaps_in(decoder.processes) == [(code, lost)]


@pytest.mark.parametrize("case", HARMLESS)
def test_what_hides_nothing_is_no_gap(decoder, case):
    decoder.decode(HARMLESS[case])
    decoder.finish()
    assert gaps_in(decoder.processes) == []


def test_a_gap_belongs_to_the_call_and_names_only_the_kinds_that_it_hides(decoder):
    decoder.decode([entering("unlinkat")])
    decoder.finish()
    (gap,) = decoder.processes.take_events()
    assert (gap.pid, gap.call, gap.kinds) == (2, "call", ("file.delete",))


def test_after_a_drop_a_name_that_no_event_made_may_be_a_symlink(decoder):
    for drops, name in ((0, b"/before"), (1, b"/after")):
        opened = packet("Open", drops, context=WORKER, name=name, exit={"result": 3})
        decoder.decode([packet("Close", drops, context=WORKER), opened])
    opens = [(e.path, e.flags) for e in decoder.processes.events if e.kind == "file.open"]
    assert opens == [("/before", ()), ("/after", ("unresolved",))]


raw_syscalls = st.builds(
    lambda tid, number, done, value: packet(
        "Raw", context={"tid": tid}, number=number, a0=value, a1=value, a4=value,
        **({"exit": {"result": 3}} if done else {}),
    ),
    st.integers(1, 3), st.sampled_from(sorted(BY_NUMBER)), st.booleans(), st.integers(0, 2**64 - 1),
)  # fmt: skip
garbage = st.builds(
    lambda kind, body: HEADER.pack(8, kind, 0) + body, st.integers(0, 40), st.binary()
)


@given(st.lists(raw_syscalls | garbage | st.binary(max_size=9), max_size=20), st.binary())
def test_no_stream_breaks_the_decoder(packets, log):
    decoder = new_decoder()
    decoder.log.feed(log)
    decoder.decode(packets)
    decoder.finish()
    assert all(event.reason for event in decoder.processes.events if event.kind == "gap")


def test_counted_drops_a_lost_log_record_and_an_unfinished_syscall_are_gaps():
    decoder, unlink = new_decoder(), SYSCALLS["unlinkat"][0]
    decoder.decode(
        [
            packet("Close", drops=5, context={"tid": 1}),
            packet("Close", drops=5, context={"tid": 1}),
            packet("Raw", drops=5, context={"tid": 7}, number=unlink, exit={}),
            packet("Raw", drops=5, context={"tid": 7}, number=unlink),
        ]
    )
    decoder.finish()
    gaps = [(event.lost, event.reason) for event in decoder.processes.events if event.kind == "gap"]
    assert gaps == [
        (5, "gVisor dropped messages"),
        (1, "a thread appeared whose start was not reported"),
        (None, "gVisor's log of a call to unlinkat is unreadable"),
        (1, "the sandbox ended during a call to unlinkat"),
    ]
