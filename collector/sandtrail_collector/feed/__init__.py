"""Ships events, findings and operators' actions as OCSF, to a folder or a URL."""
