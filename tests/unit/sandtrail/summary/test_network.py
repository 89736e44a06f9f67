import pytest

from sandtrail.model.events import INTAKE_PORT, KERNEL_SOCKET, PROXY_PORT, VIA_GATEWAY
from sandtrail.summary.effects import effects_of
from sandtrail.summary.network import endpoint
from tests.unit.sandtrail.summary.builders import net

REFUSED = {"verdict": "refused", "error": "EACCES", "reason": "not allowed"}
CONNECT = net("connect", operation=VIA_GATEWAY, connection=1)


def refusals(*events):
    return [(r.action, r.subject, r.count) for r in effects_of(events).refused]


@pytest.mark.parametrize("order", [1, -1])
def test_a_connect_and_its_close_are_one_connection(order):
    close = net("close", connection=1, bytes_sent=5, bytes_received=7)
    (found,) = effects_of([CONNECT, close][::order]).connections
    assert (found.count, found.confirmed, found.bytes_sent, found.bytes_received) == (1, True, 5, 7)


@pytest.mark.parametrize("connect", [CONNECT, net("connect", operation="in progress")])
def test_a_connect_without_an_outcome_is_only_an_attempt(connect):
    assert [found.confirmed for found in effects_of([connect]).connections] == [False]


def test_a_close_that_is_housekeeping_still_ends_its_connect():
    close = net("close", connection=1, routine=True, **REFUSED)
    assert effects_of([CONNECT, close]).connections == []


def test_connections_fold_by_name_but_a_claimed_name_hides_no_address():
    found = effects_of([
        net("close", "192.0.2.1", domain="a.test"), net("close", "192.0.2.2", domain="a.test"),
        net("close", "192.0.2.3", domain="a.test", via="a.test"),
        net("accept", "127.0.0.1", 40001), net("accept", "127.0.0.1", 40002),
    ]).connections  # fmt: skip
    assert [(c.domain or c.address, c.port, c.count) for c in found] == [
        ("a.test", 443, 2),
        ("192.0.2.3", 443, 1),
        ("127.0.0.1", None, 2),
    ]


def test_sandtrails_own_traffic_is_left_out():
    effects = effects_of([
        net("connect", "127.0.0.1", INTAKE_PORT), net("connect", KERNEL_SOCKET, None),
        net("connect", "127.0.0.1", PROXY_PORT, operation=VIA_GATEWAY),
        net("connect", "/run/nscd/socket", None, error="ENOENT"),
    ])  # fmt: skip
    assert (effects.connections, effects.refused, effects.failed_lookups) == ([], [], 1)


def test_a_refused_request_and_its_close_are_one_refusal():
    request = net("http", method="GET", url="http://a.test/", connection=1, **REFUSED)
    own, other = (net("close", connection=number, **REFUSED) for number in (1, 2))
    assert refusals(request, own) == [("GET", "http://a.test/", 1)]
    assert refusals(request, other)[1:] == [("connect", "192.0.2.1:443", 1)]


def test_one_lookup_for_several_kinds_of_address_counts_once():
    lookups = [net("dns", domain="a.test", operation=kind, **REFUSED) for kind in ("A", "AAAA")]
    assert refusals(*lookups, *lookups) == [("look up", "a.test", 2)]
    assert refusals(lookups[1]) == [("look up", "a.test", 1)]


def test_a_lookup_is_listed_only_if_nothing_came_of_it():
    lookups = [net("dns", domain=name) for name in ("reached.test", "refused.test", "idle.test")]
    ends = [net("close", domain="reached.test"), net("close", domain="refused.test", **REFUSED)]
    assert effects_of([*lookups, *ends]).looked_up == ["idle.test"]


def test_requests_fold_and_keep_their_secrets():
    sent = [net("http", method="GET", url="/", status=200, secrets=s) for s in ((), ("k",), ("k",))]
    assert [(r.count, r.secrets) for r in effects_of(sent).requests] == [(3, ["k"])]


def test_endpoints():
    assert (endpoint("::1", 80), endpoint("/run/s", None)) == ("[::1]:80", "/run/s")
