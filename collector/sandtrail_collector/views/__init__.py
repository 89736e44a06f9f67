"""The dashboard's questions. ClickHouse aggregates and pages; few rows reach Python."""
