"""A recorder's switch socket that holds approvals, for testing the front ends without a sandbox."""

import contextlib
import socket
import threading
import time

from sandtrail.home.layout import listen_at
from sandtrail.model.approvals import Approval, Waiting
from sandtrail.protocol import control
from sandtrail.protocol.frames import FrameReader


def approval(id, sandbox_id="box", **fields):
    usual = {
        "rule": "database-destroyed", "severity": "high", "message": "rm deletes prod.db",
        "covers": "prod.db", "time_ns": time.time_ns(), "expires_ns": time.time_ns() + 10**11,
        "sandbox": sandbox_id, "host": "h", "user": "ada",
    }  # fmt: skip
    return Approval(id=id, sandbox_id=sandbox_id, **usual | fields)


@contextlib.contextmanager
def holding(home, *approvals):
    """Yields the list of the decisions that it is sent."""
    waiting, decisions = {held.id: held for held in approvals}, []

    def serve():
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as connection:
                    (frame,) = FrameReader().feed(connection.recv(65536))
                    connection.sendall(reply_to(control.parse_request(frame)).pack())

    def reply_to(request):
        if isinstance(request, control.ListApprovals):
            return control.reply_frame(Waiting(list(waiting.values())))
        decisions.append(request)
        return control.reply_frame(waiting.pop(request.approval))

    with listen_at(home.switch_of(approvals[0].sandbox_id)) as listener:
        (thread := threading.Thread(target=serve)).start()
        try:
            yield decisions
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()
