"""How the gateway's reports are joined to the connects that the probes saw."""

from ipaddress import IPv4Address

import pytest

from sandtrail.model.events import VIA_GATEWAY, Event
from sandtrail.model.tracecontext import TraceContext
from sandtrail.summary.effects import effects_of
from sandtrail_probes.attribution.connections import ConnectionAttribution, Destination
from sandtrail_probes.state.processes import Call, Cause, Process

PUBLIC = IPv4Address("203.0.113.9")


def test_connects_that_overlap_get_only_what_they_share():
    connects, there = (
        ConnectionAttribution(by_proxy=False, arrive_in_order=True),
        Destination("tcp", str(PUBLIC), 80),
    )
    trace = TraceContext.new()
    a, b, c = (
        Process(
            name, 1, call=Call(name, trace, True), cause=Cause(trace.trace_id, name, "launched")
        )
        for name in "abc"
    )
    for begun, ended in [([a], [a]), ([b, c], [c, b]), ([a], [a])]:
        for process in begun:
            connects.begin(ord(process.id), process, there)
        for process in ended:
            connects.end(ord(process.id), process.event("net.connect", 0))
    origins = [connects.claim(there, port).event for port in range(4)]
    assert [origin.span_id for origin in origins] == ["a", None, None, "a"]
    assert {origin.trace_id for origin in origins} == {trace.trace_id}
    assert connects.claim(there, 5) is None


@pytest.mark.parametrize("order", [1, -1])
def test_a_refused_connection_is_refused_whichever_report_comes_first(order):
    where = {"protocol": "tcp", "address": "192.0.2.7", "port": 80, "connection": 1}
    connect = Event("net.connect", 1, operation=VIA_GATEWAY, **where)
    close = Event("net.close", 2, verdict="refused", error="EACCES", **where)
    effects = effects_of([connect, close][::order])
    assert (effects.connections, len(effects.refused)) == ([], 1)
