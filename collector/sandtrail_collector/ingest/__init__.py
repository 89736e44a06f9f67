"""Takes in journals and spans, and loads each into ClickHouse exactly once."""
