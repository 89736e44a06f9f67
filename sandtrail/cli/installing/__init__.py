"""The sources from which `sandtrail setup` gets runsc."""
