"""Starts a sandbox's gateway, and says what the sandbox needs in order to use it."""

import os
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Final

import msgspec

from sandtrail.home.spawning import python_module
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import PROXY_PORT
from sandtrail.model.rules import UNLISTED_HOST
from sandtrail.options.checks import Mount
from sandtrail.options.sandbox import SandboxOptions
from sandtrail.rules.responses import holds_statements
from sandtrail_runner.network import gateway
from sandtrail_runner.network.gateway import messages
from sandtrail_runner.network.gateway.messages import GATEWAY_ADDRESS

_BUNDLE: Final = "/etc/sandtrail/ca-bundle.pem"
_TRUST_VARIABLES: Final = (
    "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT",
    "NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE",
)  # fmt: skip
_START_SECONDS: Final = 120


@dataclass
class Access:
    process: subprocess.Popen[bytes]
    connection: socket.socket
    namespace: str | None  # None if the sandbox reaches the gateway as a proxy on its loopback
    looks_like_the_root_namespace: bool
    mounts: list[Mount]
    env: dict[bytes, bytes]

    def close(self) -> None:
        self.connection.close()
        self.process.kill()
        self.process.wait()


def start_gateway(
    options: SandboxOptions, folder: Path, tap_owner: int, key: bytes = b""
) -> Access:
    assert options.network
    link = "proxy" if os.geteuid() else options.capabilities.link
    connection, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(python_module(gateway.__name__), stdin=theirs.fileno())
    access = Access(process, connection, None, False, [], {})
    network = msgspec.structs.replace(options.network, keeps_literals=options.sql_literals)
    settings = messages.Settings(network, str(folder), link, tap_owner, key)
    settings.checks_connections = options.rules.responds
    settings.holds_statements = options.rules.responds and holds_statements(options.rules)
    settings.asks_about_hosts = UNLISTED_HOST in options.rules.ask
    try:
        ready = _ask(connection, settings)
    except BaseException:
        access.close()
        raise
    access.namespace = ready.namespace
    access.looks_like_the_root_namespace = ready.looks_like_the_root_namespace
    env = dict(ready.placeholders)
    if (bundle := folder / messages.BUNDLE_NAME).stat().st_size:
        access.mounts.append(Mount(str(bundle), _BUNDLE, read_only=True))
        env |= dict.fromkeys(_TRUST_VARIABLES, _BUNDLE)
    if options.network.inspect or options.network.secrets:
        env["PGCHANNELBINDING"] = (
            "disable"  # it would tie libpq's login to the gateway's certificate
        )
    if link == "proxy":
        proxy = dict.fromkeys(["http_proxy", "https_proxy"], f"http://127.0.0.1:{PROXY_PORT}")
        proxy["no_proxy"] = "localhost,127.0.0.1,::1"
        env |= proxy | {name.upper(): value for name, value in proxy.items()}
        env["NODE_USE_ENV_PROXY"] = "1"
    else:
        for name, text in [
            ("resolv.conf", f"nameserver {GATEWAY_ADDRESS}\n"),
            ("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"),
        ]:
            (folder / name).write_text(text)
            access.mounts.append(Mount(str(folder / name), f"/etc/{name}", read_only=True))
    access.env = {name.encode(): value.encode() for name, value in env.items()}
    return access


def _ask(connection: socket.socket, settings: messages.Settings) -> messages.Ready:
    connection.settimeout(_START_SECONDS)
    connection.sendall(messages.frame_of(settings).pack())
    if not isinstance(ready := messages.first_message(connection), messages.Ready):
        raise SandtrailError("the gateway did not start; see recorder.log in Sandtrail's home")
    if ready.failure:
        raise SandtrailError(ready.failure)
    return ready
