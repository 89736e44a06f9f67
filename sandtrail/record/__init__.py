"""What is stored as evidence: the journal, its seals, redaction and saved file contents."""
