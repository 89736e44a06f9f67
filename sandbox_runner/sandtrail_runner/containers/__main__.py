"""The runtime's program. The launcher that `settings` writes gives it its variables.

An engine runs it for each step of a container's life, so only `create` imports much.
"""

import contextlib
import json
import os
import re
import sys
from typing import Final, NoReturn

from sandtrail_runner.containers import engine_link
from sandtrail_runner.containers.command_line import CommandLine
from sandtrail_runner.containers.engine_link import EngineLink, RuntimeFailedError

_ONLY_LOOK: Final = ("", "state", "list", "ps", "events", "wait", "features", "update", "help")
_RECORDED: Final = ("start", "exec", "kill", "pause", "resume", "delete")
_WAITER: Final = ["/bin/sh", "-c", "read status; exit ${status:-137}", "sandtrail-waiter"]


def main(home: str, runsc: str, asked: CommandLine) -> int:
    if asked.verb not in ("create", *_RECORDED, *_ONLY_LOOK):
        raise RuntimeFailedError(f"`{asked.verb}` would go unrecorded, so this runtime lacks it")
    folder, command = f"{home}/{engine_link.FOLDER}/{asked.container}", [runsc]
    if asked.verb not in _ONLY_LOOK and not re.fullmatch(r"\w[\w.+-]*", asked.container):
        raise RuntimeFailedError(f"{asked.container!r} is no container's id")
    if asked.verb == "create":
        with open(f"{asked.bundle}/config.json", "rb") as config:
            annotations = json.load(config).get("annotations") or {}
        if annotations.get(engine_link.ROLE_IN_A_POD) == "container":
            return _join_a_pod(f"{home}/{engine_link.FOLDER}/{annotations.get(engine_link.POD_ID)}")
        from sandtrail_runner.containers.creating import create

        return create(asked, folder)
    with contextlib.suppress(OSError), open(f"{folder}/{engine_link.FLAGS}") as flags:
        command = json.load(flags)
    command += [*asked.general, *filter(None, [asked.verb])]
    if asked.verb in _ONLY_LOOK:
        _become([*command, *asked.own])
    return _run_and_tell(command, asked, folder)


def _join_a_pod(pods_folder: str) -> int:
    """The engine takes a process's exit for the container's. So a shell waits to be told that."""
    told, telling = os.pipe()
    streams = [(os.POSIX_SPAWN_DUP2, told, 0), (os.POSIX_SPAWN_CLOSE, 1), (os.POSIX_SPAWN_CLOSE, 2)]
    if link := EngineLink.to(pods_folder):
        waiter = os.posix_spawn(_WAITER[0], _WAITER, {}, file_actions=streams, setsid=True)
        if link.tell(verb="create", words=sys.argv[1:], fds=[0, 1, 2, telling], waiter=waiter):
            return 0
    raise RuntimeFailedError("the pod's recorder has ended, so nothing can start in it")


def _run_and_tell(command: list[str], asked: CommandLine, folder: str) -> int:
    link, details = EngineLink.to(folder), {}
    if asked.verb == "exec":
        if not (path := asked.values.get("process") or asked.values.get("p")):
            raise RuntimeFailedError("give the command with --process, as an engine does")
        details = {"process": os.path.abspath(path), "pid_file": f"{folder}/{os.getpid()}.pid"}
        command += ["--internal-pid-file", details["pid_file"]]
    elif asked.verb == "kill":
        details = {"signal": asked.own[-1]}
    answer = link.tell(verb=asked.verb, **details) if link else None
    if not answer and asked.verb in ("start", "exec"):
        raise RuntimeFailedError("the container's recorder has ended, so nothing can start in it")
    if answer and answer["is_done"]:
        return 0
    if asked.verb == "delete" and (not answer or answer.get("ended_paused")):
        command.append("--force")  # runsc takes a sandbox that died paused for a living one
    child = os.posix_spawn(command[0], [*command, *asked.own], os.environ)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if link:
        answer = link.tell(status=status)  # after `delete`, it returns when the record is finished
    if asked.verb == "start" and not (status or answer):
        # A sandbox heeds the signal of its supervisor's death only once it has started.
        kill = [*command[:-1], "kill", "--all", asked.container, "KILL"]
        silent = [(os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0)]
        os.waitpid(os.posix_spawn(kill[0], kill, os.environ, file_actions=silent), 0)
    if asked.verb == "kill" and status and not answer:
        raise RuntimeFailedError("container not running")  # words that containerd looks for
    if asked.verb == "delete" and not status:
        with contextlib.suppress(OSError):
            for name in os.listdir(folder):
                os.unlink(f"{folder}/{name}")
            os.rmdir(folder)
    return status if status >= 0 else 128 - status


def _become(command: list[str]) -> NoReturn:
    os.execv(command[0], command)


def _report(asked: CommandLine, message: str) -> None:
    """An engine takes the reason from the runtime's log."""
    print(message, file=sys.stderr, flush=True)
    if path := asked.values.get("log"):
        with open(path, "a") as log:
            print(json.dumps({"level": "error", "msg": message}), file=log)


if __name__ == "__main__":
    line = CommandLine.parse(sys.argv[1:])
    try:
        os._exit(main(os.environ["SANDTRAIL_HOME"], os.environ["SANDTRAIL_RUNSC"], line))
    except (RuntimeFailedError, OSError) as failure:
        _report(line, f"sandtrail: {failure}")
        os._exit(1)
