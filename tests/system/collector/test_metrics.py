import os
import signal

from prometheus_client.parser import text_string_to_metric_families

from sandtrail.sdk.client import Client
from tests.support import otlp_json, otlp_span, wait_for


def figures(sandtrail):
    with Client(home=sandtrail.home)._http.request("GET", "/metrics") as answer:
        families = text_string_to_metric_families(answer.read().decode())
    return {
        (s.name.removeprefix("sandtrail_"), *s.labels.values()): s.value
        for f in families
        for s in f.samples
    }


def test_each_loss_and_delay_moves_its_own_counter(alone):
    sandtrail = alone.with_env(SANDTRAIL_WEBHOOK="http://127.0.0.1:1/")
    sandtrail("ls")
    assert not any(
        value for (name, *_), value in figures(sandtrail).items() if name == "gaps_total"
    )
    with sandtrail.created() as name:
        (recorder,) = sandtrail.processes("sandtrail_runner")
        flood = "import os\nfor n in range(2000): os.close(os.open('/dev/null', 0))\nopen(b'/tmp/\\xff', 'w')"
        sandtrail("exec", name, "--", "python3", "-c", flood)
        sandbox_id = sandtrail.show(name)["sandboxes"][0]["id"]
        wait_for(lambda: ("recorder_behind_total", sandbox_id) in figures(sandtrail))
        os.kill(recorder, signal.SIGKILL)
        events = wait_for(
            lambda: (r := sandtrail.show(name)["sandboxes"][0])["ended_ns"] and r["events"]
        )
    sandtrail("import", "-", stdin=otlp_json(otlp_span("not hex", 1)))
    now = wait_for(lambda: (now := figures(sandtrail))["failed_sends_total", "webhook"] and now)
    assert {key[1] for key, value in now.items() if key[0] == "gaps_total" and value} == {
        "gvisor_report",
        "recorder_death",
    }
    assert now["lost_events_total", "gvisor_report"] == 1 and now["loaded_events_total",] == events
    assert now["otlp_rejected_spans_total",] == 1
