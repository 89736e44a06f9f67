import errno

import pytest

from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.attribution.tool_calls import ToolCall
from tests.unit.probes.builders import SPAN, TRACE, launched, new_call

OTHER_TRACE, OTHER_SPAN = "12" * 16, "34" * 8


@pytest.fixture
def processes():
    return ProcessTable("sandbox")


def cause_of(process):
    event = process.event("file.open", 1)
    return event.attribution, event.trace_id, event.span_id


def run(processes, parent, pid, *argv, trace=None, span=OTHER_SPAN, error=0):
    """A child that execs, with the TRACEPARENT that it inherited unless `trace` is given."""
    child = processes.fork(parent, pid, 1)
    traceparent = f"00-{trace}-{span}-01" if trace else child.traceparent
    processes.exec(child, 2, exe="/bin/x", argv=list(argv), traceparent=traceparent, error=error)
    return child


def test_descendants_belong_to_their_call_even_as_orphans(processes):
    first, second = launched(processes, 2, new_call("one")), launched(processes, 3, new_call("two"))
    child = run(processes, first, 4, "daemon")
    processes.exit(2, 3, 0)
    grandchild = processes.fork(child, 5, 4)
    event = processes.record(grandchild, "file.open", 5)
    assert (event.call, event.ppid, event.uid, event.exe) == ("one", 4, 1000, "/bin/x")
    assert cause_of(grandchild) == ("launched", TRACE, SPAN)
    assert (first.call.pids, second.call.pids) == ({4, 5}, {3})


def test_the_inits_doings_are_not_recorded_before_a_calls_first_exec(processes):
    waiting = processes.fork(processes.adopt(1, housekeeping=True), 2, 1)
    processes.launch(2, new_call(), 0)
    processes.record(waiting, "file.open", 2)
    assert processes.events == [] and not processes.has_workload
    event = processes.exec(waiting, 3, exe="/bin/sh", argv=["sh"], traceparent=None)
    assert processes.events == [event] and event.parent is None and processes.has_workload


def test_a_running_process_cannot_be_launched_into_another_call(processes):
    process = launched(processes)
    assert not processes.launch(2, new_call("other"), 0) and not processes.launch(9, new_call(), 0)
    assert process.call.id == "call"


def test_a_reused_pid_is_another_process(processes):
    parent = launched(processes)
    first = processes.fork(parent, 3, 1)
    processes.exit(3, 2, 0)
    assert processes.fork(parent, 3, 3).id != first.id


@pytest.mark.parametrize(("status", "end"), [(3 << 8, (3, None)), (0x80 | 11, (None, "SIGSEGV"))])
def test_an_exit_has_a_code_or_a_signal(processes, status, end):
    launched(processes)
    processes.exit(2, 1, status)
    assert (processes.events[-1].exit_code, processes.events[-1].signal) == end


def test_the_process_limit_is_reported_once_for_a_call(processes):
    process = launched(processes)
    for _ in range(3):
        processes.fork_failed(process, 1, errno.EAGAIN)
    assert [event.limit for event in processes.events if event.kind == "sandbox.limit"] == ["pids"]


@pytest.mark.parametrize(
    ("trace_given", "trace", "span", "cause"),
    [
        (True, TRACE, OTHER_SPAN, ("claimed", TRACE, OTHER_SPAN)),
        (True, OTHER_TRACE, OTHER_SPAN, ("launched", TRACE, SPAN)),
        (False, OTHER_TRACE, OTHER_SPAN, ("claimed", OTHER_TRACE, OTHER_SPAN)),
        (False, "0" * 32, OTHER_SPAN, ("launched", TRACE, SPAN)),
        (False, TRACE, SPAN, ("launched", TRACE, SPAN)),
    ],
    ids=["within", "out of a given trace", "out of a made-up trace", "invalid", "its own span"],
)
def test_a_traceparent_claims_a_span_but_cannot_leave_a_given_trace(
    processes, trace_given, trace, span, cause
):
    parent = launched(processes, call=new_call(trace_given=trace_given))
    child = run(processes, parent, 3, "tool", trace=trace, span=span)
    assert cause_of(child) == cause_of(run(processes, child, 4, "below")) == cause
    assert child.call is parent.call and cause_of(parent) == ("launched", TRACE, SPAN)


