"""The parts of the daemon that the routes work with."""

import asyncio
import functools
import time
from collections.abc import Callable
from dataclasses import dataclass

from sandtrail import AsyncSandbox
from sandtrail.home.config import Config
from sandtrail.model.api import DaemonInfo, Identity
from sandtrail.model.records import ActionRecord
from sandtrail.record.journal import Kind
from sandtrail_collector.api.reads import ReadLog
from sandtrail_collector.hub.hub import Hub
from sandtrail_collector.ingest.span_inbox import SpanInbox
from sandtrail_collector.investigation.investigator import Investigation
from sandtrail_collector.sandboxes.exposing import Exposures
from sandtrail_collector.sandboxes.launcher import Launcher
from sandtrail_collector.services import Services
from sandtrail_collector.sinks.senders import Senders
from sandtrail_collector.store.tokens import Tokens


@dataclass
class Daemon:
    services: Services
    inbox: SpanInbox
    investigation: Investigation
    tokens: Tokens
    launcher: Launcher
    exposures: Exposures
    hub: Hub
    senders: Senders
    config: Config
    describe: Callable[[], DaemonInfo]
    shut_down: Callable[[], None]

    @functools.cached_property
    def reads(self) -> ReadLog:
        return ReadLog(self.inbox, self.services.home.owner.name)

    async def reach(self, ref: str, caller: Identity) -> AsyncSandbox:
        return AsyncSandbox.from_handle(await asyncio.to_thread(self.launcher.reach, ref, caller))

    def audit(self, caller: Identity, action: str, subject: str, detail: str = "") -> None:
        """Journal who did what."""
        record = ActionRecord(time.time_ns(), caller.name, caller.role, action, subject, detail)
        self.inbox.keep(Kind.ACTIONS, [record])
