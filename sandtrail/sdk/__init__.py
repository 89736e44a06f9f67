"""The Python interface to sandboxes."""