def test_clearing_the_environment_does_not_shed_a_claim(processes):
    child = run(processes, launched(processes), 3, "tool", trace=TRACE)
    processes.exec(child, 3, exe="/bin/env", argv=["env", "-i"], traceparent=None)
    assert cause_of(child) == ("claimed", TRACE, OTHER_SPAN)


def test_an_announced_command_is_matched_once_and_only_in_its_own_call(processes):
    agent, stranger = launched(processes), launched(processes, 3, new_call("other"))
    processes.tool_calls.begin(ToolCall(TRACE, "tool", "call", "ls -l"))
    parents = (stranger, agent, agent)
    shells = [run(processes, p, pid, "sh", "-c", "ls -l") for pid, p in enumerate(parents, 4)]
    assert [cause_of(shell)[0] for shell in shells] == ["launched", "matched", "launched"]
    assert cause_of(run(processes, shells[1], 9, "ls", "-l")) == ("matched", TRACE, "tool")


def test_one_tool_call_cannot_take_over_anothers_process(processes):
    for span, command in (("outer", "make"), ("inner", "cc a.c")):
        processes.tool_calls.begin(ToolCall(TRACE, span, "call", command))
    make = run(processes, launched(processes), 3, "make")
    assert cause_of(run(processes, make, 4, "cc", "a.c"))[2] == "outer"


def test_an_inherited_traceparent_does_not_undo_a_match(processes):
    agent = run(processes, launched(processes), 3, "agent", trace=TRACE)
    processes.tool_calls.begin(ToolCall(TRACE, "tool", "call", "make"))
    assert cause_of(run(processes, agent, 4, "make")) == ("matched", TRACE, "tool")


def test_a_search_along_the_path_belongs_to_the_tool_call_and_does_not_use_it_up(processes):
    processes.tool_calls.begin(ToolCall(TRACE, "tool", "call", "make"))
    child = run(processes, launched(processes), 3, "make", error=errno.ENOENT)
    failed = processes.events[-1]
    assert (failed.error, failed.span_id, failed.exe) == ("ENOENT", "tool", "/bin/sh")
    assert cause_of(child)[0] == "launched"
    assert (
        processes.exec(child, 3, exe="/bin/make", argv=["make"], traceparent=None).span_id == "tool"
    )


def test_a_kernel_is_a_cells_for_a_window_and_what_it_starts_stays_so(processes):
    kernel = launched(processes)
    end_the_cell = kernel.lend_to(new_call("cell"))
    child = processes.fork(kernel, 3, 1)
    assert (kernel.event("", 0).call, cause_of(kernel)[0]) == ("cell", "window")
    end_the_cell()
    assert (kernel.event("", 0).call, cause_of(kernel)[0]) == ("call", "launched")
    assert (child.event("", 0).call, cause_of(child)[0]) == ("cell", "window")


def test_a_file_tools_file_is_attributed_by_window_while_it_is_open(processes):
    agent = launched(processes)

    def span_of_a_write(path):
        processes.record(agent, "file.open", 1).path = path
        event = processes.take_events()[-1]
        return event.attribution, event.span_id

    processes.tool_calls.begin(ToolCall(TRACE, "edit", "call", files=["/workspace/a"]))
    assert span_of_a_write("/workspace/a") == ("window", "edit")
    assert span_of_a_write("/workspace/b") == ("launched", SPAN)
    processes.tool_calls.end("edit")
    assert span_of_a_write("/workspace/a") == ("launched", SPAN)
