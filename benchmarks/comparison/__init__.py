"""Old code beside new, and peers beside both, measured in turns within one run."""
