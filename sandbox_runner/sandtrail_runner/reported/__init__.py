"""Records that rest on a program's own word, for shells that make no system calls."""
