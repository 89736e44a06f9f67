"""The migrations, and their form for a server or a cluster.

A crash can repeat a migration, and daemons that share a server may run one at the same time. So
each statement must bear repeating, even after those of later migrations.
"""

import functools
import re
from importlib import resources
from typing import Final

from sandtrail_collector.store.server import Server

LEDGER: Final = (
    "CREATE TABLE IF NOT EXISTS migrations (number UInt32) ENGINE = MergeTree ORDER BY number"
)


def migrations() -> dict[int, list[str]]:
    files = resources.files(__package__).joinpath("migrations").iterdir()
    scripts = {int(f.name[:4]): f.read_text() for f in files if f.name.endswith(".sql")}
    return {n: list(filter(str.strip, scripts[n].split(";\n"))) for n in sorted(scripts)}


@functools.cache
def tables() -> set[str]:
    statements = "\n".join([LEDGER, *(sql for script in migrations().values() for sql in script)])
    return set(re.findall(r"^CREATE TABLE IF NOT EXISTS (\w+)", statements, re.MULTILINE))


def is_replicated(definition: str) -> bool:
    return " ENGINE = Replicated" in definition


def on_every_node(definition: str, server: Server) -> str:
    """A `create_table_query` from `system.tables`, for the nodes that lack that table."""
    start = rf"CREATE TABLE IF NOT EXISTS \1 ON CLUSTER '{server.cluster}'"
    return re.sub(r"^CREATE TABLE (\S+)", start, definition)


def adapted(statement: str, server: Server | None) -> str | None:
    """The statement as a server or cluster needs it, or None to skip it there."""
    if server is None:
        return statement
    if "ADD PROJECTION" in statement:  # it would count the rows that are yet to be replaced
        return None
    # An insert may land after it was given up and made again, in other batches. Only a key can
    # make that harmless.
    statement = statement.replace("ENGINE = MergeTree", "ENGINE = ReplacingMergeTree")
    created = re.search(r"^CREATE (DATABASE|TABLE) IF NOT EXISTS (\w+)", statement, re.MULTILINE)
    if not (server.cluster and created):
        return statement  # a replicated table passes an ALTER on by itself
    # The path names no shard, so every node holds all rows.
    place = f"'/clickhouse/{server.cluster}/{server.database}/{created[2]}', '{{replica}}'"
    return re.sub(
        r"ENGINE = (\w+)(?:\((\w+)\))?",
        lambda old: f"ENGINE = Replicated{old[1]}({', '.join(filter(None, [place, old[2]]))})",
        statement.replace(created[0], f"{created[0]} ON CLUSTER '{server.cluster}'"),
    )
