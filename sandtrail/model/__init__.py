"""The types that every part shares: events, records, findings, accounts and API answers."""

VERSION = "0.1.0"
