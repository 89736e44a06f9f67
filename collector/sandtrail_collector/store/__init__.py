"""ClickHouse, and the SQLite files that outlast it."""
