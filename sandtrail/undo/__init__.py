"""`restore`: plans how to take changes back, carries that out, and remembers it."""
