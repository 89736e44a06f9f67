"""Finds what a project needs of its user's machine: its path, its repository, its toolchains."""
