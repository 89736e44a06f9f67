"""The recorder's tools on the host: its event loop, cgroups, namespaces and rights."""
