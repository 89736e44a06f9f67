"""System calls into events, the same way whichever source reported them."""
