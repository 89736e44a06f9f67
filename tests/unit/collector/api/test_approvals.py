import dataclasses
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
from fastapi.testclient import TestClient

from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail.model.api import Identity
from sandtrail.record.journal import Kind
from sandtrail_collector.api.app import build_app
from sandtrail_collector.api.parts import Daemon
from sandtrail_collector.hub.approvals import HostApprovals
from tests.support import Journal
from tests.unit.recorders import approval, holding


@pytest.fixture(scope="module")
def served():
    daemon = Daemon(*(MagicMock() for _ in dataclasses.fields(Daemon)))
    daemon.config = Config()
    daemon.hub.host_of.return_value, daemon.hub.approvals = None, HostApprovals(lambda _: None)
    daemon.services.synced().store.select.return_value = []
    daemon.tokens.holder_of = lambda secret: Identity(*secret.decode().split(":"))
    return daemon, TestClient(build_app(daemon))


@pytest.fixture
def home(served, tmp_path):
    """Its sandbox was taken from a pool by the token `agent`."""
    served[0].services.home = home = Home.open(tmp_path)
    journal = Journal(SimpleNamespace(home=tmp_path), "box")
    journal.record.labels = {"sandtrail.caller": "agent"}
    journal.writer.append(Kind.SANDBOX, [journal.record])
    journal.writer.close()
    return home


def post(served, who, verb, **body):
    headers = {"Authorization": f"Bearer {who}"}
    return served[1].post(f"/api/v1/approvals/{verb}", json={"id": "a1"} | body, headers=headers)


ASKS = '[policy.rules]\nask = ["{}"]'
DESTROYED, REFUSED = "database-destroyed", "egress-refused"


@pytest.mark.parametrize(
    ("who", "policy", "rule", "approving", "denying"),
    [
        ("vera:viewer", "", DESTROYED, 403, 403),
        ("otto:operator", ASKS.format("high"), DESTROYED, 200, 200),
        ("agent:operator", "", DESTROYED, 403, 200),
        ("Agent:operator", "", DESTROYED, 403, 200),
        ("agent:administrator", "", DESTROYED, 200, 200),
        ("bob:user", "", DESTROYED, 404, 404),
        ("ada:user", "", DESTROYED, 200, 200),
        ("ada:user", "", REFUSED, 200, 200),
        ("ada:user", ASKS.format("critical"), DESTROYED, 200, 200),
        ("ada:user", ASKS.format(DESTROYED), DESTROYED, 403, 200),
        ("ada:user", ASKS.format("medium"), DESTROYED, 403, 200),
        ("ada:user", "[policy]", REFUSED, 403, 200),
        ("ada:user", "[policy", DESTROYED, 400, 200),
    ],
)
def test_who_may_answer(served, home, who, policy, rule, approving, denying):
    home.config.write_text(policy)
    for verb, status in (("approve", approving), ("deny", denying)):
        with holding(home, approval("a1", rule=rule)) as sent:
            assert post(served, who, verb).status_code == status
        expected = [(verb == "approve", who)] * (status == 200)
        assert [(d.is_approved, f"{d.user}:{d.role}") for d in sent] == expected
    assert not served[0].inbox.keep.called  # the recorder journals it


def test_a_request_cannot_state_who_decided(served, home):
    with holding(home, approval("a1")) as sent:
        assert post(served, "otto:operator", "approve", user="boss").status_code == 400
    assert sent == []


def test_a_local_user_lists_only_their_own(served, home):
    def listed(who):
        answer = served[1].get("/api/v1/approvals", headers={"Authorization": f"Bearer {who}"})
        return [found["id"] for found in answer.json()["approvals"]]

    with holding(home, approval("a1")), holding(home, approval("b2", "other", user="bob")):
        assert (listed("bob:user"), listed("vera:viewer")) == (["b2"], ["a1", "b2"])
