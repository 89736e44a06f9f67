"""What changed in a workspace: its saved contents, as a patch, and undone."""
