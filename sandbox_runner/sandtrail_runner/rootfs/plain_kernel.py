"""Runs cells inside a sandbox that has a root of its own, with only the standard library of
Python 3.9 or later. Nothing compiled on the host would fit there.

If that Python has ipykernel, kernel.py takes over. Both speak to `sandtrail cell` alike.
"""

import _thread
import ast
import base64
import builtins
import contextlib
import importlib.util
import inspect
import io
import json
import linecache
import os
import re
import select
import signal
import socket
import subprocess
import sys
import threading
import traceback
import types
import warnings
from collections.abc import Iterator
from typing import Any

SOCKET = "\0sandtrail-kernel"
_INTERRUPT_SECONDS = 1.5
_MEDIA = {
    "html": "text/html", "markdown": "text/markdown", "svg": "image/svg+xml", "png": "image/png",
    "jpeg": "image/jpeg", "latex": "text/latex", "json": "application/json",
}  # fmt: skip
_SHELL_LINE = re.compile(r"(\s*)(?:!|%(?=pip\s))(.*)")


class Kernel:
    """The cells' variables, and the stream for the results of the one that runs."""

    def __init__(self) -> None:
        self._module = types.ModuleType("__main__")
        self._count, self._pid = 0, os.getpid()
        self._sink: Any = None
        self._loop: Any = None
        self._is_running = False

    def serve(self, listener: socket.socket) -> None:
        sys.modules["__main__"] = self._module  # where pickle looks for a cell's classes
        sys.path.insert(0, "")
        vars(builtins).update(display=self.display, _sandtrail_shell=_shell)
        warnings.filterwarnings("ignore", ".*is non-interactive|Matplotlib is currently using agg")
        signal.signal(signal.SIGINT, self._on_interrupt)
        streams: Any = (sys.stdout, sys.stderr)
        for stream in streams:
            stream.reconfigure(line_buffering=True, encoding="utf-8", errors="backslashreplace")
        null = os.open(os.devnull, os.O_RDWR)
        while True:
            for standard in range(3):
                os.dup2(null, standard)
            with listener.accept()[0] as caller:
                self._answer(caller, null)

    def display(self, *values: Any) -> None:
        for value in values:
            self._send("display_data", data=_forms_of(value))

    def _answer(self, caller: socket.socket, null: int) -> None:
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
        with open(lent[0], encoding="utf-8", errors="replace") as file:
            source = file.read()
        ours, its = socket.socketpair()
        watcher = threading.Thread(target=_interrupt_on_request, args=(caller, its), daemon=True)
        with ours, its, open(lent[3], "wb", 0) as self._sink:
            watcher.start()
            has_failed = self._run(source)
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(Exception):
                    stream.flush()
            if os.getpid() != self._pid:  # the cell forked
                os._exit(has_failed)
            ours.send(b"!")
            watcher.join()
            self._send("end")
        for standard in (1, 2):
            os.dup2(null, standard)
        with contextlib.suppress(OSError):
            caller.send(bytes([has_failed]))

    def _run(self, source: str) -> bool:
        """Returns whether it failed."""
        try:
            try:
                self._is_running = True
                with _settings_of(source) as code:
                    value = self._evaluate(code.removeprefix("\ufeff"))
                value = None if source.rstrip().endswith(";") else value
                if value is not None and os.getpid() == self._pid:
                    vars(self._module)["_"] = value
                    self._send("execute_result", data=_forms_of(value))
                self._show_figures(but=value)
            finally:
                self._is_running = False
        except BaseException as error:
            self._report(error)
            return True
        return False

    def _evaluate(self, source: str) -> Any:
        self._count += 1
        name = f"<cell {self._count}>"
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        importlib.invalidate_caches()  # an earlier cell may have installed something
        tree = _parse(source, name)
        last = tree.body[-1] if tree.body else None
        steps: list[tuple[Any, str]] = [(tree, "exec")]
        if isinstance(last, ast.Expr):
            del tree.body[-1]
            steps.append((ast.Expression(last.value), "eval"))
        value = None
        for code in [compile(s, name, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT) for s, mode in steps]:
            value = eval(code, vars(self._module))
            if code.co_flags & inspect.CO_COROUTINE:
                value = self._await(value)
        return value

    def _await(self, coroutine: Any) -> Any:
        import asyncio  # slow to load, and seldom needed

        self._loop = self._loop or asyncio.new_event_loop()
        task = self._loop.create_task(coroutine)
        try:
            return self._loop.run_until_complete(task)
        finally:
            task.cancel()  # or an interrupted one would go on during a later cell

    def _report(self, error: BaseException) -> None:
        frames = error.__traceback__
        while frames and not frames.tb_frame.f_code.co_filename.startswith("<cell "):
            frames = frames.tb_next
        text, value = "".join(traceback.format_exception(type(error), error, frames)), ""
        with contextlib.suppress(Exception):
            value = str(error)
        self._send("error", ename=type(error).__name__, evalue=value, traceback=[text.rstrip()])

    def _send(self, kind: str, **content: Any) -> None:
        line = json.dumps({"kind": kind, **content}, default=str, ensure_ascii=False) + "\n"
        rest = memoryview(line.encode(errors="replace"))
        with contextlib.suppress(OSError, ValueError):  # the caller has gone, or the cell has ended
            while rest:
                rest = rest[self._sink.write(rest) :]

    def _on_interrupt(self, *_: object) -> None:
        if self._is_running:
            raise KeyboardInterrupt

    def _show_figures(self, but: Any) -> None:
        """Without a screen, `show()` does nothing, and the figures are still open."""
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            try:
                figures = map(pyplot.figure, pyplot.get_fignums())
                self.display(*(figure for figure in figures if figure is not but))
            finally:
                pyplot.close("all")


