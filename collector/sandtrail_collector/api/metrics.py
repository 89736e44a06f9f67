"""`/metrics`: a figure for each place where events can be lost or delayed.

It answers while the database is down, then without the count of findings.
"""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Annotated, get_args

from fastapi import Response
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from sandtrail.model.events import GapCode
from sandtrail_collector.api.access import READERS
from sandtrail_collector.api.parts import Daemon
from sandtrail_collector.api.routing import Routes
from sandtrail_collector.ingest.rows import UNCODED
from sandtrail_collector.sandboxes import recorders


def add_metric_routes(routes: Routes, daemon: Daemon) -> None:
    @routes.get("/metrics", ("metrics", *READERS))
    def metrics() -> Annotated[Response, "text/plain"]:
        return Response(generate_latest(_Figures(daemon)), media_type="text/plain; version=0.0.4")


class _Figures(Collector):
    def __init__(self, daemon: Daemon) -> None:
        self._services, self._inbox = daemon.services, daemon.inbox
        self._senders, self._hub = daemon.senders, daemon.hub
        self._investigation = daemon.investigation

    def collect(self) -> Iterator[Metric]:
        yield from self._recording()
        yield from self._loading()
        yield from self._sending()
        yield self._findings()
        pruned = self._services.last_pruned
        yield _metric("over_keep_size_bytes", "After the last pruning", pruned.bytes_over)
        about = "What the last pruning spared for open high findings"
        yield _metric("kept_for_findings_bytes", about, pruned.bytes_for_findings)

    def _findings(self) -> Metric:
        self._investigation.review_soon()
        family = GaugeMetricFamily("sandtrail_findings", "Stored", labels=["severity", "status"])
        for labels, number in self._investigation.counter.counts().items():
            family.add_metric(labels, number)
        return family

    def _recording(self) -> Iterator[Metric]:
        home, counters = self._services.home, self._services.counters
        codes = (*get_args(GapCode), UNCODED)
        for name, about, counted in (
            ("gaps_total", "Gaps in records", counters.gaps),
            ("lost_events_total", "Events in the gaps that say how many", counters.lost_events),
        ):
            yield _metric(name, about, {code: counted[code] for code in codes}, "place")
        usage = recorders.usage_of(home, os.listdir(home.switches))
        behind = {sandbox_id: used.times_behind for sandbox_id, used in usage.items()}
        about = "Times that a recorder left events waiting, which in the end slows its sandbox"
        yield _metric("recorder_behind_total", about, behind, "sandbox_id")
        refused = {str(status): n for status, n in list(self._inbox.refused_requests.items())}
        yield _metric("otlp_refused_requests_total", "Requests with spans", refused, "status")
        yield _metric("otlp_rejected_spans_total", "Without valid ids", self._inbox.rejected_spans)

    def _loading(self) -> Iterator[Metric]:
        counters, ingester = self._services.counters, self._services.ingester
        yield _metric("loaded_events_total", "From journals to ClickHouse", counters.events_loaded)
        yield _metric("failed_loads_total", "Rounds without a database", counters.failed_loads)
        yield _metric("failed_inserts_total", "They are made again", counters.failed_inserts)
        yield _metric("refused_rows_total", "They stay in their journals", counters.refused_rows)
        if ingester:
            yield _metric("unreadable_journals", "`ls` names them", len(ingester.unreadable))
            yield _metric("load_lag_seconds", "From event to database", ingester.lag_seconds)

    def _sending(self) -> Iterator[Metric]:
        senders, hosts = self._senders.by_name.items(), self._hub.hosts()
        failures = {name: sender.failures for name, sender in senders}
        yield _metric("failed_sends_total", "They are made again", failures, "to")
        lags = {name: sender.lag.seconds for name, sender in senders}
        yield _metric("send_lag_seconds", "For how long something has waited", lags, "to")
        yield _metric("refused_deliveries_total", "From hosts, at a hub", self._hub.refusals)
        yield _metric("hosts", "At a hub", Counter(host.state for host in hosts), "state")
        waiting = {host.name: host.waiting_bytes for host in hosts}
        yield _metric("host_waiting_bytes", "By each host's last word", waiting, "host")


def _metric(name: str, about: str, values: float | Mapping[str, float], label: str = "") -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    if not isinstance(values, Mapping):
        return kind(f"sandtrail_{name}", about, values)
    family = kind(f"sandtrail_{name}", about, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
