"""Records for others: sealed, bundled and exported."""
