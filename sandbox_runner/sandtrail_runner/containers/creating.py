"""The verb `create`. It forks the container's recorder, and returns once runsc has created it."""

import gc
import os
import socket
from pathlib import Path
from typing import Final

from sandtrail.home.layout import Home
from sandtrail.home.spawning import RECORDER_LOG
from sandtrail.model.errors import SandtrailError
from sandtrail_runner.containers.command_line import CommandLine
from sandtrail_runner.containers.engine_link import EngineLink, RuntimeFailedError

_ERROR: Final = 3  # as control.Message has it, which is slow to import


def create(asked: CommandLine, folder: str) -> int:
    ours, theirs = socket.socketpair()
    try:
        home = Home.open()
    except SandtrailError as error:
        raise RuntimeFailedError(error) from error
    shim = os.getppid()
    if not os.fork():
        ours.close()
        _record(home, theirs, asked, Path(folder), shim)
        os._exit(0)
    theirs.close()
    if not (answer := EngineLink(ours).next()):
        raise RuntimeFailedError(f"the recorder died; see {home.path / RECORDER_LOG}")
    if answer.type == _ERROR:
        raise RuntimeFailedError(answer.payload.decode())
    return 0


def _record(
    home: Home, connection: socket.socket, asked: CommandLine, folder: Path, shim: int
) -> None:
    """It stays a descendant of the engine's shim, which then inherits the sandbox's process."""
    streams = [os.dup(fd) for fd in range(3)]  # the container's
    log = os.open(home.path / RECORDER_LOG, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    for fd, other in enumerate((os.open(os.devnull, os.O_RDONLY), log, log)):
        os.dup2(other, fd)
    os.setsid()
    os.umask(0o022)
    gc.disable()  # until the recorder has started, as imports leave no garbage
    from sandtrail_runner import recorder
    from sandtrail_runner.containers.bundle import Bundle
    from sandtrail_runner.containers.identity import identify
    from sandtrail_runner.containers.recording import ContainerRecording, Creation
    from sandtrail_runner.recording.base import Host

    def begin(host: Host, _: object) -> ContainerRecording:
        bundle = Bundle(asked.bundle)
        creation = Creation(asked, bundle, identify(asked.container, bundle, shim), folder, streams)
        if not bundle.is_a_pod:
            return ContainerRecording(host, creation)
        from sandtrail_runner.containers.pods import PodRecording

        return PodRecording(host, creation)

    recorder.serve(connection, begin)
