"""The errors that users see."""


class SandtrailError(Exception):
    """A failure whose message names the cause and the cure, in one line."""


class NotFoundError(SandtrailError):
    """No sandbox or trace goes by that name."""


class AccessError(SandtrailError):
    """The token's role does not allow that."""


class TokenError(AccessError):
    """The token is missing, unknown or revoked."""


class UnreachableError(SandtrailError):
    """The daemon does not answer."""


class BusyError(SandtrailError):
    """There is no room for another sandbox now."""


def describe(error: BaseException) -> str:
    """An error's message. An operating system's comes without Python's decoration."""
    if not isinstance(error, OSError):
        return str(error)
    reason = error.strerror or str(error)
    return f"{error.filename}: {reason}" if error.filename else reason
