"""How `sandtrail setup` gets a runsc: without root, and only from Debian or gVisor's makers."""
