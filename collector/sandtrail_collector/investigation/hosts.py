"""Hosts reached and refused."""

from typing import Any, Final

from sandtrail.model.events import INTAKE_PORT, PROXY_PORT, VIA_GATEWAY
from sandtrail.model.views import PAGE_ROWS, HostRow, Page
from sandtrail_collector.store.clickhouse import Store

_KINDS: Final = "kind IN ('net.connect', 'net.send', 'net.close', 'net.dns')"


def hosts(store: Store, where: str, parameters: dict[str, Any], offset: int = 0) -> Page[HostRow]:
    """A connect that leads to the gateway counts only until the gateway says how it went."""
    sql = f"""
        SELECT ifNull(if(via = domain, address, coalesce(domain, address)), '?') AS host, port,
            multiIf(verdict = 'refused', 'refused', error IS NOT NULL, 'failed',
                operation IN ('in progress', '{VIA_GATEWAY}'), 'attempted', 'reached') AS outcome,
            -- One lookup asks for several kinds of address.
            greatest(1, countIf(ifNull(operation, '') NOT IN ('AAAA', 'HTTPS'))) AS count,
            ifNull(sum(events.bytes_sent), 0) AS bytes_sent,
            ifNull(sum(events.bytes_received), 0) AS bytes_received,
            ifNull(argMax(coalesce(events.reason, error), time), '') AS reason,
            toUnixTimestamp64Nano(max(time)) AS last_ns,
            argMax(events.sandbox_id, time) AS sandbox_id
        FROM (
            SELECT * REPLACE (if(kind = 'net.dns', NULL, port) AS port) FROM events
            WHERE {_KINDS} AND ({where})
        ) AS events
        WHERE ifNull(protocol, '') != 'unix'
            AND (kind != 'net.dns' OR verdict = 'refused')
            AND NOT (ifNull(address, '') = '127.0.0.1'
                AND ifNull(port, 0) IN ({INTAKE_PORT}, {PROXY_PORT}))
            AND (ifNull(operation, '') != '{VIA_GATEWAY}' OR (protocol = 'tcp'
                AND (events.sandbox_id, connection) NOT IN (
                    SELECT sandbox_id, connection FROM events
                    WHERE kind IN ('net.close', 'net.dns')
                    AND sandbox_id IN {{ids:Array(String)}})))
        GROUP BY host, port, outcome ORDER BY outcome = 'refused' DESC, last_ns DESC, host
        LIMIT {PAGE_ROWS + 1} OFFSET {offset:d}"""
    return Page.of(store.select(HostRow, sql, parameters))
