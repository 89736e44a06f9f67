"""The parts of `statements`: tokens, names, conditions, losses, and what is only scratch."""
