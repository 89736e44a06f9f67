"""System mode's two sockets, which every local user can reach."""

import contextlib
import errno
import logging
import socket
import subprocess
import threading
import time
from asyncio import Transport
from collections import defaultdict
from pathlib import Path
from typing import Final

from sandtrail.home.layout import DAEMON_SOCKET, LAUNCH_SOCKET, Home, listen_at
from sandtrail.home.spawning import RECORDER_LOG, python_module, start_detached
from sandtrail.model.errors import SandtrailError
from sandtrail.protocol import control
from sandtrail.protocol.peers import uid_of_peer
from sandtrail_collector.sandboxes.connections import WatchedProtocol

LOCAL_USER: Final = "local user"  # in place of a client's address, with the uid as its port

log = logging.getLogger(__name__)


class LocalProtocol(WatchedProtocol):
    def connection_made(self, transport: Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.client = (LOCAL_USER, uid_of_peer(transport.get_extra_info("socket")))


class SystemSockets:
    """The API's socket, and one whose connections each go to a new recorder."""

    def __init__(self, home: Home, folder: Path, most: int) -> None:
        for made, mode in ((folder, 0o755), (folder / "sandboxes", 0o711)):
            made.mkdir(exist_ok=True)
            if made.lstat().st_uid:
                raise SandtrailError(f"{made} must be root's; remove it")
            made.chmod(mode)
        self._home, self._folder, self._most = home, folder, most
        self._recorders: dict[int, list[subprocess.Popen[bytes]]] = defaultdict(list)
        self.api, self._launches = (self._listen(n) for n in (DAEMON_SOCKET, LAUNCH_SOCKET))
        threading.Thread(target=self._serve, name="launches", daemon=True).start()

    def close(self) -> None:
        """The files stay, so that clients wait for a restart and do not record by themselves."""
        self._launches.shutdown(socket.SHUT_RDWR)

    def _listen(self, name: str) -> socket.socket:
        """Renamed into place, so that no client finds it missing or closed to them."""
        draft = self._folder / f"{name}.new"
        listener = listen_at(draft)
        draft.chmod(0o666)
        draft.replace(self._folder / name)
        return listener

    def _serve(self) -> None:
        while True:
            try:
                with self._launches.accept()[0] as connection:
                    self._hand_over(connection)
            except OSError as error:
                if error.errno == errno.EINVAL:  # it was closed
                    return
                log.warning("cannot start a recorder: %s", error)
                time.sleep(0.1)

    def _hand_over(self, connection: socket.socket) -> None:
        running = self._recorders[uid_of_peer(connection)]
        running[:] = [recorder for recorder in running if recorder.returncode is None]
        if len(running) > self._most:
            with contextlib.suppress(OSError):
                refusal = control.error_frame(f"you have {self._most} sandboxes, which is the most")
                connection.send(refusal.pack(), socket.MSG_DONTWAIT)
            return
        command = python_module("sandtrail_runner", str(self._folder))
        running.append(start_detached(self._home, command, log_name=RECORDER_LOG, stdin=connection))
        threading.Thread(target=running[-1].wait, daemon=True).start()
