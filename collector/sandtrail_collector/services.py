"""The daemon's parts behind the API. The database opens in the background, so that the daemon
answers at once."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail.model.api import Hold, HoldRequest, Identity, Pruned, Reindexed
from sandtrail.model.errors import SandtrailError
from sandtrail.record.redaction import Redactor
from sandtrail_collector.ingest.loader import Ingester
from sandtrail_collector.ingest.names import is_span_journal, journal_names
from sandtrail_collector.ingest.pacing import Pacing
from sandtrail_collector.ingest.rows import Counters
from sandtrail_collector.query.queries import Queries
from sandtrail_collector.query.scope import Scope
from sandtrail_collector.retention import holds
from sandtrail_collector.retention.pruning import Retention
from sandtrail_collector.store.clickhouse import Store, erase, unusable
from sandtrail_collector.store.server import Server
from sandtrail_collector.store.visibility import restricted_user, visible_part

_SYNC_SECONDS: Final = 3.0  # a request does not wait for this: it loads what is new itself
_RETRY_SECONDS: Final = 30.0
_INDEX_RETRY_SECONDS: Final = 600.0
_FIRST_PRUNE_SECONDS: Final = 60.0  # by when every part has said which journals it needs
_PRUNE_SECONDS: Final = 600.0
_MAX_REASON_CHARS: Final = 2000

log = logging.getLogger(__name__)


@dataclass
class Database:
    store: Store
    ingester: Ingester
    queries: Queries


class Services:
    """Owns the database: keeps it in step with the journals, and prunes and rebuilds it."""

    def __init__(self, home: Home, config: Config) -> None:
        self.home, self.host = home, config.host
        self._config = config
        self.last_used = time.monotonic()
        self.needed_by: list[Callable[[Path], bool]] = []  # retention spares such journals
        self.before_pruning: list[Callable[[], object]] = []
        self.last_pruned = Pruned(dry_run=False)
        self.counters = Counters()  # readable while the database is not
        self._retention = Retention(home, config, self.needed_by)
        self._database: Database | None = None
        self._index_from = 0.0
        self._syncing = threading.RLock()
        self._maintaining = threading.Lock()  # so that no hold is placed on what is being pruned
        self._closing, self._waking = threading.Event(), threading.Event()
        self._workers = [
            threading.Thread(target=self._keep_in_step, name="ingest"),
            threading.Thread(target=self._keep_pruning, name="retention"),
        ]
        for worker in self._workers:
            worker.start()

    def synced(self) -> Database:
        """The database, holding all that has been journaled until now."""
        database = self._whole()
        if (user := restricted_user()) is None:
            return database
        store = visible_part(database.store, user, self._config.host)
        return Database(store, database.ingester, Queries(store, self.home))

    def load_soon(self) -> None:
        """Much has been journaled, which the next request would otherwise have to wait for."""
        self._waking.set()

    def own(self) -> Database:
        """Without the rows of the other homes on a shared server, which those homes send on."""
        database = self._whole()
        if not database.store.server:
            return database
        own = database.ingester.claims.own_journals
        by_journal = dict.fromkeys(("spans", "findings", "actions"), own("journal"))
        store = database.store.filtered({"sandboxes": own("id"), **by_journal})
        return Database(store, database.ingester, Queries(store, self.home))

    def resolve(self, ref: str) -> tuple[Queries, Scope]:
        database = self.synced()
        if reason := database.ingester.unreadable.get(ref):
            raise SandtrailError(reason)
        return database.queries, database.queries.resolve(ref)

    @property
    def ingester(self) -> Ingester | None:
        """As it is now, without waiting for the database."""
        database = self._database
        return database.ingester if database else None

    def reindex(self) -> Reindexed:
        """Requests wait meanwhile, and those under way fail: none sees half a record."""
        with self._maintaining, self._syncing, _explained():
            self._close_database()
            if self._config.clickhouse_url:
                database = self._open()
                database.store.migrate(from_the_start=True)
                database.ingester.unload()
            else:
                erase(self.home.database)
            return _census(self._whole(), self.home)

    def prune(self, caller: Identity, *, dry_run: bool) -> Pruned:
        for prepare in self.before_pruning if self._retention.has_limits else ():
            prepare()
        with self._maintaining, _explained():
            database = self._whole()
            store, ingester = database.store, database.ingester
            pruned = self._retention.prune(store, ingester, caller, dry_run=dry_run)
        if pruned.has_limits and not dry_run:
            self.last_pruned = pruned
            if pruned.warning:
                log.warning("%s", pruned.warning)
        return pruned

    def holds(self) -> list[Hold]:
        return holds.in_force(holds.stored_actions(self.synced().store))

    def hold(self, caller: Identity, asked: HoldRequest) -> Hold:
        redactor = Redactor(self.home.fingerprint_key(), self._config.redact)
        reason = redactor.head(asked.reason, _MAX_REASON_CHARS)
        with self._maintaining, _explained():
            database = self.synced()
            change = holds.release if asked.release else holds.place
            changed = change(self.home, database.store, caller, asked.ref, reason)
            self._whole()  # so that it binds the other daemons on a server at once
            return changed

    def close(self) -> None:
        self._closing.set()
        self._waking.set()
        for worker in self._workers:
            worker.join()
        with self._maintaining, self._syncing:
            self._close_database()

    def _whole(self) -> Database:
        with self._syncing, _explained():
            database = self._open()
            database.ingester.sync()
            return database

    def _open(self) -> Database:
        if self._database is None:
            url, cluster = self._config.clickhouse_url, self._config.clickhouse_cluster
            store = Store(self.home.database, Server.at(url, cluster) if url else None)
            ingester = Ingester(store, self.home, self.counters)
            self._database = Database(store, ingester, Queries(store, self.home))
        return self._database

    def _close_database(self) -> None:
        database, self._database = self._database, None
        if database:
            database.store.close()

    def _keep_pruning(self) -> None:
        pause = _FIRST_PRUNE_SECONDS
        while self._retention.has_limits and not self._closing.wait(pause):
            pause = _PRUNE_SECONDS
            try:
                self.prune(Identity("retention", "administrator"), dry_run=False)
            except SandtrailError as error:
                log.warning("cannot prune: %s", error)

    def _keep_in_step(self) -> None:
        pacing, is_wanted = Pacing(), True
        while not self._closing.is_set():
            try:
                # Those who ask another daemon of the same server cannot make this one load.
                ingester = None if is_wanted or self._config.clickhouse_url else self.ingester
                with _explained():
                    can_wait = ingester and pacing.can_wait(ingester.backlog_bytes())
                if can_wait or self._whole().ingester.has_running_sandboxes:
                    self.last_used = time.monotonic()
                has_more = not can_wait and self._index()
                is_wanted = self._waking.wait(0 if has_more else _SYNC_SECONDS)
                self._waking.clear()
            except SandtrailError as error:
                self.counters.failed_loads += 1
                log.warning("cannot load the journals: %s", error)
                self._closing.wait(_RETRY_SECONDS)

    def _index(self) -> bool:
        if time.monotonic() < self._index_from:
            return False
        try:
            with self._maintaining, _explained():  # or it could index what is being removed
                return bool(self._database and self._database.ingester.index())
        except SandtrailError as error:
            log.warning("cannot index for search, which may be slow meanwhile: %s", error)
            self._index_from = time.monotonic() + _INDEX_RETRY_SECONDS
            return False


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except SandtrailError:
        raise
    except Exception as error:
        log.exception("cannot keep the database in step")
        raise unusable(error) from error


def _census(database: Database, home: Home) -> Reindexed:
    """Counted in the tables, so that it says what is really there."""
    own = database.ingester.claims.own_journals
    sql = f"""SELECT
        (SELECT count() FROM sandboxes WHERE {own("id")}) AS sandboxes,
        (SELECT count() FROM sandboxes WHERE {own("id")} AND gaps > 0) AS incomplete,
        (SELECT count() FROM events WHERE {own("sandbox_id")}) AS events,
        (SELECT count() FROM spans WHERE {own("journal")}) AS spans,
        (SELECT count() FROM findings WHERE {own("journal")}) AS findings,
        (SELECT count() FROM triage WHERE {own("journal")}) AS triage,
        (SELECT count() FROM actions WHERE {own("journal")}) AS actions"""
    (found,) = database.store.select(Reindexed, sql)
    names = (name for name in journal_names(home) if not is_span_journal(name))
    found.loaded_elsewhere = sorted(name for name in names if not database.ingester.is_own(name))
    found.unreadable = database.ingester.unreadable
    return found
