"""Entry point: finds the command, and turns every failure into one line and a status."""

import contextlib
import gc
import importlib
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
    words = sys.argv[1:]
    if words[:1] in (["run"], ["create"]) and words[1:2] not in (["-h"], ["--help"]):
        give_a_recorder_a_head_start()
    from sandtrail.cli import output  # only now, so that the recorder starts meanwhile

    failure = 125 if words and words[0] in _RUNNERS else 2
    try:
        status = _dispatch(words)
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


def _dispatch(words: list[str]) -> int:
    from sandtrail.cli.arguments import build_parser

    parser = build_parser()
    command: list[str] = []
    if words[:1] == ["exec"] and "--" in words:
        # Options may follow the name, and argparse drops a -- from within the command.
        words, command = words[: words.index("--")], words[words.index("--") + 1 :]
    arguments, rest = parser.parse_known_args(words)
    if arguments.subcommand == "restore" and not arguments.path and rest and rest[0][:1] != "-":
        arguments.path = rest.pop(0)  # argparse gives up on an optional word at the first option
    if rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if arguments.subcommand is None:
        parser.print_help(sys.stderr)
        return 2
    if getattr(arguments, "command", [])[:1] == ["--"]:
        del arguments.command[0]
    if command:
        arguments.command += command
    module, name = arguments.handler
    status: int = getattr(importlib.import_module(f"sandtrail.cli.{module}"), name)(arguments)
    return status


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
