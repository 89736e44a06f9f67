import contextlib
import dataclasses
import re
from unittest.mock import MagicMock

import pytest
from fastapi.testclient import TestClient

from sandtrail.home.config import Config
from sandtrail.model.api import Identity
from sandtrail_collector.api.admission import MAX_OF_ALL, MAX_OF_ONE_CALLER, counted
from sandtrail_collector.api.app import build_app
from sandtrail_collector.api.parts import Daemon
from sandtrail_collector.ingest.rows import Counters


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    daemon = Daemon(*(MagicMock() for _ in dataclasses.fields(Daemon)))
    daemon.config = Config()
    daemon.services.home.switches = tmp_path_factory.mktemp("switches")
    daemon.services.ingester = None
    daemon.tokens.holder_of = lambda secret: Identity("ada", secret.decode())
    return daemon, TestClient(build_app(daemon))


def as_role(role):
    return {"Authorization": f"Bearer {role}"}


def test_every_route_checks_the_role(served):
    _, client = served
    paths = dict(client.app.openapi()["paths"])
    del paths["/healthz"]
    for path, methods in paths.items():
        for method in methods:
            url = re.sub(r"\{\w+\}", "x", path)
            assert client.request(method, url).status_code == 401
            assert client.request(method, url, headers=as_role("none")).status_code == 403


def test_stopping_the_daemon_is_audited(served):
    daemon, client = served
    assert client.post("/api/v1/daemon/stop", headers=as_role("operator")).status_code == 403
    assert not daemon.shut_down.called
    assert client.post("/api/v1/daemon/stop", headers=as_role("administrator")).status_code == 204
    (action,) = daemon.inbox.keep.call_args.args[1]
    assert (action.user, action.action) == ("ada", "stop daemon") and daemon.shut_down.called


def test_the_reference_needs_no_token(served):
    assert "/api/v1/holds" in served[1].get("/docs").text


def test_metrics_answer_without_a_database(served):
    daemon, client = served
    daemon.services.counters, daemon.inbox.rejected_spans, daemon.hub.refusals = Counters(), 3, 0
    answer = client.get("/metrics", headers=as_role("viewer"))
    assert "sandtrail_otlp_rejected_spans_total 3.0" in answer.text


def test_requests_under_way_are_limited_for_each_caller_and_for_all(served):
    def status_for(role):
        return served[1].get("/api/v1/nothing", headers=as_role(role)).status_code

    with contextlib.ExitStack() as under_way:
        for _ in range(MAX_OF_ONE_CALLER - 1):
            under_way.enter_context(counted(Identity("ada", "viewer")))
        assert status_for("viewer") == status_for("viewer") == 404
        under_way.enter_context(counted(Identity("ada", "viewer")))
        assert status_for("viewer") == 429
    with contextlib.ExitStack() as under_way:
        for number in range(MAX_OF_ALL):
            under_way.enter_context(counted(Identity(str(number), "viewer")))
        assert (status_for("viewer"), status_for("administrator")) == (429, 404)
    assert status_for("viewer") == 404
