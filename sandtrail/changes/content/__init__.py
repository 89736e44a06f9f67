"""What a change did to the content of a file: to its tables, assertions or hooks."""
