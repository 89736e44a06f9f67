"""What every recorder shares: its name, its journal and its eBPF probes."""
