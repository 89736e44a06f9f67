"""The network policy, as the gateway asks it."""

from ipaddress import IPv4Address

import pytest

from sandtrail.options.network_policy import HOST_ALIAS, Policy, Rule

PUBLIC = IPv4Address("203.0.113.9")


def policy(*rules, is_open=False):
    return Policy(map(Rule.parse, rules), is_open)


@pytest.mark.parametrize(
    "closed",
    ["127.0.0.1", "127.8.9.1", "0.0.0.0", "169.254.169.254", "10.1.2.3", "172.31.0.1",
     "192.168.1.1", "100.100.100.200", "168.63.129.16", "198.19.255.2", "224.0.0.1",
     "255.255.255.255"],
)  # fmt: skip
def test_private_addresses_open_only_by_address_or_range(closed):
    address = IPv4Address(closed)
    for wide in (
        policy("a.example"),
        policy("0.0.0.0/0"),
        policy(is_open=True),
        policy(f"{closed}:1"),
    ):
        assert wide.judge(address, 80, "a.example").allow == f"{closed}:80"
    for named in (closed, f"{closed}:80", f"{closed.partition('.')[0]}.0.0.0/8"):
        assert policy(named).judge(address, 80, None) is None


def test_the_hosts_public_address_is_closed_too():
    assert policy(is_open=True).judge(PUBLIC, 80, None, is_own=True)
    assert not policy(str(PUBLIC)).judge(PUBLIC, 80, None, is_own=True)
    assert policy(is_open=True).judge_lookup(HOST_ALIAS)


@pytest.mark.parametrize(
    ("rule", "name", "port", "passes"),
    [
        ("Example.COM.", "example.com", 1, True),
        ("example.com", "www.example.com", 1, False),
        ("*.example.com", "a.b.example.com", 1, True),
        ("*.example.com", "example.com", 1, False),
        ("*.example.com", "badexample.com", 1, False),
        ("example.com:443", "example.com", 443, True),
        ("example.com:443", "example.com", 80, False),
        ("bücher.example", "xn--bcher-kva.example", 1, True),
        ("203.0.113.0/24:22", None, 22, True),
        ("203.0.112.0/24", None, 22, False),
    ],
)
def test_rules(rule, name, port, passes):
    refusal = policy(rule).judge(PUBLIC, port, name)
    assert (refusal is None) == passes
    assert passes or policy(refusal.allow).judge(PUBLIC, port, name) is None
