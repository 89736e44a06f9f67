"""A terminal with a screen, for programs that draw on one."""

import os
import re
import select
import time

import pyte

from tests.terminal import Terminal

# Keyboard protocols and the like, which the emulator would take for text.
_UNKNOWN = re.compile(rb"\x1b\[[<=>?][\d;]*[umq]|\x1bP.*?\x1b\\", re.DOTALL)
_PASTE_MODE_OFF = b"\x1b[?2004l"


class Screen(Terminal):
    def __init__(self, sandtrail, *options):
        self.screen = pyte.Screen(90, 30)
        self.screen.write_process_input = lambda answer: os.write(self.master, answer.encode())
        self._stream = pyte.ByteStream(self.screen)
        super().__init__(sandtrail, options=options, patience=120)

    def resize(self, rows, columns):
        self.screen.resize(rows, columns)
        super().resize(rows, columns)

    @property
    def text(self):
        return "\n".join(self.screen.display)

    def watch(self, seconds):
        end = time.monotonic() + seconds
        while select.select([self.master], [], [], max(0, end - time.monotonic()))[0]:
            self.everything += (said := os.read(self.master, 65536))
            self._stream.feed(_UNKNOWN.sub(b"", said))

    def shows(self, pattern):
        deadline = time.monotonic() + self.patience
        while not re.search(pattern, self.text):
            assert time.monotonic() < deadline, f"no {pattern!r} in\n{self.text}"
            self.watch(0.1)

    def press(self, keys):
        self.watch(1)  # both agents ignore keys that come just as a dialog opens
        os.write(self.master, keys.encode())

    def interrupt(self):
        """Ctrl-C until the agent lets go of the terminal. One more would interrupt `run` itself."""
        start, deadline = len(self.everything), time.monotonic() + self.patience
        next_press = 0
        while _PASTE_MODE_OFF not in self.everything[start:]:
            assert time.monotonic() < deadline, f"it did not end:\n{self.text}"
            if time.monotonic() >= next_press:
                os.write(self.master, b"\x03")
                self.watch(0.5)
                # The first may only clear the input, or ask for another at once.
                if "again to exit" in self.text:
                    os.write(self.master, b"\x03")
                next_press = time.monotonic() + 5
            self.watch(0.1)
        self.shows("more +sandtrail show")
        assert self.process.wait() == 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        os.close(self.replica)
