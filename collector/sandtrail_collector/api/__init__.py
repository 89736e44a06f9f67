"""The HTTP API. Each answer includes all that was journaled before the request came."""
