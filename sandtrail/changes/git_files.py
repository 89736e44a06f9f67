"""Which of git's own files can make it run a program."""

import re
from typing import Final

SETTINGS: Final = ("config", "config.worktree")
_RUNNABLE: Final = re.compile(
    r"(?i)(^|/)\.git$|(^|/)[^/]*\.(git|bare)/((modules|worktrees)/.+/)?"
    r"(config(\.worktree)?|commondir|hooks|hooks/.+(?<!\.sample))$"
)


def can_run_a_program(path: str) -> bool:
    """Whether git could run a program because of this file, judged by its name alone."""
    return _RUNNABLE.search(path) is not None
