"""A model of the sandbox's processes, descriptors and files."""
