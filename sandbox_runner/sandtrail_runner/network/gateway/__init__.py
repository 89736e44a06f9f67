"""The process through which all of a sandbox's traffic passes."""
