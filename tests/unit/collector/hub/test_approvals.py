import time

from sandtrail.model.api import ApprovalList
from sandtrail_collector.hub.approvals import HostApprovals
from tests.unit.recorders import approval

OWNERS = {"box": "One", "theirs": "two"}


def test_a_host_speaks_only_for_its_own_sandboxes_and_in_plain_ids():
    hosts = HostApprovals(OWNERS.get)
    odd = [
        approval("b2", "theirs"),
        approval("c3", "unknown"),
        approval("d4; reboot"),
        approval("e5", severity="x"),
        approval("f6", expires_ns=2**64 - 1),
    ]
    hosts.take("one", ApprovalList([approval("a1", host="two"), *odd], ["theirs", "box"]))
    found = hosts.added_to(ApprovalList([approval("own")]))
    assert [(a.id, a.host) for a in found.approvals] == [("a1", "one"), ("own", "h")]
    assert found.silent == ["box"]
    hosts.take("ONE", ApprovalList())
    assert hosts.added_to(ApprovalList()) == ApprovalList()


def test_the_approvals_of_a_silent_host_are_not_offered(monkeypatch):
    hosts, later = HostApprovals(OWNERS.get), time.monotonic() + 60
    hosts.take("one", ApprovalList([approval("a1")]))
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert hosts.added_to(ApprovalList()) == ApprovalList([], ["box"])
