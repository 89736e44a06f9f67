"""Keeps the copy of a work tree in step with git while the sandbox runs."""

import time
from typing import Final

from sandtrail.model.errors import SandtrailError, describe
from sandtrail_runner.backends.backend import Launch
from sandtrail_runner.rootfs.checkout import CheckoutCopy

_LOOK_SECONDS: Final = 0.1


class CheckoutWatch:
    def __init__(self, launch: Launch, copy: CheckoutCopy) -> None:
        self._launch, self._copy = launch, copy
        self._has_failed = False
        self._keep_looking()

    def look(self) -> None:
        try:
            if not self._has_failed:
                self._copy.follow()
        except (SandtrailError, OSError) as error:
            self._has_failed, top = True, self._copy.top
            self._launch.note(
                f"the sandbox's copy of {top} stopped following git ({describe(error)}), so check "
                f"what it committed outside the workspace; next time, use --workspace {top}"
            )

    def finish(self) -> None:
        self.look()
        if paths := self._copy.left_behind():
            more = f" and {len(paths) - 1:,} more" * (len(paths) > 1)
            self._launch.note(
                f"git has moved on, but {paths[0]}{more} outside the workspace stayed behind; "
                f"before you commit, see `git status` in {self._copy.top}, and use `git restore`"
            )

    def _keep_looking(self) -> None:
        started = time.monotonic()
        self.look()
        pause = max(_LOOK_SECONDS, 3 * (time.monotonic() - started))
        self._launch.loop.after(pause, self._keep_looking)
