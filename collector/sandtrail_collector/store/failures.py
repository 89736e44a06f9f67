"""What ClickHouse's errors mean: try again, a bad row, an outage, or something to put right."""

import random
import re
import time
from collections.abc import Callable
from typing import Final, TypeVar

from clickhouse_connect.driver.exceptions import ClickHouseError

from sandtrail_collector.store.server import Server

T = TypeVar("T")
OLDEST_VERSION: Final = "26.3"  # scripts/fetch-oldest-clickhouse and deploy/compose.yaml follow it
ACCESS_DENIED: Final = 497
LOGIN_REFUSED: Final = 516
LOGIN_CODES: Final = (192, 193, 194, LOGIN_REFUSED)
# ClickHouse's codes for a value that it cannot parse, convert or hold.
BAD_ROW_CODES: Final = (
    6, 25, 26, 27, 38, 41, 53, 69, 70, 72, 117, 130, 131, 321, 349, 407, 467, 469,
)  # fmt: skip
# Another daemon's DDL or an earlier release's quorum insert is under way, or a replica is starting.
_RETRY_CODES: Final = (57, 82, 242, 253, 286, 289, 473, 517)
_ATTEMPTS: Final = 20
# Waiting does not help with these.
_CURES: Final = {
    **dict.fromkeys(LOGIN_CODES, "check the user and password in clickhouse_url"),
    ACCESS_DENIED: "grant that right to the user in clickhouse_url",
    **dict.fromkeys((164, 452), "let the user in clickhouse_url write, and change settings"),
    **dict.fromkeys(
        (122, 342),
        "to give a new replica its tables, run `sandtrail reindex` against one that has them",
    ),
}


def code_of(error: Exception) -> int | None:
    return getattr(error, "code", None)


def with_retries(work: Callable[[], T]) -> T:
    for attempt in range(1, _ATTEMPTS):
        try:
            return work()
        except ClickHouseError as error:
            if code_of(error) not in _RETRY_CODES:
                raise
        time.sleep(random.uniform(0, 0.1 * attempt))
    return work()


def refusal(error: ClickHouseError) -> str:
    """The error's name and column, without the quoted rows, which may be another record's."""
    key = re.search(r"while reading the value of key (\w{1,40})\)", str(error))
    name = getattr(error, "name", None) or f"error {code_of(error)}"
    return f"{name} in {key[1]}" if key else name


def of_server(server: Server, error: Exception) -> str:
    cause = server.without_password(str(error).partition("\n")[0])[:400]
    if cure := _CURES.get(code_of(error) or 0):
        return f"ClickHouse at {server} refused ({cause}); {cure}. Recording goes on"
    return (
        f"ClickHouse at {server} is not usable ({cause}); recording goes on, and "
        "the journals are loaded when it is back"
    )


def too_old(server: Server | None, version: str) -> str:
    place = f"ClickHouse at {server}" if server else "the embedded ClickHouse"
    cure = "upgrade it, or unset clickhouse_url" if server else "run `pip install --upgrade chdb`"
    return (
        f"{place} is version {version[:40]}, and Sandtrail needs {OLDEST_VERSION} or later; "
        f"{cure}. Recording goes on"
    )
