"""E2B's API, so that its unmodified SDKs get recorded sandboxes."""
