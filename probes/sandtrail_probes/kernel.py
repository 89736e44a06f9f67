"""Runs inside a sandbox, on Python 3.9 or later: an ipykernel, and a thread that sends it cells.

`sandtrail cell` lends it a call's streams, so text goes straight out, in order and at the reader's
pace. Only results and errors pass through Jupyter's messages.
Usage: kernel.py [VERSION PYTHON PACKAGES [FOLDER]...], where PACKAGES were built for that Python.
"""

import _thread
import contextlib
import importlib.util
import json
import os
import queue
import select
import signal
import site
import socket
import sys
import tempfile
import threading
import time
from typing import Any

SOCKET = "\0sandtrail-kernel"  # and the suffix that the recorder gives
_KEPT = ("execute_result", "display_data", "error")
_POLL_SECONDS = 0.05
_INTERRUPT_SECONDS = 1.5


def main() -> None:
    """Returns when the kernel is ready, and leaves it running."""
    del sys.path[0]
    if sys.argv[1:]:
        _add_lent_packages(*sys.argv[1:])
    try:
        from ipykernel.kernelapp import IPKernelApp
    except ImportError as error:
        sys.exit(f"{sys.executable} has no ipykernel ({error}); add it to the image")
    waiting, ready = os.pipe()
    if os.fork():
        os.close(ready)
        os._exit(0 if os.read(waiting, 1) else 1)
    os.close(waiting)
    os.setsid()
    folder = tempfile.mkdtemp(prefix=".kernel-")
    os.environ.setdefault("IPYTHONDIR", folder)
    os.environ.setdefault("MPLCONFIGDIR", os.path.expanduser("~/.cache/matplotlib"))
    app: Any = IPKernelApp.instance(
        transport="ipc", ip=f"{folder}/ipc", connection_file=f"{folder}/kernel.json",
        outstream_class=None, quiet=False,
    )  # fmt: skip
    app.initialize(["--HistoryManager.enabled=False", "--InteractiveShell.colors=nocolor"])
    streams: Any = (sys.stdout, sys.stderr)
    for stream in streams:
        stream.reconfigure(line_buffering=True, encoding="utf-8", errors="backslashreplace")
    app.shell.events.register("post_run_cell", lambda _: [stream.flush() for stream in streams])
    threading.Thread(target=_serve, args=(app.abs_connection_file, ready), daemon=True).start()
    app.start()


def _add_lent_packages(version: str, python: str, packages: str, *folders: str) -> None:
    """Cells run on the Python of the commands, if that can run a kernel."""
    if site.ENABLE_USER_SITE and not os.path.isdir(own := site.getusersitepackages()):
        os.makedirs(own)  # or what pip puts there later would be out of sight
        first = next((n for n, path in enumerate(sys.path) if path.endswith("-packages")), 1000)
        sys.path.insert(first, own)
    if version == (running := "python{}.{}".format(*sys.version_info)):
        # Before Debian's packages, whose numpy is too old for them.
        others = [path for path in sys.path if path != packages]
        at = next((n for n, path in enumerate(others) if path.endswith("/dist-packages")), 1000)
        sys.path[:] = [*others[:at], packages, *folders, *others[at:]]
    elif not importlib.util.find_spec("ipykernel"):
        print(
            f"note: cells run on {version}, because the commands' {running} has no ipykernel. They "
            "see only its pure-Python packages; install ipykernel there to share all",
            file=sys.stderr,
            flush=True,
        )
        if site.ENABLE_USER_SITE:  # so that commands see what %pip installs
            cells = site.getusersitepackages().replace(running, version)
            with open(f"{site.getusersitepackages()}/usercustomize.py", "a") as file:
                file.write(f"import sys; sys.path.append({cells!a})\n")
        theirs = [path for path in sys.path if path.endswith("-packages")]
        os.execv(python, [python, __file__, version, python, packages, *theirs])


