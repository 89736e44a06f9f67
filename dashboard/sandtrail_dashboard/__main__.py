"""Started by `sandtrail dashboard`, which passes on a listening socket."""

import os
import signal
import socket
import sys
import threading

from sandtrail.home.listening import Address
from sandtrail_dashboard.server import serve


def _end_with_the_starter() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


threading.Thread(target=_end_with_the_starter, daemon=True).start()
serve(socket.socket(fileno=int(sys.argv[1])), Address.from_words(sys.argv[2:]))
