"""The `sandtrail` command."""
