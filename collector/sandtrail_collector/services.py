"""The daemon's parts behind the API. The database opens in the background, so that the daemon
answers at once."""

import contextlib
import logging
import threading
import time
from dataclasses import dataclass
from typing import Final

from sandtrail.config import Config
from sandtrail.errors import SandtrailError
from sandtrail.home import Home
from sandtrail.links import dashboard_url
from sandtrail_collector.ingest import Ingester
from sandtrail_collector.queries import Queries, Scope
from sandtrail_collector.store import Store
from sandtrail_collector.visibility import restricted_user, visible_part

_SYNC_SECONDS: Final = 3.0  # a request does not wait for this: it loads what is new itself

log = logging.getLogger(__name__)


class DatabaseError(SandtrailError):
    """The database is not usable now. The journals are unharmed."""


@dataclass
class Database:
    store: Store
    ingester: Ingester
    queries: Queries


class Services:
    def __init__(self, home: Home, config: Config) -> None:
        self.home = home
        self._config = config
        self.last_used = time.monotonic()
        self._database: Database | None = None
        self._opening = threading.Lock()
        self._closing = threading.Event()
        self._worker = threading.Thread(target=self._keep_in_step, name="ingest")
        self._worker.start()

    def synced(self) -> Database:
        """The database, holding all that has been journaled until now."""
        try:
            database = self._open()
            database.ingester.sync()
        except SandtrailError:
            raise
        except Exception as error:
            log.exception("cannot load the journals")
            cause = str(error).partition("\n")[0][:200]
            raise DatabaseError(
                f"the database is not usable ({cause}); if it is damaged, run `sandtrail down` and "
                f"delete {self.home.database}, which is then rebuilt from the journals"
            ) from error
        if (user := restricted_user()) is None:
            return database
        store = visible_part(database.store, user, self._config.host)
        return Database(store, database.ingester, Queries(store, self.home))

    def resolve(self, ref: str) -> tuple[Queries, Scope]:
        database = self.synced()
        if reason := database.ingester.unreadable.get(ref):
            raise SandtrailError(reason)
        return database.queries, database.queries.resolve(ref)

    def dashboard_url(self) -> str:
        return dashboard_url(self.home, self._config)

    def close(self) -> None:
        self._closing.set()
        self._worker.join()
        if self._database:
            self._database.store.close()

    def _open(self) -> Database:
        with self._opening:
            if self._database is None:
                store = Store(self.home.database)
                self._database = Database(
                    store, Ingester(store, self.home), Queries(store, self.home)
                )
            return self._database

    def _keep_in_step(self) -> None:
        while not self._closing.is_set():
            pause = 30.0  # after a failure
            with contextlib.suppress(SandtrailError):
                if self.synced().ingester.has_running_sandboxes:
                    self.last_used = time.monotonic()
                pause = _SYNC_SECONDS
            self._closing.wait(pause)
