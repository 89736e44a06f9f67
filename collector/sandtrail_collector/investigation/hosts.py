"""Hosts reached and refused. The conditions are those of `show`, from `summary.noise`."""

from typing import Any, Final

from sandtrail.model.views import HostRow, Page
from sandtrail.summary import noise
from sandtrail_collector.investigation.paging import select_page
from sandtrail_collector.store.clickhouse import Store

_CONNECTION: Final = "(sandbox_id, ifNull(connection, 0))"
_REFUSAL: Final = f"toString(({', '.join(noise.REFUSAL_FIELDS)}))"  # as text, NULL equals NULL
_FROM: Final = """FROM events
    PREWHERE kind IN ('net.connect', 'net.send', 'net.close', 'net.dns', 'net.http')
    WHERE sandbox_id IN {ids:Array(String)}"""
_LISTED: Final = f"""(kind NOT IN ('net.dns', 'net.http') OR {noise.FAILED.sql})
    AND ifNull(protocol, '') != 'unix'
    AND NOT {(noise.HOUSEKEEPING | noise.OWN_TRAFFIC | noise.MISSING_DAEMON).sql}
    AND (NOT {noise.TO_THE_GATEWAY.sql} OR ({noise.AWAITS_ITS_END.sql} AND {_CONNECTION} NOT IN (
        SELECT {_CONNECTION} {_FROM} AND {noise.ENDS_A_CONNECTION.sql})))
    AND NOT (kind = 'net.close' AND {noise.FAILED.sql} AND {_REFUSAL} IN (
        SELECT {_REFUSAL} {_FROM} AND {noise.FAILED_REQUEST.sql}))"""


def hosts(store: Store, where: str, parameters: dict[str, Any], offset: int = 0) -> Page[HostRow]:
    sql = f"""
        SELECT ifNull(multiIf(kind = 'net.dns', domain, via = domain, address,
                coalesce(domain, address)), '?') AS host,
            if(kind = 'net.dns', NULL, events.port) AS port,
            multiIf({noise.GATEWAY_REFUSED.sql}, 'refused', {noise.FAILED.sql}, 'failed',
                {noise.UNCONFIRMED.sql}, 'attempted', 'reached') AS outcome,
            greatest(1, countIf(NOT {noise.REPEATED_LOOKUP.sql})) AS count,
            ifNull(sum(events.bytes_sent), 0) AS bytes_sent,
            ifNull(sum(events.bytes_received), 0) AS bytes_received,
            ifNull(argMax(if(verdict = 'blocked', 'by a rule: ', '')
                || coalesce(events.reason, error), time), '') AS reason,
            toUnixTimestamp64Nano(max(time)) AS last_ns,
            argMax(events.sandbox_id, time) AS sandbox_id
        FROM (SELECT * {_FROM} AND ({where}) AND {_LISTED}) AS events
        GROUP BY host, port, outcome ORDER BY outcome = 'refused' DESC, last_ns DESC, host"""
    return select_page(store, HostRow, sql, parameters, offset)
