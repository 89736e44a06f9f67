"""The gateway with Firecracker, and with gVisor's own network stack where this kernel allows it."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support import (
    Sandtrail,
    journal_events,
    matching,
    new_trace,
    require,
    require_root,
    runsc_under_test,
    span_id,
)
from tests.system.network.world import WEB, make_world


@pytest.fixture(scope="module")
def world():
    require_root()
    with tempfile.TemporaryDirectory() as name, make_world(Path(name)) as world:
        yield world


@pytest.mark.parametrize("backend", ["firecracker", "gvisor"])
def test_curl_goes_through_the_gateway(world, backend, tmp_path, workspace):
    require(shutil.which("firecracker"), "needs Firecracker and KVM: use tests/vm/run")
    env = world.env | {"SANDTRAIL_RUNSC": runsc_under_test()}
    sandtrail = Sandtrail(tmp_path / "home", workspace, env, backend)
    sandtrail = sandtrail.but(program=world.on_the_host(*sandtrail.program))
    trace_id, traceparent = new_trace()
    script = "curl -fsS https://web.test/bytes/300000 http://other.test | wc -c"
    run = sandtrail.shell(script, "--allow=web.test", f"--traceparent={traceparent(1)}")
    for daemon in sandtrail.processes("sandtrail_collector"):
        os.kill(daemon, 9)
    assert run.stdout == "300000\n" and "--allow other.test" in run.stderr
    if os.environ.get("SANDTRAIL_TEST_RIG"):
        assert "weaker isolation" not in run.stderr
    (journal,) = sandtrail.home.glob("journals/*")
    (closed,) = matching(journal_events(sandtrail.home, journal.stem), kind="net.close")
    assert (closed["domain"], closed["address"], closed["exe"]) == (
        "web.test",
        WEB,
        "/usr/bin/curl",
    )
    assert (closed["trace_id"], closed["span_id"]) == (trace_id, span_id(1))
    assert 300_000 < closed["bytes_received"] < 310_000
    sandtrail.assert_nothing_left()
