"""A sandbox on another machine, whose daemon carries our connections to its recorder."""

import socket
import urllib.parse
from collections.abc import Mapping
from typing import Any, Self

import msgspec

from sandtrail.home.listening import listen_on_an_own_address
from sandtrail.model.account import Account
from sandtrail.model.errors import SandtrailError
from sandtrail.model.records import SandboxRecord
from sandtrail.options.checks import listed
from sandtrail.options.declaration import OPTIONS
from sandtrail.protocol import control
from sandtrail.sdk.handle import Handle, Lifeline, ending_of
from sandtrail.sdk.transport import Transport, segment
from sandtrail.sdk.tunnels import Tunnels


class RemoteHandle(Handle):
    """Made from the body of `POST /sandboxes`, or from the record of a sandbox that runs."""

    def __init__(self, transport: Transport, sandbox: Mapping[str, Any] | SandboxRecord) -> None:
        super().__init__(sandbox if isinstance(sandbox, SandboxRecord) else None)
        self._http, self._tunnels, self._asked = transport, Tunnels(transport), sandbox
        self._forwarded: dict[int, str] = {}

    @classmethod
    def to_start(cls, transport: Transport, options: Mapping[str, Any], **more: Any) -> Self:
        asked = {name: value for name, value in more.items() if value is not None}
        for name, value in options.items():
            if not (option := OPTIONS.get(name)):
                raise TypeError(f"a sandbox has no option {name!r}")
            if value is None or name == "lend":  # nothing is lent there
                continue
            if option.type == list[str]:
                value = listed(value)
            elif option.type == dict[str, str]:
                value = dict(value)
            elif name in ("workspace", "image"):
                (value,) = listed(value)
            if option.api:
                asked[name] = value
            elif value != option.default:
                raise SandtrailError(
                    f"{name}= cannot go with url=; the daemon's templates and policies set that"
                )
        return cls(transport, asked)

    @classmethod
    def to_running(cls, transport: Transport, name: str) -> Self:
        return cls(transport, transport.get(SandboxRecord, f"sandboxes/{segment(name)}"))

    def connection(self) -> socket.socket:
        sandbox = self.start()
        return self._tunnels.to_recorder(f"sandboxes/{sandbox.id}/recorder", ending_of(sandbox))

    def account(self, result: control.CallResult) -> Account:
        return self.client().account_of_call(result)

    def expose(self, port: int) -> str:
        """A daemon without a domain listens on its loopback, so we stand in for it on ours."""
        exposure, name = self._exposure(port), f"sandboxes/{self.start().id}/expose/{port}"
        with self._starting:
            if exposure.is_on_loopback and port not in self._forwarded:
                listener, origin = listen_on_an_own_address()
                self._tunnels.forward(listener, name)
                self._forwarded[port] = origin + urllib.parse.urlsplit(exposure.url).path
        return self._forwarded.get(port, exposure.url)

    def disconnect(self) -> None:
        super().disconnect()
        self._tunnels.stop_forwarding()
        self._forwarded.clear()

    def _launch(self) -> tuple[SandboxRecord, Lifeline]:
        try:
            body = msgspec.json.encode(self._asked)
        except (TypeError, ValueError) as error:
            raise SandtrailError(f"these options cannot be sent: {error}") from error
        answer, lifeline = self._tunnels.hold("sandboxes", body)
        return msgspec.json.decode(answer, type=SandboxRecord), lifeline

    def _transport(self) -> Transport:
        return self._http
