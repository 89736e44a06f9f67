"""The folder that holds all state, its settings, and the processes that serve it."""