@contextlib.contextmanager
def _settings_of(text: str) -> "Iterator[str]":
    """Yields the code. As in kernel.py, a line with its env and cwd may come first."""
    line, _, code = text[1:].partition("\n") if text[:1] == "\0" else ("{}", "", text)
    env, cwd = (json.loads(line).get(part) or {} for part in ("env", "cwd"))
    shadowed = {name: os.environ[name] for name in env if name in os.environ}
    before = cwd and os.getcwd()
    try:
        os.environ.update(env)
        if cwd:
            os.chdir(str(cwd))
        yield code
    finally:
        for name in env:
            os.environ.pop(name, None)
        os.environ.update(shadowed)
        if before:
            os.chdir(before)


def _parse(source: str, name: str) -> ast.Module:
    """A line with `!` or `%pip` becomes a call, but only where Python cannot read it."""
    indent = re.match(r"(?:[ \t]*\n)*([ \t]*)", source)[1]  # type: ignore[index]
    lines = [line.removeprefix(indent) for line in source.split("\n")]  # as IPython does
    while True:
        try:
            return ast.parse("\n".join(lines), name)
        except SyntaxError as error:
            index = (error.lineno or 1) - 1
            line = lines[index] if index < len(lines) else ""
            if not (match := _SHELL_LINE.fullmatch(line)):
                if line.lstrip().startswith("%"):
                    error.msg = "magics need ipykernel in the image; only ! and %pip work without"
                raise
            python = f"{sys.executable} -m " * line.lstrip().startswith("%")
            lines[index] = f"{match[1]}_sandtrail_shell({python + match[2].strip()!r})"


def _shell(command: str) -> None:
    subprocess.run(command, shell=True)


def _forms_of(value: Any) -> "dict[str, Any]":  # quoted, so that Python 3.8 can say it is too old
    """By media type, as Jupyter's display protocol has them."""
    forms: dict[str, Any] = {"text/plain": repr(value)}
    for suffix, kind in _MEDIA.items():
        with contextlib.suppress(Exception):  # most have none, and a class's need an instance
            form = getattr(value, f"_repr_{suffix}_")()
            forms[kind] = form[0] if isinstance(form, tuple) else form
    figures = sys.modules.get("matplotlib.figure")
    if figures and isinstance(value, figures.Figure):
        value.savefig(picture := io.BytesIO(), format="png", bbox_inches="tight")
        forms["image/png"] = picture.getvalue()
    return {
        kind: base64.b64encode(form).decode() if isinstance(form, bytes) else form
        for kind, form in forms.items()
        if isinstance(form, (str, bytes, dict, list))
    }


def _interrupt_on_request(caller: socket.socket, end: socket.socket) -> None:
    """Until the cell ends. The interrupt is repeated, as one may come before it has begun."""
    select.select([caller, end], [], [])
    pause = 0.0
    while not select.select([end], [], [], pause)[0]:
        if pause:  # os.system ignores the signal itself while it waits
            _thread.interrupt_main()
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
        pause = _INTERRUPT_SECONDS


def main() -> None:
    """Returns when the kernel is ready, and leaves it running."""
    del sys.path[0]
    if sys.version_info < (3, 9):  # noqa: UP036
        sys.exit(f"cells need Python 3.9 or later, and {sys.executable} is older")
    if importlib.util.find_spec("ipykernel"):
        os.execv(sys.executable, [sys.executable, f"{os.path.dirname(__file__)}/kernel.py"])
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(SOCKET + os.environ.pop("SANDTRAIL_KERNEL", ""))
    listener.listen()
    waiting, ready = os.pipe()
    if os.fork():
        os.close(ready)
        os._exit(0 if os.read(waiting, 1) else 1)
    os.setsid()
    os.write(ready, b"!")
    for end in (waiting, ready):
        os.close(end)
    Kernel().serve(listener)


if __name__ == "__main__":
    main()
