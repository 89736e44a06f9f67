"""The daemon's process: its lock, its sockets, and when it ends."""

import contextlib
import logging
import os
import shutil
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Callable
from typing import Final

import uvicorn

import sandtrail
from sandtrail.api_types import DaemonInfo
from sandtrail.config import load_config
from sandtrail.errors import SandtrailError, describe
from sandtrail.home import Home, listen_at
from sandtrail.redaction import Redactor
from sandtrail_collector.api import build_app
from sandtrail_collector.export.webhook import Webhook
from sandtrail_collector.investigation import Investigation
from sandtrail_collector.services import Services
from sandtrail_collector.span_inbox import SpanInbox

IDLE_SECONDS: Final = 15 * 60  # after which a daemon that was started on demand ends
_WATCH_SECONDS: Final = 1.0

log = logging.getLogger(__name__)


def serve(home: Home, *, on_demand: bool, host: str, port: int | None) -> None:
    """The caller has taken the daemon's lock, and this process has inherited it."""
    os.umask(0o077)
    config = load_config(home.config)
    listeners = [] if port is None else [_listen_on(host, port)]
    listeners.append(listen_at(home.daemon_socket))
    # Inserts pass through temporary files, which must be as private as the journals.
    scratch = home.cache / "daemon"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    tempfile.tempdir = str(scratch)

    def shut_down() -> None:
        server.should_exit = True

    def describe_daemon() -> DaemonInfo:
        problem = exporter.problem if exporter else None
        return DaemonInfo(os.getpid(), sandtrail.__version__, on_demand, config.exports, problem)

    def is_idle() -> bool:
        has_rested = time.monotonic() - services.last_used > IDLE_SECONDS
        return on_demand and has_rested and not any(s and s.is_behind for s in (exporter, webhook))

    with contextlib.ExitStack() as parts:
        services = parts.enter_context(contextlib.closing(Services(home)))
        inbox = parts.enter_context(contextlib.closing(SpanInbox(home, config)))
        investigation = Investigation(
            services, inbox, Redactor(home.fingerprint_key(), config.redact)
        )
        exporter = webhook = None
        if config.webhook:
            webhook = Webhook(home, config, investigation.reviewed)
            parts.callback(webhook.close)
        if config.exports:
            from sandtrail_collector.export.exporter import Exporter  # slow to import

            exporter = Exporter(home, config, services.synced, investigation.reviewed)
            parts.callback(exporter.close)
        app = build_app(
            services,
            inbox,
            investigation,
            token=config.token,
            describe=describe_daemon,
            shut_down=shut_down,
        )
        settings = uvicorn.Config(
            app, log_level="warning", proxy_headers=False, timeout_graceful_shutdown=5
        )
        server = uvicorn.Server(settings)
        # uvicorn raises a signal again once it has stopped, which would skip the clearing up.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: shut_down())
        threading.Thread(target=_watch, args=(home, is_idle, shut_down), daemon=True).start()
        if not on_demand:
            tcp = "" if port is None else " and http://{}:{}".format(*listeners[0].getsockname())
            log.warning("serving %s on %s%s", home.path, home.daemon_socket.name, tcp)
        server.run(listeners)


def _listen_on(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise SandtrailError(
            f"cannot listen on {host}:{port} ({describe(error)}); choose another --port"
        ) from error


def _watch(home: Home, is_idle: Callable[[], bool], shut_down: Callable[[], None]) -> None:
    """End when nobody needs the daemon, or when its home has been deleted."""
    with contextlib.suppress(OSError):
        identity = home.daemon_socket.stat().st_ino
        while home.daemon_socket.stat().st_ino == identity and not is_idle():
            time.sleep(_WATCH_SECONDS)
    shut_down()
