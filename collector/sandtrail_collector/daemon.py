"""The daemon's process: its lock, its sockets, and when it ends."""

import contextlib
import logging
import os
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Callable
from typing import Final

import uvicorn
from fastapi import FastAPI

import sandtrail
from sandtrail.api_types import DaemonInfo
from sandtrail.config import load_config
from sandtrail.home import Home, listen_at
from sandtrail.listening import Address
from sandtrail.redaction import Redactor
from sandtrail_collector.api.app import Daemon, build_app
from sandtrail_collector.export.webhook import Webhook
from sandtrail_collector.investigation import Investigation
from sandtrail_collector.service.launcher import Launcher
from sandtrail_collector.service.pools import Pools
from sandtrail_collector.services import Services
from sandtrail_collector.span_inbox import SpanInbox
from sandtrail_collector.tokens import Tokens

IDLE_SECONDS: Final = 15 * 60  # after which a daemon that was started on demand ends
_WATCH_SECONDS: Final = 1.0

log = logging.getLogger(__name__)


def serve(home: Home, *, on_demand: bool, tcp: Address | None) -> None:
    """The caller has taken the daemon's lock, and this process has inherited it."""
    os.umask(0o077)
    os.environ.pop(
        "TRACEPARENT", None
    )  # of the command that started it, and of none of its callers
    config = load_config(home.config)
    port, own_socket = tcp.listen() if tcp else None, listen_at(home.daemon_socket)
    # Inserts pass through temporary files, which must be as private as the journals.
    scratch = home.cache / "daemon"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    tempfile.tempdir = str(scratch)

    def shut_down() -> None:
        for server in servers:
            server.should_exit = True

    def describe_daemon() -> DaemonInfo:
        problem = next((part.problem for part in (exporter, feed) if part and part.problem), None)
        lags = [sender.lag.seconds for sender in (exporter, webhook, feed) if sender]
        lag = max(lags, default=None)
        return DaemonInfo(
            os.getpid(), sandtrail.__version__, on_demand, config.exports, problem, lag
        )

    def is_idle() -> bool:
        has_rested = time.monotonic() - services.last_used > IDLE_SECONDS
        return (
            on_demand
            and has_rested
            and not any(s and s.lag.is_behind for s in (exporter, webhook, feed))
        )

    with contextlib.ExitStack() as parts:
        services = parts.enter_context(contextlib.closing(Services(home, config)))
        inbox = parts.enter_context(contextlib.closing(SpanInbox(home, config)))
        investigation = Investigation(
            services, inbox, Redactor(home.fingerprint_key(), config.redact)
        )
        parts.callback(investigation.close)
        exporter = webhook = feed = None
        if config.feed:
            from sandtrail_collector.feed.feed import Feed

            feed = Feed(home, config, services.synced, investigation.reviewed)
            parts.callback(feed.close)
        if config.webhook:
            webhook = Webhook(home, config, investigation.reviewed)
            parts.callback(webhook.close)
        if config.exports:
            from sandtrail_collector.export.exporter import Exporter  # slow to import

            exporter = Exporter(home, config, services.synced, investigation.reviewed)
            parts.callback(exporter.close)
        tokens = parts.enter_context(contextlib.closing(Tokens(home)))
        pools = parts.enter_context(contextlib.closing(Pools(home)))
        if not on_demand:  # or it would never be idle, and never end
            pools.start()
        serving = (services, inbox, investigation, tokens, Launcher(home, config, pools))
        app = build_app(Daemon(*serving, config.token, describe_daemon, shut_down))
        # One each, because TLS is set for a whole server.
        servers = {_server(app, None): own_socket}
        if tcp and port:
            servers[_server(app, tcp)] = port
        threads = [threading.Thread(target=s.run, args=([at],)) for s, at in servers.items()]
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: shut_down())
        threading.Thread(target=_watch, args=(home, is_idle, shut_down), daemon=True).start()
        if not on_demand:
            also = f" and {tcp.url(port)}" if tcp and port else ""
            log.warning("serving %s on %s%s", home.path, home.daemon_socket.name, also)
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()


def _server(app: FastAPI, tcp: Address | None) -> uvicorn.Server:
    settings = uvicorn.Config(
        app,
        log_level="warning",
        proxy_headers=False,
        timeout_graceful_shutdown=5,
        lifespan="off",
        ws="none",
        ssl_certfile=tcp and tcp.certificate,
        ssl_keyfile=tcp and tcp.key,
    )
    return uvicorn.Server(settings)


def _watch(home: Home, is_idle: Callable[[], bool], shut_down: Callable[[], None]) -> None:
    """End when nobody needs the daemon, or when its home has been deleted."""
    with contextlib.suppress(OSError):
        identity = home.daemon_socket.stat().st_ino
        while home.daemon_socket.stat().st_ino == identity and not is_idle():
            time.sleep(_WATCH_SECONDS)
    shut_down()
