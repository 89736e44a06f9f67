"""Drives `sandtrail run` through a real terminal."""

import fcntl
import os
import pty
import select
import struct
import termios


class Terminal:
    def __init__(self, sandtrail, *command, options=(), patience=30):
        self.patience = patience
        self.master, self.replica = pty.openpty()
        self.resize(30, 90)
        self.modes = termios.tcgetattr(self.replica)
        self.seen = self.everything = b""
        self.process = sandtrail.start(
            "run", f"--backend={sandtrail.backend}", *options, "--", *command,
            stdin=self.replica, stdout=self.replica, stderr=self.replica, start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )  # fmt: skip

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def answer(self, typed, expected):
        os.write(self.master, typed)
        while expected not in self.seen:
            if not select.select([self.master], [], [], self.patience)[0]:
                self.process.kill()  # or later tests fail on its sandbox
                raise AssertionError(self.seen)
            self.seen += (said := os.read(self.master, 4096))
            self.everything += said
        self.seen = self.seen.partition(expected)[2]
