import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandtrail.model.errors import SandtrailError
from sandtrail_collector.store.state_files import StateFile

SCHEMA = "PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS t (n INTEGER UNIQUE);"
INSERT = "INSERT INTO t VALUES (?)"


def test_a_write_from_any_thread_is_committed_whole_or_not_at_all(tmp_path):
    file = StateFile(tmp_path / "f", 1, SCHEMA)
    assert not (tmp_path / "f").exists()
    assert file.write(INSERT, [1], [2]) == 2
    with ThreadPoolExecutor() as pool, pytest.raises(sqlite3.IntegrityError):
        pool.submit(file.write, INSERT, [3], [1]).result()
    assert file.write(INSERT) == 0
    assert StateFile(tmp_path / "f", 1, SCHEMA).read("SELECT n FROM t") == [(1,), (2,)]


def test_a_later_versions_file_is_refused(tmp_path):
    StateFile(tmp_path / "f", 2, SCHEMA).read("SELECT 1")
    with pytest.raises(SandtrailError, match="a later Sandtrail"):
        StateFile(tmp_path / "f", 1, SCHEMA).read("SELECT 1")
