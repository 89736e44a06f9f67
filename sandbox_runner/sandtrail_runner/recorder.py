"""The recorder's process. Its clients get their last word only after the clearing up."""

import contextlib
import socket
import traceback
from typing import Final

from sandtrail import control
from sandtrail.errors import SandtrailError, describe
from sandtrail.frames import Frame
from sandtrail.recorder_link import RECORDER_LOG
from sandtrail_runner.loop import Channel, Loop
from sandtrail_runner.recording import Host, Recording

_LAST_WORDS_SECONDS: Final = 5


def record(connection: socket.socket) -> None:
    loop = Loop()
    starter = Channel(loop, connection)
    clients = {starter}
    try:
        with contextlib.ExitStack() as cleanup:
            host = Host(loop, clients, cleanup)
            replies = _begin(_first_request(loop, starter), host).run(starter)
        for reply in replies:
            reply()
        last_word = "the sandbox has ended"
    except SandtrailError as error:
        last_word = str(error)
    except OSError as error:
        traceback.print_exc()
        last_word = f"the sandbox cannot go on: {describe(error)}"
    except Exception as error:
        traceback.print_exc()
        last_word = f"the recorder failed ({error!r}); see {RECORDER_LOG} in Sandtrail's home"
    for client in list(clients):
        client.on_close = lambda: None
        client.send(control.error_frame(last_word))
        client.close(patience=_LAST_WORDS_SECONDS)


def _begin(request: control.Opening, host: Host) -> Recording:
    """Each kind is imported only when it is asked for, to keep the start quick."""
    if isinstance(request, control.Attach):
        from sandtrail_runner.attached import AttachedCgroup

        return AttachedCgroup(request, host)
    if isinstance(request, control.Adopt):
        from sandtrail_runner.adopted import AdoptedGvisor

        return AdoptedGvisor(request, host)
    from sandtrail_runner.sandbox import RunningSandbox

    return RunningSandbox(request, host)


def _first_request(loop: Loop, starter: Channel) -> control.Opening:
    frames: list[Frame] = []
    starter.on_frame = frames.append
    while not (frames or starter.closed):
        loop.turn()
    if not frames or not isinstance(request := control.parse_request(frames[0]), control.Opening):
        raise SandtrailError("a recorder must be told what to start")
    return request
