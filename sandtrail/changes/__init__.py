"""What a sandbox changed on the host: its saved contents, as a patch, and undone."""
