import json
from collections import defaultdict

from sandtrail_collector.store.clickhouse import DatabaseError, RowsRefusedError


class FakeStore:
    """Keeps inserted rows in lists, and refuses a whole insert that has the word `poison`."""

    def __init__(self):
        self.tables, self.is_down = defaultdict(list), False

    def insert(self, table, pieces, columns, in_parallel):
        if self.is_down:
            raise DatabaseError("down")
        if b"poison" in (lines := b"".join(pieces)):
            raise RowsRefusedError("BAD")
        self.tables[table] += map(json.loads, lines.splitlines())
