"""The frames between the recorder and the init. init/init.h has the same numbers."""

import enum
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Final

from sandtrail.model.events import TOOLS_IN_SANDBOX

INIT_PROGRAM: Final = Path(__file__).parent / "bin" / "init"
INIT_IN_SANDBOX: Final = f"{TOOLS_IN_SANDBOX}/init"
# The init gives up all of them before it runs a command.
INIT_CAPABILITIES: Final = [
    "CAP_SETUID", "CAP_SETGID", "CAP_SETPCAP", "CAP_KILL", "CAP_CHOWN", "CAP_DAC_OVERRIDE",
]  # fmt: skip
PREINIT_IN_SANDBOX: Final = f"{TOOLS_IN_SANDBOX}/preinit"
PREINIT_CAPABILITIES: Final = [*INIT_CAPABILITIES, "CAP_SYS_ADMIN", "CAP_FOWNER", "CAP_MKNOD"]
INTAKE_STREAM: Final = 2**31  # set in the number of a connection to the intake
PROXY_STREAM: Final = 2**30  # and in that of one to the proxy
NUMBER: Final = struct.Struct("<i")
_SPAWN: Final = struct.Struct("<7I")


class InitFrame(enum.IntEnum):
    """Frame types. The subject is a call's number unless stated."""

    HELLO = 1  # from the init: it is ready. To it: prove tracing again, and answer
    SPAWN = 2  # see `spawn_payload`
    SPAWNED = 3  # from the init: the pid, or minus errno
    GO = 4  # the process may exec
    EXITED = 5  # from the init, after the last output: the wait status
    DATA = 6  # both ways, for a stream: one chunk, which the other side acknowledges
    ACK = 7  # both ways, for a stream
    CLOSE = 8  # both ways, for a stream
    SIGNAL = 9  # a signal number, for the call's process group
    KILL = 10  # the subject is a pid
    RESIZE = 11  # rows and columns
    SHUTDOWN = 12
    BYE = 13  # from the init: every process is gone
    LISTEN = 14  # the subject is the intake's port, or the proxy's
    ACCEPTED = 15  # from the init, for a new stream to the proxy: its source port


def stream_of(call_number: int, fd: int) -> int:
    return call_number * 4 + fd


def call_and_fd(stream: int) -> tuple[int, int]:
    return divmod(stream, 4)


def spawn_payload(
    *,
    window: int | None,
    uid: int,
    gid: int,
    max_processes: int,
    cwd: bytes,
    argv: Sequence[bytes],
    env: Mapping[bytes, bytes],
    has_results: bool,
) -> bytes:
    """A command with a `window` size gets a terminal. Results are a stream at descriptor 3."""
    strings = [cwd, *argv, *(name + b"=" + value for name, value in env.items()), b""]
    flags = (window is not None) | has_results << 1
    header = _SPAWN.pack(flags, window or 0, uid, gid, max_processes, len(argv), len(env))
    return header + b"\0".join(strings)
