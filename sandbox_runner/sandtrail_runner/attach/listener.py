"""`sandtrail listen`: offers a seccheck socket, and gives each sandbox that connects a recorder.

It is apart from the daemon because runsc cannot start a sandbox while the socket is down.
Usage: listener SOCKET LABELS_JSON BUNDLES, or listener --config SOCKET
"""

import contextlib
import json
import os
import select
import signal
import socket
import sys
import threading
from pathlib import Path

from sandtrail.home.layout import Home, listen_at
from sandtrail.model.errors import SandtrailError, describe
from sandtrail.model.text import printable
from sandtrail.protocol import control
from sandtrail.protocol.client import start_sandbox
from sandtrail_probes.seccheck.session import trace_session

MAX_STARTING = 64  # connections that have not yet said whose they are
_LISTENING = b"00010000"  # the kernel's __SO_ACCEPTCON
_WATCH_SECONDS = 1.0


def _say(message: str) -> None:
    print(f"sandtrail: {printable(message)}", file=sys.stderr, flush=True)


def _start_a_recorder(
    home: Home, connection: socket.socket, request: control.Adopt, slots: threading.Semaphore
) -> None:
    try:
        with connection:
            sandbox, link = start_sandbox(home, request)
        with link:
            _say(f"recording {sandbox.name}")
    except (SandtrailError, OSError) as error:
        _say(str(error))
    finally:
        slots.release()


def _has_a_listener(path: Path) -> bool:
    """Asked of the kernel, because a connection would be taken for a sandbox.

    The connections that an earlier listener's recorders still hold are listed under that path too.
    """
    rows = (line.split(None, 7) for line in Path("/proc/net/unix").read_bytes().splitlines())
    return any(row[7:] == [bytes(path)] and row[3] == _LISTENING for row in rows)


def _refuse_if_taken(path: Path) -> None:
    if path.exists() and not path.is_socket():
        raise SandtrailError(f"{path} is there and is no socket; choose another --socket")
    if _has_a_listener(path):
        raise SandtrailError(f"something listens on {path} already; choose another --socket")


def _accept(listener: socket.socket) -> socket.socket:
    """An endless wait would hold a signal that came just before."""
    while not select.select([listener], [], [], _WATCH_SECONDS)[0]:
        pass
    return listener.accept()[0]


def listen(path: Path, labels: dict[str, str], bundles: str) -> None:
    home, slots = Home.open(), threading.Semaphore(MAX_STARTING)
    _refuse_if_taken(path)
    os.umask(0o077)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with listen_at(path, socket.SOCK_SEQPACKET) as listener, contextlib.suppress(KeyboardInterrupt):
        try:
            _say(f"listening on {path}")
            while slots.acquire():
                connection = _accept(listener)
                request = control.Adopt(connection.fileno(), labels, bundles)
                arguments = (home, connection, request, slots)
                threading.Thread(target=_start_a_recorder, args=arguments, daemon=True).start()
        finally:
            path.unlink(missing_ok=True)


if __name__ == "__main__":
    try:
        if sys.argv[1] == "--config":
            print(json.dumps(trace_session(sys.argv[2], with_log=False), indent=1))
        else:
            listen(Path(sys.argv[1]), json.loads(sys.argv[2]), sys.argv[3])
    except (SandtrailError, OSError) as failure:
        _say(describe(failure))
        sys.exit(2)
