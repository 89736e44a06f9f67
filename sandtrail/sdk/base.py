"""The ways to get a sandbox, which `Sandbox` and `AsyncSandbox` share."""

from collections.abc import Mapping
from typing import Self, Unpack

from sandtrail.home.layout import Home
from sandtrail.options.checks import StrPath, checked_seconds
from sandtrail.options.declaration import Options
from sandtrail.options.resolving import sandbox_options
from sandtrail.options.snapshots import restoring_options
from sandtrail.protocol import control
from sandtrail.protocol.client import ask
from sandtrail.sdk.handle import Handle


class BaseSandbox:
    def __init__(
        self,
        workspace: StrPath = ".",
        *,
        idle_timeout: float | None = None,
        home: StrPath | None = None,
        **options: Unpack[Options],
    ) -> None:
        """The options are those of `sandtrail create`. The sandbox starts when it is first used,
        and ends with its `with` block, with `stop()`, or with this process."""
        options.setdefault("lend", True)
        checked = sandbox_options(opened := Home.open(home), workspace=workspace, **options)
        seconds = checked_seconds(idle_timeout, "idle_timeout")
        self._handle = Handle(opened, control.Start(checked, False, seconds))

    @classmethod
    def connect(cls, name: str, *, home: StrPath | None = None) -> Self:
        """A sandbox that is already running. Leaving its `with` block does not stop it."""
        opened = Home.open(home)
        return cls.from_handle(Handle(opened, ask(opened, name, control.Describe())))

    @classmethod
    def from_snapshot(
        cls,
        snapshot: str,
        workspace: StrPath | None = None,
        *,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
        idle_timeout: float | None = None,
        home: StrPath | None = None,
    ) -> Self:
        """A copy, with the snapshot's processes, files and options. Its files go into
        `workspace`, which must be empty, or else into one that ends with the sandbox."""
        opened = Home.open(home)
        options = restoring_options(opened, snapshot, workspace, name, labels or {})
        seconds = checked_seconds(idle_timeout, "idle_timeout")
        return cls.from_handle(Handle(opened, control.Start(options, False, seconds)))

    @classmethod
    def from_handle(cls, handle: Handle) -> Self:
        """For Sandtrail's own servers, which have checked the options already."""
        sandbox = cls.__new__(cls)
        sandbox._handle = handle  # noqa: SLF001 (an instance of this very class)
        return sandbox

    @property
    def name(self) -> str:
        return self._handle.start().name

    @property
    def id(self) -> str:
        return self._handle.start().id
