"""One page of a query's rows, and how many there are in all."""

from typing import Any

from sandtrail.model.views import PAGE_ROWS, Page, T
from sandtrail_collector.store.clickhouse import Store


def select_page(
    store: Store, row_type: type[T], sql: str, parameters: dict[str, Any], offset: int
) -> Page[T]:
    """`sql` has an order and no limit."""
    rows = store.select(row_type, f"{sql} LIMIT {PAGE_ROWS + 1} OFFSET {offset:d}", parameters)
    has_more, total = len(rows) > PAGE_ROWS, offset + len(rows)
    if has_more or (offset and not rows):
        counting = f"SELECT count() AS total FROM ({sql})"
        total = store.select(dict[str, int], counting, parameters)[0]["total"]
    return Page(rows[:PAGE_ROWS], has_more, total)
