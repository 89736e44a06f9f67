import time

import pytest

from sandtrail.model.events import PROXY_PORT, VIA_GATEWAY
from sandtrail_probes.attribution.connections import ConnectionAttribution, Destination
from sandtrail_probes.attribution.process_table import ProcessTable
from tests.unit.probes.builders import TRACE, launched, new_call

WEB, DNS = Destination("tcp", "203.0.113.1", 443), Destination("udp", "203.0.113.2", 53)
_table = ProcessTable("sandbox")
A, B = launched(_table, 2, new_call("a")), launched(_table, 3, new_call("b"))
CHILD_OF_A = _table.fork(A, 4, 1)


@pytest.fixture
def connections():
    return ConnectionAttribution(by_proxy=False, arrive_in_order=True)


def connect_event(process, to=WEB, error=None):
    event = process.event("net.connect", 1)
    (event.protocol, event.address, event.port), event.error = to, error
    return event


def connect(connections, process, to=WEB, error=None):
    """As gVisor reports it: before and after, without a source port."""
    connections.begin(process.pid, process, to)
    connections.end(process.pid, event := connect_event(process, to, error))
    return event


def test_a_source_port_settles_it_in_any_order(connections):
    for process, port in ((A, 5001), (B, 5002)):
        connections.note(connect_event(process), process, port)
    origins = [connections.claim(WEB, port) for port in (5002, 5001)]
    assert [(o.event.pid, o.connection) for o in origins] == [(B.pid, 2), (A.pid, 1)]
    assert connections.claim(WEB, 5001) is None


def test_without_ports_the_nth_connection_is_the_nth_attempt_that_worked(connections):
    events = [
        connect(connections, A, error="ENETUNREACH"),
        *(connect(connections, p) for p in (B, A)),
    ]
    origins = [connections.claim(WEB, port) for port in (1, 2)]
    assert [(o.event.pid, o.connection) for o in origins] == [
        (event.pid, event.connection) for event in events[1:]
    ]
    assert [event.operation for event in events] == [None, VIA_GATEWAY, VIA_GATEWAY]
    assert connections.claim(WEB, 3) is None


@pytest.mark.parametrize(("other", "call"), [(CHILD_OF_A, "a"), (B, None)])
def test_attempts_that_overlap_get_only_what_they_share(connections, other, call):
    for process in (A, other):
        connections.begin(process.pid, process, WEB)
    for port in (1, 2):
        event = connections.claim(WEB, port).event
        assert (event.pid, event.call, event.trace_id) == (None, call, TRACE)


def test_if_connections_may_arrive_out_of_order_all_that_wait_overlap():
    connections = ConnectionAttribution(by_proxy=False, arrive_in_order=False)
    for process in (A, B):
        connect(connections, process)
    assert connections.claim(WEB, 1).event.call is None


def test_a_datagram_waits_for_the_sends_in_flight_and_its_flow_keeps_its_sender(connections):
    connections.note_new_sender(DNS, A)
    connections.sends_in_flight.add(B.pid)
    assert connections.claim(DNS, 5001) is None
    connections.sends_in_flight.clear()
    assert connections.claim(DNS, 5001).event.pid == A.pid
    connections.note_new_sender(DNS, B)
    assert [connections.claim(DNS, port).event.pid for port in (5001, 5002)] == [A.pid, B.pid]


def test_an_attempt_that_never_arrived_does_not_take_a_later_connection(connections):
    connect(connections, A)
    connections.forget_before(time.monotonic() + 60)
    connect(connections, B)
    assert connections.claim(WEB, 1).event.pid == B.pid


@pytest.mark.parametrize("by_proxy", [False, True])
def test_only_what_leads_to_the_gateway_is_numbered(by_proxy):
    connections = ConnectionAttribution(by_proxy=by_proxy, arrive_in_order=True)
    proxy, local = (Destination("tcp", "127.0.0.1", port) for port in (PROXY_PORT, 8080))
    numbers = [connect(connections, A, to).connection for to in (WEB, proxy, local)]
    assert numbers == ([None, 1, None] if by_proxy else [1, None, None])


def test_an_address_that_the_gateway_gave_out_is_shown_as_its_name(connections):
    connections.learn(WEB.address, "api.example", "198.51.100.7")
    event = connect(connections, A)
    assert (event.domain, event.address) == ("api.example", "198.51.100.7")
