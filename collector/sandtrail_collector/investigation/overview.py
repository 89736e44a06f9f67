"""The dashboard's Live page: running sandboxes, activity, new findings, hosts and health."""

import time
from typing import Any, Final

from sandtrail import Finding, SandboxRecord
from sandtrail.home.layout import Home
from sandtrail.model.api import DaemonInfo
from sandtrail.model.views import PAGE_ROWS, Bucket, Health, Overview
from sandtrail_collector.investigation.hosts import hosts
from sandtrail_collector.investigation.listings import RANK, sandbox_fits, sandbox_rows
from sandtrail_collector.query.queries import TRIAGED_FINDINGS
from sandtrail_collector.sandboxes import recorders
from sandtrail_collector.services import Database

_BUCKETS: Final = 90
_TICK_SECONDS: Final = 10  # as in the projection `activity`
_NEW_FINDINGS: Final = 6


def overview(
    home: Home, database: Database, daemon: DaemonInfo, seconds: int, text: str
) -> Overview:
    store = database.store
    width = max(1, seconds // _BUCKETS // _TICK_SECONDS) * _TICK_SECONDS
    since = (int(time.time()) // width + 1 - _BUCKETS) * width
    parameters: dict[str, Any] = {"since": since * 10**9, "text": text}
    sql = f"""SELECT * FROM sandboxes WHERE {sandbox_fits(text)}
              AND (ended_ns IS NULL OR ended_ns >= {{since:Int64}}) ORDER BY started_ns DESC"""
    active = store.select(SandboxRecord, sql, parameters)
    parameters["ids"] = [sandbox.id for sandbox in active]

    running = [sandbox for sandbox in active if sandbox.ended_ns is None]
    rows = sandbox_rows(store, running[:PAGE_ROWS])
    usage = recorders.usage_of(home, (row.sandbox.id for row in rows))
    for row in rows:
        if measured := usage.get(row.sandbox.id):
            row.cores, row.memory = measured.cores, measured.memory

    sql = f"""
        SELECT intDiv(tick * {_TICK_SECONDS}, {width}) * {width * 10**9} AS started_ns,
            splitByChar('.', kind)[1] AS family, sum(events) AS count
        FROM (
            SELECT intDiv(toUnixTimestamp(time), {_TICK_SECONDS}) AS tick, kind, count() AS events
            FROM events WHERE sandbox_id IN {{ids:Array(String)}} GROUP BY tick, kind
        ) WHERE tick >= {since // _TICK_SECONDS} GROUP BY started_ns, family"""
    buckets = store.select(Bucket, sql, parameters)

    still_open = f"FROM ({TRIAGED_FINDINGS}) WHERE status = 'open'"  # whatever the period
    if text.strip():
        still_open += f" AND sandbox_id IN (SELECT id FROM sandboxes WHERE {sandbox_fits(text)})"
    sql = f"SELECT severity, count() AS count {still_open} GROUP BY severity"
    counts = {r["severity"]: r["count"] for r in store.select(dict[str, Any], sql, parameters)}
    sql = f"""SELECT * {still_open} ORDER BY severity IN ('info', 'low'), time_ns DESC
              LIMIT {_NEW_FINDINGS}"""
    newest = store.select(Finding, sql, parameters) if counts else []
    if sum(counts.values()) > _NEW_FINDINGS:  # a flood of lesser ones must not hide the worst
        sql = f"SELECT * {still_open} ORDER BY {RANK} DESC, time_ns DESC LIMIT 2"
        worst = [f for f in store.select(Finding, sql, parameters) if f not in newest]
        newest = worst + newest

    recent = """sandbox_id IN {ids:Array(String)}
                AND time >= fromUnixTimestamp64Nano({since:Int64})"""
    health = Health(
        incomplete=sum(sandbox.recorded and not sandbox.complete for sandbox in active),
        unrecorded=sum(not sandbox.recorded for sandbox in active),
        unreadable=len(database.ingester.unreadable),
        ingest_lag_seconds=database.ingester.lag_seconds,
        export_lag_seconds=daemon.export_lag_seconds,
        export_problem=daemon.export_problem,
    )
    return Overview(
        since * 10**9, (since + _BUCKETS * width) * 10**9, width * 10**9, rows, len(running),
        buckets, counts, newest, hosts(store, recent, parameters), health,
    )  # fmt: skip
