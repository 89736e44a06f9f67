"""Plans and builds the files that a sandbox sees."""
