"""Stops a sandbox that has been idle for too long, or whose lifetime is over."""

import time
from collections.abc import Callable

from sandtrail.model.errors import SandtrailError
from sandtrail.options.checks import checked_seconds
from sandtrail.protocol import control
from sandtrail.protocol.frames import Frame
from sandtrail_runner.host.loop import Loop, Timer


class Deadlines:
    def __init__(self, loop: Loop, stop: Callable[[str], None]) -> None:
        self._loop, self._stop = loop, stop
        self._idle_timer: Timer | None = None
        self._life_timer: Timer | None = None
        self._deadline_ns: int | None = None

    def note_activity(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
            self._idle_timer = None

    def note_idleness(self, idle_timeout: float | None) -> None:
        if idle_timeout and not self._idle_timer:
            self._idle_timer = self._loop.after(idle_timeout, lambda: self._stop("idle"))

    def about_the_lifetime(self, request: control.Lifetime) -> Frame:
        try:
            seconds = checked_seconds(request.seconds, "a lifetime")
        except SandtrailError as error:
            return control.error_frame(str(error))
        if request.is_changed and self._life_timer:
            self._life_timer.cancel()
            self._life_timer = self._deadline_ns = None
        if request.is_changed and seconds:
            self._deadline_ns = time.time_ns() + int(seconds * 1e9)
            self._life_timer = self._loop.after(seconds, lambda: self._stop("its lifetime ended"))
        return control.reply_frame(control.Deadline(self._deadline_ns))
