"""The recorder's side of a sandbox's network."""
