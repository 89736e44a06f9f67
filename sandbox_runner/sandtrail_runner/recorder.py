"""The recorder's process. Its clients get their final reply only after the cleanup."""

import contextlib
import gc
import socket
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Final

from sandtrail.home.spawning import RECORDER_LOG
from sandtrail.model.errors import SandtrailError, describe
from sandtrail.protocol import control
from sandtrail.protocol.frames import Frame
from sandtrail.protocol.peers import peer_of
from sandtrail_runner.host.loop import Channel, Loop
from sandtrail_runner.recording.base import Host, Peer, Recording

_REQUEST_SECONDS: Final = 120
_FAREWELL_SECONDS: Final = 5
_OBJECTS_BETWEEN_COLLECTIONS: Final = 20_000  # the model of the files is large, and rarely garbage


def record(connection: socket.socket, system: Path | None = None) -> None:
    """With `system`, the connection is a local user's, handed on by the daemon."""

    def begin(host: Host, starter: Channel) -> Recording:
        peer = Peer(peer_of(connection), system) if system else None
        return _begin(_first_request(host.loop, starter), host, peer)

    serve(connection, begin)


def serve(connection: socket.socket, begin: Callable[[Host, Channel], Recording]) -> None:
    loop = Loop()
    starter = Channel(loop, connection)
    clients = {starter}
    try:
        with contextlib.ExitStack() as cleanup:
            gc.disable()  # the start is mostly imports, which leave no garbage
            recording = begin(Host(loop, clients, cleanup), starter)
            gc.freeze()
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
            gc.enable()
            replies = recording.run(starter)
        for reply in replies:
            reply()
        reason = "the sandbox has ended"
    except SandtrailError as error:
        reason = str(error)
    except OSError as error:
        traceback.print_exc()
        reason = f"the sandbox cannot go on: {describe(error)}"
    except Exception as error:
        traceback.print_exc()
        reason = f"the recorder failed ({error!r}); see {RECORDER_LOG} in Sandtrail's home"
    for client in list(clients):
        client.on_close = lambda: None
        client.send(control.error_frame(reason))
        client.close(timeout=_FAREWELL_SECONDS)


def _begin(request: control.Opening, host: Host, peer: Peer | None) -> Recording:
    """Each kind is imported only when it is asked for, to keep the start quick."""
    is_roots_attach = peer and not peer.caller.uid and isinstance(request, control.Attach)
    if peer and not (is_roots_attach or isinstance(request, control.Start)):
        raise SandtrailError("refused: only root records what something else has launched")
    if isinstance(request, control.Attach):
        from sandtrail_runner.attach.cgroup import AttachedCgroup

        return AttachedCgroup(request, host)
    if isinstance(request, control.Adopt):
        from sandtrail_runner.attach.gvisor import AdoptedGvisor

        return AdoptedGvisor(request, host)
    if isinstance(request, control.Receive):
        from sandtrail_runner.reported.recording import SelfReported

        return SelfReported(request, host)
    from sandtrail_runner.sandbox.lifecycle import RunningSandbox

    return RunningSandbox(request, host, peer)


def _first_request(loop: Loop, starter: Channel) -> control.Opening:
    frames: list[Frame] = []
    starter.on_frame = frames.append
    loop.turn_until(lambda: frames or starter.closed, _REQUEST_SECONDS)
    if not frames or not isinstance(request := control.parse_request(frames[0]), control.Opening):
        raise SandtrailError("a recorder must be told what to start")
    return request
