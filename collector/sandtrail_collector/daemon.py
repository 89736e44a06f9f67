"""The daemon's process: its lock, its sockets, and when it ends."""

import gc
import logging
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Final

import sandtrail
from sandtrail.home.config import load_config
from sandtrail.home.layout import Home, listen_at
from sandtrail.home.listening import Address
from sandtrail.model.api import DaemonInfo, Identity
from sandtrail.record.redaction import Redactor
from sandtrail.record.seals import Signer
from sandtrail_collector.api.app import build_app
from sandtrail_collector.api.parts import Daemon
from sandtrail_collector.api.system_sockets import LocalProtocol, SystemSockets
from sandtrail_collector.hub.hub import Hub
from sandtrail_collector.ingest.span_inbox import SpanInbox
from sandtrail_collector.investigation.investigator import Investigation
from sandtrail_collector.sandboxes.exposing import Exposures
from sandtrail_collector.sandboxes.launcher import Launcher
from sandtrail_collector.sandboxes.pools import Pools
from sandtrail_collector.sandboxes.servers import server_for
from sandtrail_collector.services import Services
from sandtrail_collector.sinks.hub_rules import HubRules
from sandtrail_collector.sinks.senders import Senders
from sandtrail_collector.store.tokens import Tokens

IDLE_SECONDS: Final = 15 * 60  # after which a daemon that was started on demand ends
_WATCH_SECONDS: Final = 1.0
_VISITOR: Final = Identity("(visitor)", "visitor")  # whoever has the URL of an exposed port
_MAX_VISIT_CHARS: Final = 1000

log = logging.getLogger(__name__)


def serve(
    home: Home,
    *,
    on_demand: bool,
    tcp: Address | None,
    e2b: Address | None,
    system: Path | None = None,
) -> None:
    """The caller has taken the daemon's lock, and this process has inherited it."""
    os.umask(0o077)
    gc.freeze()  # an account makes many objects, and each full collection would visit every module
    gc.set_threshold(50_000)
    sys.setswitchinterval(0.001)  # beside a busy thread, each system call waits this long
    os.environ.pop("TRACEPARENT", None)  # of the command that started it, not of its callers
    config = load_config(home.config)
    port, own_socket = tcp.listen() if tcp else None, listen_at(home.daemon_socket)
    e2b_port = e2b.listen() if e2b else None
    # Inserts pass through temporary files, which must be as private as the journals.
    scratch = home.cache / "daemon"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    tempfile.tempdir = str(scratch)

    def shut_down() -> None:
        for server in servers:
            server.should_exit = True

    def describe_daemon() -> DaemonInfo:
        warnings = {
            "rules": investigation.home_rules.problem or hub_rules.problem,
            "retention": services.last_pruned.warning,
        }
        return DaemonInfo(
            os.getpid(), sandtrail.__version__, on_demand, config.exports, senders.problem,
            senders.lag_seconds, Signer(home).public_key,
            {subject: words for subject, words in warnings.items() if words},
        )  # fmt: skip

    def note_visit(sandbox_id: str, line: str) -> None:
        daemon.audit(_VISITOR, "visit", sandbox_id, redactor.head(line, _MAX_VISIT_CHARS))

    def is_idle() -> bool:
        has_rested = time.monotonic() - services.last_used > IDLE_SECONDS
        return on_demand and has_rested and not senders.are_needed

    with ExitStack() as parts:
        services = parts.enter_context(closing(Services(home, config)))
        inbox = parts.enter_context(closing(SpanInbox(home, config, services.load_soon)))
        redactor = Redactor(home.fingerprint_key(), config.redact)
        investigation = parts.enter_context(closing(Investigation(services, inbox, redactor)))
        tokens = parts.enter_context(closing(Tokens(home)))
        pools = parts.enter_context(closing(Pools(home)))
        hub = parts.enter_context(closing(Hub(home, config, inbox, tokens)))
        senders = Senders(config, services, investigation, hub, parts)
        hub_rules = HubRules(services, hub, inbox, investigation.home_rules)
        hub_rules.start()
        parts.callback(hub_rules.close)
        services.needed_by.append(hub_rules.still_needs)
        if not on_demand:  # or it would never be idle, and never end
            pools.start()
        launcher = Launcher(home, config, pools)
        exposures = parts.enter_context(
            closing(Exposures(home, config.expose_url if tcp else None, note_visit))
        )
        serving = (services, inbox, investigation, tokens, launcher, exposures, hub)
        daemon = Daemon(*serving, senders, config, describe_daemon, shut_down)
        app = build_app(daemon)
        # One each, because TLS is set for a whole server.
        servers = {server_for(app, ws="none"): own_socket}
        if tcp and port:
            outer = exposures.in_front_of(app)
            servers[server_for(outer, ssl_certfile=tcp.certificate, ssl_keyfile=tcp.key)] = port
        if e2b and e2b_port:
            from sandtrail_collector.e2b.app import e2b_server  # start-up time counts

            servers[parts.enter_context(e2b_server(daemon, e2b))] = e2b_port
        if system:
            public = parts.enter_context(closing(SystemSockets(home, system, config.max_sandboxes)))
            servers[server_for(app, http=LocalProtocol, ws="none")] = public.api
        threads = [threading.Thread(target=s.run, args=([at],)) for s, at in servers.items()]
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: shut_down())
        threading.Thread(target=_watch, args=(home, is_idle, shut_down), daemon=True).start()
        if not on_demand:
            also = f", for every user at {system}" * bool(system)
            also += f" and {tcp.url(port)}" if tcp and port else ""
            also += f", and E2B's API on {e2b.url(e2b_port)}" if e2b and e2b_port else ""
            log.warning("serving %s on %s%s", home.path, home.daemon_socket.name, also)
        for thread in threads:
            thread.start()
        for thread in threads:
            while thread.is_alive():  # an endless wait would hold a signal that came just before
                thread.join(_WATCH_SECONDS)


def _watch(home: Home, is_idle: Callable[[], bool], shut_down: Callable[[], None]) -> None:
    """End when nobody needs the daemon, or when its home has been deleted."""
    with suppress(OSError):
        identity = home.daemon_socket.stat().st_ino
        while home.daemon_socket.stat().st_ino == identity and not is_idle():
            time.sleep(_WATCH_SECONDS)
    shut_down()
