"""The OCI runtime `sandtrail`: runsc with a recorder, for containers that an engine launches."""
