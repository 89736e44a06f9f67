"""The eBPF probes as a source, on any kernel that the sandbox shares."""
