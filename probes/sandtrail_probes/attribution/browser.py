"""Tells Chromium's own housekeeping from what a page or its user made it do."""

import re
from typing import Final

from sandtrail.model.events import Event, is_within
from sandtrail.summary import noise

_LAUNCHERS: Final = re.compile(r"(?:/usr)?/bin/(?:mkdir|sed|busybox)")
_OWN_SETTINGS: Final = re.compile(r"/proc/\d+/(?:task/\d+/)?(?:oom_score_adj|oom_adj|comm)")
_FONT_CACHE: Final = re.compile(r"/var/cache(?:/fontconfig(?:/[^/]+)?)?")
_SYSTEM_SOCKETS: Final = re.compile(r"(?:/var)?/run/(?:dbus|nscd|systemd|udev)/.*")


class BrowserHousekeeping:
    """Sets `routine` on the events of one browser's calls. It goes by what was touched, so a
    browser that has been taken over hides no file but its own and the font cache."""

    def __init__(self, folder: str) -> None:
        self.calls: set[str | None] = set()
        self.folder = folder
        self._program: str | None = None
        self._shell: str | None = None  # the process that becomes the browser

    def see(self, event: Event) -> None:
        if event.call not in self.calls or "unresolved" in event.flags:
            return
        if event.kind == "process.exec":
            is_routine = self._is_routine_exec(event)
        elif event.kind.startswith("file."):
            is_routine = self._is_routine_file(event)
        else:
            is_routine = event.kind.startswith("net.") and self._is_routine_traffic(event)
        if is_routine:
            event.routine = True

    def _is_routine_exec(self, event: Event) -> bool:
        if self._shell is None:
            self._shell = event.process
            return not event.error
        if self._program is None:
            if event.process == self._shell and not event.error:
                self._program = event.exe
                return False
            return bool(_LAUNCHERS.fullmatch(event.path or ""))
        beside = f"{self._program.rpartition('/')[0]}/chrome_crashpad_handler"
        is_a_part = any(word.startswith("--type=") for word in event.argv or ())
        return event.path == beside or (is_a_part and event.path == self._program)

    def _is_routine_file(self, event: Event) -> bool:
        path = event.path or ""
        names = [path] if event.kind == "file.symlink" else [path, event.target or path]
        if all(is_within(name, self.folder) or _FONT_CACHE.fullmatch(name) for name in names):
            return True
        return event.kind == "file.open" and bool(_OWN_SETTINGS.fullmatch(path))

    def _is_routine_traffic(self, event: Event) -> bool:
        address = event.address or ""
        if event.protocol == "unix":
            is_missing = event.error is not None and bool(_SYSTEM_SOCKETS.fullmatch(address))
            return is_missing or not address or is_within(address, self.folder)
        # Its lookups, and the probes for a route. What is really sent, the gateway reports.
        if event.protocol != "udp" or event.kind not in ("net.bind", "net.connect"):
            return False
        return event.kind == "net.bind" or bool(event.error) or noise.TO_THE_GATEWAY.holds(event)
