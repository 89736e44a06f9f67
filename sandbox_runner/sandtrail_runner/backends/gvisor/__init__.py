"""gVisor, recorded through its seccheck stream and strace log."""
