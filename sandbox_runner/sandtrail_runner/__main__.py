"""The recorder process. Its standard input is a socket to the client that started it."""

import os
import socket
import sys
from pathlib import Path

from sandtrail_runner.recorder import record


def main() -> None:
    starter = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.umask(0o022)
    record(starter, Path(sys.argv[1]) if sys.argv[1:] else None)
    os._exit(0)  # the clients have been told that nothing is left, so do not linger


main()
