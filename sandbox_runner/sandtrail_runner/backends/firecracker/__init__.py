"""The Firecracker back end: a microVM, recorded by eBPF from inside."""
