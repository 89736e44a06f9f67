"""Which journals are pruned, and what spares them."""
