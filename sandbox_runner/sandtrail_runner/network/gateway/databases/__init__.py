"""Reads the statements that a sandbox sends to PostgreSQL, MySQL and Redis.

`recognition` tells the protocol from a connection's first bytes. A `Relay` for that protocol holds
each request until the rules have judged it. Its `Answers`, which do no I/O, follow what the server
says, and the `Ledger` records each statement with its outcome, in order.
"""
