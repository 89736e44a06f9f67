"""The recorder's side of the guard: what may change on the host, and what did."""