def _serve(connection_file: str, ready: int) -> None:
    try:
        import zmq
        from jupyter_client.blocking.client import BlockingKernelClient

        context = zmq.Context()
        context.setsockopt(zmq.RCVHWM, 0)  # or a flood of results would lose some
        client = BlockingKernelClient(connection_file=connection_file, context=context)
        client.load_connection_file()
        client.start_channels(stdin=False, hb=False, control=False)
        client.wait_for_ready()
        listener, null = socket.socket(socket.AF_UNIX), os.open(os.devnull, os.O_RDWR)
        listener.bind(SOCKET + os.environ.pop("SANDTRAIL_KERNEL", ""))
        listener.listen()
        os.write(ready, b"!")
        os.close(ready)
        while True:
            for standard in range(3):
                os.dup2(null, standard)
            with listener.accept()[0] as caller:
                _run_cell(client, caller, null)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)  # a kernel that takes no cells must not seem alive


def _run_cell(client: Any, caller: socket.socket, null: int) -> None:
    traceparent, lent, _, _ = socket.recv_fds(caller, 256, 4)
    for fd in lent:
        os.set_inheritable(fd, False)
    if len(lent) < 4:
        for fd in lent:
            os.close(fd)
        return
    os.environ["TRACEPARENT"] = traceparent.decode("ascii", "replace")
    for standard in (1, 2):
        os.dup2(lent[standard], standard)
        os.close(lent[standard])
    with (
        open(lent[0], encoding="utf-8", errors="replace") as source,
        open(lent[3], "wb", 0) as sink,
        contextlib.ExitStack() as undo,
    ):
        try:
            code = _apply_settings(source.read(), undo)
        except OSError as error:
            code = f"raise OSError({error.errno}, {error.strerror!a}, {error.filename!a})"
        asked = client.execute(code, allow_stdin=False, stop_on_error=False)
        has_failed = _relay(client, asked, caller, sink)
        with contextlib.suppress(OSError):
            sink.write(b'{"kind": "end"}\n')
    for standard in (1, 2):
        os.dup2(null, standard)
    with contextlib.suppress(OSError):
        caller.send(bytes([has_failed]))


def _apply_settings(text: str, undo: contextlib.ExitStack) -> str:
    """A first line that begins with a zero byte has one cell's env and cwd. Returns the rest."""
    if not text.startswith("\0"):
        return text
    line, _, code = text[1:].partition("\n")
    settings = json.loads(line)
    for name, value in settings["env"].items():
        if name in os.environ:
            undo.callback(os.environ.__setitem__, name, os.environ[name])
        else:
            undo.callback(os.environ.pop, name, None)
        os.environ[name] = value
    if settings["cwd"]:
        undo.callback(os.close, before := os.open(".", os.O_PATH))
        undo.callback(os.fchdir, before)
        os.chdir(settings["cwd"])
    return code


def _relay(client: Any, asked: str, caller: socket.socket, sink: Any) -> bool:
    has_failed, interrupt_at = False, 0.0
    while True:
        try:
            message = client.get_iopub_msg(timeout=_POLL_SECONDS)
        except queue.Empty:
            message = None
        # Repeat the interrupt: the kernel ignores one that comes before the cell has begun.
        if select.select([caller], [], [], 0)[0] and time.monotonic() > interrupt_at:
            if interrupt_at:  # os.system ignores the signal itself while it waits
                _thread.interrupt_main()
            interrupt_at = time.monotonic() + _INTERRUPT_SECONDS
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
        if not message or message["parent_header"].get("msg_id") != asked:
            continue
        kind, content = message["msg_type"], message["content"]
        has_failed |= kind == "error"
        if kind in _KEPT:
            with contextlib.suppress(OSError):
                sink.write(json.dumps({"kind": kind, **content}, default=str).encode() + b"\n")
        elif kind == "status" and content["execution_state"] == "idle":
            with contextlib.suppress(queue.Empty):
                client.get_shell_msg(timeout=1)
            return bool(has_failed)


if __name__ == "__main__":
    main()
