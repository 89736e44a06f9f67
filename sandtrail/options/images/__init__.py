"""Images by name: taken from a local engine or a registry, into the home's cache."""
