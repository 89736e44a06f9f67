"""The ways to get a sandbox, which `Sandbox` and `AsyncSandbox` share."""

from collections.abc import Mapping
from typing import Any, Self, Unpack

from sandtrail.home.config import load_config
from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail.options.checks import StrPath, checked_seconds
from sandtrail.options.declaration import Options
from sandtrail.options.resolving import sandbox_options
from sandtrail.options.snapshots import restoring_options
from sandtrail.protocol import control
from sandtrail.protocol.client import ask
from sandtrail.sdk.handle import Handle, LocalHandle


class BaseSandbox:
    _handle: Handle

    def __init__(
        self,
        workspace: StrPath | None = None,
        *,
        idle_timeout: float | None = None,
        home: StrPath | None = None,
        url: str | None = None,
        token: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        """The options are those of `sandtrail create`. The sandbox starts when it is first used,
        and ends with its `with` block, with `stop()`, or with this process.

        The workspace is the current folder. With `url`, the sandbox is on that daemon's machine,
        and its workspace is empty."""
        opened, seconds = Home.open(home), checked_seconds(idle_timeout, "idle_timeout")
        if _is_remote(url, token):
            given = {**options, "workspace": workspace}
            self._handle = _remote(opened, url, token, given, idle_timeout=seconds)
            return
        options.setdefault("lend", True)
        checked = sandbox_options(opened, workspace=workspace, **options)
        self._handle = LocalHandle(opened, control.Start(checked, False, seconds))

    @classmethod
    def connect(
        cls,
        name: str,
        *,
        home: StrPath | None = None,
        url: str | None = None,
        token: str | None = None,
    ) -> Self:
        """A sandbox that is already running. Leaving its `with` block does not stop it."""
        opened = Home.open(home)
        if _is_remote(url, token):
            return cls.from_handle(_remote(opened, url, token, name))
        return cls.from_handle(LocalHandle(opened, ask(opened, name, control.Describe())))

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
        url: str | None = None,
        token: str | None = None,
    ) -> Self:
        """A copy, with the snapshot's processes, files and options. Its files go into
        `workspace`, which must be empty, or else into one that ends with the sandbox."""
        opened, seconds = Home.open(home), checked_seconds(idle_timeout, "idle_timeout")
        if _is_remote(url, token):
            given = {"workspace": workspace, "name": name, "labels": labels}
            return cls.from_handle(
                _remote(opened, url, token, given, snapshot=snapshot, idle_timeout=seconds)
            )
        options = restoring_options(opened, snapshot, workspace, name, labels or {})
        return cls.from_handle(LocalHandle(opened, control.Start(options, False, seconds)))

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


def _is_remote(url: str | None, token: str | None) -> bool:
    """A variable that was not set must not put the sandbox here, with the current folder in it."""
    if not url and (url is not None or token is not None):
        raise SandtrailError("give url= the daemon's address, or leave out both url= and token=")
    return bool(url)


def _remote(
    home: Home, url: str | None, token: str | None, wanted: str | dict[str, Any], **more: Any
) -> Handle:
    """`wanted` is a running sandbox's name, or a new one's options."""
    from sandtrail.sdk.remote_handle import RemoteHandle  # start-up time counts
    from sandtrail.sdk.transport import Transport

    transport = Transport(home, url, load_config(home.config).token if token is None else token)
    if isinstance(wanted, str):
        return RemoteHandle.to_running(transport, wanted)
    return RemoteHandle.to_start(transport, wanted, **more)
