"""What changes in a workspace, and whether the events explain it."""
