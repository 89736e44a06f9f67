"""What people decide about findings: one by one, many at once, or ahead by an exception."""
