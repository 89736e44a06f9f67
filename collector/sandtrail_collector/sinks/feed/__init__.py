"""Ships events, findings and actions as OCSF, to a folder or an HTTP endpoint."""
