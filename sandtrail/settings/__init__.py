"""What users ask for: the configuration, a sandbox's options, policies and templates."""
