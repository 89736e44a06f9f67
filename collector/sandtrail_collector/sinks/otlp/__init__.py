"""Exports effects and findings as OpenTelemetry spans and logs."""
