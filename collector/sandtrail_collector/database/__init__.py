"""ClickHouse: how it is reached, its schema, and which rows a caller sees."""
