"""The kinds of sandbox, and what starts and limits each."""
