"""A recorder that runs as root for a local user who is not believed."""
