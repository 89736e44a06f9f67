"""Loading journals into ClickHouse, their size on disk, and answers among many events.

The journals are copies of one real recording of `coding`, each with a folder, Git objects and
temporary files of its own. Past two million events, the copies are made within ClickHouse, with new
ids and folders, earlier times and no journals.
"""

import argparse
import contextlib
import os
import random
import re
import time
from collections.abc import Callable
from typing import Any, Self

from benchmarks import history
from benchmarks.measuring import new_home, spread, stop_the_daemon, timed
from sandtrail import Client
from sandtrail.home.layout import Home
from sandtrail.model.api import Search
from sandtrail_collector.ingest.loader import Ingester
from sandtrail_collector.store.clickhouse import Store, erase

ROUNDS = 3
JOBS = 110
SECONDS_APART = 10
TIMES = {"events": [], "calls": ["started_ns", "ended_ns"], "sandboxes": ["started_ns", "ended_ns"]}


class Storage:
    """A home with such a history. Each measure takes one figure."""

    def __init__(self, jobs: int = JOBS) -> None:
        self._jobs, self._stored, self._cleanup = jobs, 0, contextlib.ExitStack()

    def __enter__(self) -> Self:
        self.home = Home.open(self._cleanup.enter_context(new_home())[0])
        self._recording = history.recorded(self.home, "coding")
        self.disk = self._disk()
        self._folders = [f"job-{os.urandom(4).hex()}" for _ in range(self._jobs)]
        self._traces = [
            history.write_trace(self.home, folder, [events], ago=(number + 1) * SECONDS_APART)
            for number, (folder, events) in enumerate(
                history.renamed(self._recording, self._folders)
            )
        ]
        names = (
            re.fullmatch(r"/workspace/repo/(\w+/\w+\.py)", e.path or "") for e in self._recording
        )
        self._files = sorted({name[1] for name in names if name})
        random.shuffle(self._files)  # each is asked for once, as ClickHouse remembers conditions
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def loading(self) -> float:
        """Events a second from the journals into an empty database and its index."""
        stop_the_daemon()
        erase(self.home.database)
        with self._store() as store:
            ingester = Ingester(store, self.home)
            seconds = timed(lambda: load(ingester))
        self._stored = 0
        return ingester.counters.events_loaded / seconds

    def search(self, events: int) -> float:
        """Seconds to find a file that one sandbox touched. All have its name in another folder."""
        folder = random.choice(self._folders)
        return self._search(
            events, f"{folder}/{self._files.pop()}", lambda found: found == {folder}
        )

    def search_common(self, events: int) -> float:
        """The same for a file that every sandbox touched, where only the newest hits are given."""
        return self._search(events, self._files.pop(), lambda found: len(found) > 1)

    def show(self, events: int) -> float:
        client = self._among(events)
        return timed(lambda: client.account(self._traces[0]))

    def touched(self, events: int) -> float:
        client, path = self._among(events), f"/workspace/{self._folders[0]}/os.py"
        return timed(lambda: client.touched(self._traces[0], path))

    def _search(self, events: int, text: str, is_right: Callable[[set[str]], bool]) -> float:
        client, started = self._among(events), time.perf_counter()
        hits = client.search(Search(text)).hits
        seconds = time.perf_counter() - started
        assert is_right({hit.sandbox for hit in hits}), text
        return seconds

    def _among(self, events: int) -> Client:
        client = Client(home=self.home.path)
        if self._stored < events:
            stop_the_daemon()
            with self._store() as store:
                load(Ingester(store, self.home))
                originals = [journal.stem for journal in self.home.journals.iterdir()]
                while _count(store, "events") < events:
                    copy(store, originals)
                load(Ingester(store, self.home))
                while store.select(dict[str, Any], "SELECT table FROM system.merges"):
                    time.sleep(1)  # or answers would be timed against the tail of this bulk load
                self._stored = _count(store, "events")
            assert client.account(self._traces[0]).effects.events == len(self._recording)
        return client

    def _disk(self) -> tuple[float, float]:
        """Bytes an event in the journal and the tables, of the one real recording."""
        with self._store() as store:
            load(Ingester(store, self.home))
            store.command("OPTIMIZE TABLE events FINAL")
            sql = """SELECT sum(bytes_on_disk) AS n FROM system.parts
                     WHERE active AND database = 'sandtrail'"""
            tables = store.select(dict[str, int], sql)[0]["n"]
        journal = sum(path.stat().st_size for path in self.home.journals.iterdir())
        return journal / len(self._recording), tables / len(self._recording)

    def _store(self) -> contextlib.closing[Store]:
        return contextlib.closing(Store(self.home.database))


def load(ingester: Ingester) -> None:
    ingester.sync()
    while hasattr(ingester, "index") and ingester.index():  # earlier code is measured too
        pass


def copy(store: Store, originals: list[str]) -> None:
    salt, earlier = os.urandom(8).hex(), _count(store, "sandboxes") * SECONDS_APART
    folder = f"concat('job-', left(lower(hex(MD5(concat(sandbox, '{salt}')))), 8))"
    for table, times in TIMES.items():
        key = "id" if table == "sandboxes" else "sandbox_id"
        new = [_new_id(key, 20, salt), *(f"{name} - {earlier * 10**9} AS {name}" for name in times)]
        new += [_new_id("trace_id", 32, salt)] * (table != "sandboxes")
        if table == "events":
            new.append(f"time - INTERVAL {earlier} SECOND AS time")
            new += [
                f"replaceOne({name}, sandbox, {folder}) AS {name}"
                for name in ("path", "target", "via", "cwd")
            ]
        sql = f"""INSERT INTO {table} SELECT * REPLACE ({", ".join(new)}) FROM (
                      SELECT * FROM {table} WHERE {key} IN {{ids:Array(String)}})"""
        store.command(sql, {"ids": originals})


def _count(store: Store, table: str) -> int:
    return store.select(dict[str, int], f"SELECT count() AS n FROM {table}")[0]["n"]


def _new_id(column: str, length: int, salt: str) -> str:
    return f"left(lower(hex(MD5(concat({column}, '{salt}')))), {length}) AS {column}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=100_000_000, help="3000000 is quick")
    most = parser.parse_args().events
    with Storage(max(2, min(JOBS, most // 200_000))) as storage:
        journal, tables = storage.disk
        print(f"disk: {journal + tables:.1f} bytes an event ({journal:.1f} of them in the journal)")
        rates = [storage.loading() for _ in range(ROUNDS)]
        print(f"journal to ClickHouse: {spread(rates, '{:,.0f}')} events/s")
        measures = {
            "show": storage.show,
            "touched": storage.touched,
            "search for a file of one sandbox": storage.search,
            "search for a file of every sandbox": storage.search_common,
        }
        before: dict[str, list[float]] = {}
        for events in (most // 10, most):
            for name, measure in measures.items():
                times = [measure(events) for _ in range(9)]
                ratios = [a / b for a, b in zip(times, before.get(name, ()), strict=False)]
                growth = f", {spread(ratios)}" if ratios else ""
                print(f"{name} among {events:,}: {spread(times, '{:.2f}')} s{growth}")
                before[name] = times


if __name__ == "__main__":
    main()
