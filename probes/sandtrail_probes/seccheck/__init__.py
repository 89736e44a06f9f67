"""gVisor as a source: its seccheck stream, joined with its strace log."""
