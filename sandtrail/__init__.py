"""Sandtrail runs an AI agent's commands in a sandbox and records what they really do.

Only the names in `__all__` are public.
"""

from sandtrail.errors import SandtrailError

__all__ = ["SandtrailError"]
__version__ = "0.1.0"
