"""Loading journals into ClickHouse, their size on disk, and answers among many events.

The journals are copies of one real recording of `coding`. Past two million events, the copies are
made within ClickHouse, with new ids and without journals.
"""

import argparse
import contextlib
import os
import time
from pathlib import Path
from typing import Any

from benchmarks import history
from benchmarks.measuring import new_home, spread, stop_the_daemon, timed
from sandtrail import Client, Event
from sandtrail.home.layout import Home
from sandtrail_collector.ingest.loader import Ingester
from sandtrail_collector.store.clickhouse import Store, erase

ROUNDS = 3
JOBS = 110


def bytes_on_disk(store: Store) -> int:
    store.command("OPTIMIZE TABLE events FINAL")
    sql = """SELECT sum(bytes_on_disk) AS used FROM system.parts
             WHERE active AND database = 'sandtrail'"""
    return int(store.select(dict[str, Any], sql)[0]["used"])


def report_disk(home: Home, events: int) -> None:
    """Of the one real recording, as copies would compress better than they should."""
    with contextlib.closing(Store(home.database)) as store:
        Ingester(store, home).sync()
        sizes = sum(path.stat().st_size for path in home.journals.iterdir()), bytes_on_disk(store)
    journal, tables = (size / events for size in sizes)
    print(f"disk: {journal + tables:.1f} bytes an event ({journal:.1f} of them in the journal)")


def report_loading(home: Home) -> None:
    rates = []
    for _ in range(ROUNDS):
        erase(home.database)
        with contextlib.closing(Store(home.database)) as store:
            ingester = Ingester(store, home)
            seconds = timed(ingester.sync)
            rates.append(ingester.counters.events_loaded / seconds)
    print(f"journal to ClickHouse: {spread(rates, '{:,.0f}')} events/s")


def multiply(home: Home, events: int, originals: list[str]) -> int:
    with contextlib.closing(Store(home.database)) as store:
        while (stored := _count(store)) < events:
            salt = os.urandom(8).hex()
            for table, column in (
                ("events", "sandbox_id"),
                ("calls", "sandbox_id"),
                ("sandboxes", "id"),
            ):
                new = [
                    _renamed(column, 20, salt),
                    *[_renamed("trace_id", 32, salt)] * (column != "id"),
                ]
                sql = f"""INSERT INTO {table} SELECT * REPLACE ({", ".join(new)}) FROM (
                              SELECT * FROM {table} WHERE {column} IN {{ids:Array(String)}})"""
                store.command(sql, {"ids": originals})
        while store.select(dict[str, Any], "SELECT table FROM system.merges"):
            time.sleep(1)  # or answers would be timed against the tail of this bulk load
    return stored


def _count(store: Store) -> int:
    return store.select(dict[str, int], "SELECT count() AS n FROM events")[0]["n"]


def _renamed(column: str, length: int, salt: str) -> str:
    return f"left(lower(hex(MD5(concat({column}, '{salt}')))), {length}) AS {column}"


def answer_seconds(home: Path, trace_id: str, recording: list[Event]) -> dict[str, list[float]]:
    client = Client(home=home)
    assert client.account(trace_id).effects.events == len(recording)
    questions = {
        "show": lambda: client.account(trace_id),
        "touched": lambda: client.touched(trace_id, "/workspace/repo/os.py"),
    }
    seconds = {name: [timed(ask) for _ in range(9)] for name, ask in questions.items()}
    stop_the_daemon()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=100_000_000)
    most = parser.parse_args().events
    with new_home() as (path, _):
        coding = history.recorded(home := Home.open(path), "coding")
        report_disk(home, len(coding))
        traces = [history.write_trace(home, f"job-{n}", [coding], ago=n) for n in range(JOBS)]
        report_loading(home)
        originals, before = [journal.stem for journal in home.journals.iterdir()], None
        for events in (most // 10, most):
            stored = multiply(home, events, originals)
            seconds = answer_seconds(path, traces[0], coding)
            for name, times in seconds.items():
                ratios = before and [a / b for a, b in zip(times, before[name], strict=True)]
                growth = f", {spread(ratios)}" if ratios else ""
                print(f"{name} among {stored:,}: {spread(times, '{:.2f}')} s{growth}")
            before = seconds


if __name__ == "__main__":
    main()
