"""The gateway's process. Its standard input is a socket to its recorder, and it ends with that."""

import asyncio
import contextlib
import os
import resource
import socket
from pathlib import Path

from pyroute2.netlink.exceptions import NetlinkError

from sandtrail.home.layout import listen_at
from sandtrail.model.errors import SandtrailError
from sandtrail.options.network_policy import Policy, Rule
from sandtrail.protocol.frames import CHUNK_BYTES, FrameReader
from sandtrail_runner.network.gateway import messages
from sandtrail_runner.network.gateway.connection import Rules
from sandtrail_runner.network.gateway.names import Names
from sandtrail_runner.network.gateway.reporter import Reporter
from sandtrail_runner.network.gateway.secrets import Secrets
from sandtrail_runner.network.gateway.server import Server
from sandtrail_runner.network.gateway.upstream import OwnAddresses, Upstream
from sandtrail_runner.network.gateway.wiring import Wiring, wire


def _rules(settings: messages.Settings) -> Rules:
    options, upstream, authority = settings.options, Upstream(), None
    hosts = (*options.inspect, *(secret.host for secret in options.secrets))
    inspected = [Rule.parse(host) for host in hosts]
    policy = Policy([*map(Rule.parse, options.allow), *inspected], options.is_open)
    bundle = upstream.authorities
    if inspected:
        from sandtrail_runner.network.gateway.authority import Authority  # slow to import

        authority = Authority()
        bundle += b"\n" + authority.certificate
    Path(settings.folder, messages.BUNDLE_NAME).write_bytes(bundle)
    secrets = Secrets(options.secrets, settings.placeholder_key)
    names = Names(policy, upstream, asks=settings.asks_about_hosts)
    own, declines = OwnAddresses(), options.declines_model_sockets
    switches = (
        declines,
        settings.checks_connections,
        options.keeps_literals,
        settings.holds_statements,
    )
    return Rules(policy, inspected, secrets, authority, upstream, names, own, *switches)


async def _serve(connection: socket.socket, rules: Rules, ingress: Wiring | socket.socket) -> None:
    reader, writer = await asyncio.open_connection(sock=connection)
    reporter = Reporter(writer)
    server, tasks = Server(rules, reporter), set[asyncio.Task[None]]()
    if isinstance(ingress, Wiring):
        server.serve_transparently(ingress)
    else:
        server.serve_as_a_proxy(ingress)

    async def answer(ping: messages.Ping) -> None:
        await server.settle()
        reporter.say(messages.Ping(ping.number, is_reply=True))

    async def stop() -> None:
        await server.stop()
        reporter.say(messages.Stop())

    async def obey() -> None:
        frames = FrameReader()
        with contextlib.suppress(ConnectionError):
            while data := await reader.read(CHUNK_BYTES):
                for message in map(messages.message_in, frames.feed(data)):
                    if isinstance(message, messages.Judged):
                        reporter.was_judged(message)
                    elif not isinstance(message, messages.Ping):
                        server.spawn(stop(), tasks)
                    elif message.is_reply:
                        reporter.was_heard(message.number)
                    else:
                        server.spawn(answer(message), tasks)
        os._exit(0)

    server.spawn(obey(), tasks)
    server.spawn(server.report_idleness(), tasks)
    await server.has_failed.wait()
    os._exit(1)


def main() -> None:
    settings = messages.first_message(connection := socket.socket(fileno=0))
    assert isinstance(settings, messages.Settings)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    ready = messages.Ready()
    try:
        rules = _rules(settings)
        ready.placeholders = rules.secrets.placeholders
        ingress: Wiring | socket.socket
        if settings.link == "proxy":
            ingress = listen_at(Path(settings.folder, messages.PROXY_SOCKET))
        else:
            ingress = wire(settings.link, settings.tap_owner)
            ready.namespace = f"/proc/{os.getpid()}/fd/{ingress.namespace}"
            ready.looks_like_the_root_namespace = ingress.looks_like_the_root_namespace
    except SandtrailError as error:
        ready.failure = str(error)
    except (OSError, NetlinkError) as error:
        ready.failure = (
            f"cannot give the sandbox a network ({error}); it needs network namespaces, veth or "
            "tun, and nftables with NAT. Without sudo, a proxy is used instead"
        )
    connection.sendall(messages.frame_of(ready).pack())
    if not ready.failure:
        asyncio.run(_serve(connection, rules, ingress))


main()
