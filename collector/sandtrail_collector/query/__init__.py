"""The SQL behind the API."""
