"""The errors that users see."""


class SandtrailError(Exception):
    """A failure whose message names the cause and the cure, in one line."""


class NotFoundError(SandtrailError):
    """No sandbox or trace goes by that name."""


def describe(error: OSError) -> str:
    """An operating system error without Python's decoration."""
    reason = error.strerror or str(error)
    return f"{error.filename}: {reason}" if error.filename else reason
