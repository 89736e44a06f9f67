"""Records cgroups and gVisor sandboxes that something else launched."""
