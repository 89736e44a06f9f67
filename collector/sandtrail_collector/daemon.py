"""The daemon's process: its lock, its sockets, and when it ends."""

import logging
import os
import shutil
import signal
import socket
import tempfile
import threading
import time
from typing import Final

import uvicorn

from sandtrail.config import load_config
from sandtrail.errors import SandtrailError, describe
from sandtrail.home import Home, listen_at
from sandtrail_collector.api import build_app
from sandtrail_collector.services import Services

IDLE_SECONDS: Final = 15 * 60  # after which a daemon that was started on demand ends
_WATCH_SECONDS: Final = 1.0

log = logging.getLogger(__name__)


def serve(home: Home, *, on_demand: bool, host: str, port: int | None) -> None:
    """The caller has taken the daemon's lock, and this process has inherited it."""
    os.umask(0o077)
    token = load_config(home.config).token
    listeners = [] if port is None else [_listen_on(host, port)]
    listeners.append(listen_at(home.daemon_socket))
    # Inserts pass through temporary files, which must be as private as the journals.
    scratch = home.cache / "daemon"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    tempfile.tempdir = str(scratch)

    def shut_down() -> None:
        server.should_exit = True

    services = Services(home)
    try:
        app = build_app(services, token=token, on_demand=on_demand, shut_down=shut_down)
        config = uvicorn.Config(
            app, log_level="warning", proxy_headers=False, timeout_graceful_shutdown=5
        )
        server = uvicorn.Server(config)
        # uvicorn raises a signal again once it has stopped, which would skip the clearing up.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: shut_down())
        threading.Thread(target=_watch, args=(services, on_demand, server), daemon=True).start()
        if not on_demand:
            tcp = "" if port is None else " and http://{}:{}".format(*listeners[0].getsockname())
            log.warning("serving %s on %s%s", home.path, home.daemon_socket.name, tcp)
        server.run(listeners)
    finally:
        services.close()


def _listen_on(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise SandtrailError(
            f"cannot listen on {host}:{port} ({describe(error)}); choose another --port"
        ) from error


def _watch(services: Services, on_demand: bool, server: uvicorn.Server) -> None:
    """End when nobody needs the daemon, or when its home has been deleted."""
    own_socket = services.home.daemon_socket
    identity = own_socket.stat().st_ino
    try:
        while own_socket.stat().st_ino == identity:
            if on_demand and time.monotonic() - services.last_used > IDLE_SECONDS:
                break
            time.sleep(_WATCH_SECONDS)
    except OSError:
        pass
    server.should_exit = True
