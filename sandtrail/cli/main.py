"""Entry point: finds the command, and turns every failure into one line and a status."""

import contextlib
import gc
import io
import os
import signal
import sys
from typing import Final, NoReturn

from sandtrail.home.spawning import give_a_recorder_a_head_start
from sandtrail.model.errors import SandtrailError, describe

# These exit with their command's status, so their own failure needs a status of its own.
_RUNNERS: Final = ("run", "exec")


def main() -> NoReturn:
    _prepare_streams()
    gc.set_threshold(100_000)  # a long account is many objects, and none of them is garbage
    words = sys.argv[1:]
    if words[:1] in (["run"], ["create"]) and words[1:2] not in (["-h"], ["--help"]):
        give_a_recorder_a_head_start()
    from sandtrail.cli import commands, output  # only now, so that the recorder starts meanwhile

    failure = 125 if words and words[0] in _RUNNERS else 2
    try:
        arguments = commands.parse(words)
        status = arguments.handler(arguments)
        sys.stdout.flush()
    except SandtrailError as error:
        output.say(str(error))
        status = failure
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python complains as it exits
        status = 128 + signal.SIGPIPE
    except OSError as error:
        output.say(describe(error))
        status = failure
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    gc.freeze()  # or Python collects every module as it exits
    sys.exit(status)


def _prepare_streams() -> None:
    # If one of the three is closed, the next socket would take its number and get its data.
    with contextlib.suppress(OSError):
        while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
            pass
        os.close(fd)
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
        elif stream is None:
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
