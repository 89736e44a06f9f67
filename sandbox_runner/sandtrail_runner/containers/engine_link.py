"""How the runtime's later verbs reach a container's recorder. Each verb is a short process.

After an upgrade, new verbs talk to old recorders. So messages may only gain fields.
"""

import json
import os
import socket
from typing import Any, Final

from sandtrail.protocol.frames import CHUNK_BYTES, Frame, FrameReader

FOLDER: Final = "containers"  # in the home, with a folder for each container
SOCKET: Final = "engine.sock"
FLAGS: Final = "runsc.json"  # the program, and the flags that all of its verbs must share
ROLE_IN_A_POD: Final = "io.kubernetes.cri.container-type"
POD_ID: Final = "io.kubernetes.cri.sandbox-id"


class RuntimeFailedError(Exception):
    """The engine shows the message to its user."""


def frame_of(**fields: Any) -> Frame:
    return Frame(0, 0, json.dumps(fields).encode())


class EngineLink:
    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._reader = connection, FrameReader()

    @classmethod
    def to(cls, folder: str) -> "EngineLink | None":
        """None if the recorder has ended."""
        connection = socket.socket(socket.AF_UNIX)
        try:  # by a descriptor, as the path may be too long for a socket
            connection.connect(f"/proc/self/fd/{os.open(folder, os.O_PATH)}/{SOCKET}")
        except OSError:
            return None
        return cls(connection)

    def tell(self, **fields: Any) -> dict[str, Any] | None:
        """Returns the recorder's answer, or None if it has ended."""
        try:
            self._connection.sendall(frame_of(**fields).pack())
        except OSError:
            return None
        answer: dict[str, Any] | None = (
            json.loads(frame.payload) if (frame := self.next()) else None
        )
        if answer and answer["failure"]:
            raise RuntimeFailedError(answer["failure"])
        return answer

    def next(self) -> Frame | None:
        try:
            while data := self._connection.recv(CHUNK_BYTES):
                if frames := self._reader.feed(data):
                    return frames[0]
        except ConnectionError:
            pass
        return None
