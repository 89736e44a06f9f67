"""Starts the senders that the configuration asks for, and sums up how they are doing."""

from contextlib import ExitStack

from sandtrail.home.config import Config
from sandtrail.model.api import ApprovalList
from sandtrail.protocol.approvals import waiting_in
from sandtrail_collector.hub.hub import Hub
from sandtrail_collector.investigation.investigator import Investigation
from sandtrail_collector.services import Database, Services
from sandtrail_collector.sinks.runner import POLL_SECONDS, Sender


class Senders:
    def __init__(
        self,
        config: Config,
        services: Services,
        investigation: Investigation,
        hub: Hub,
        cleanup: ExitStack,
    ) -> None:
        self.by_name: dict[str, Sender] = {}
        home = services.home

        def start(name: str, sender: Sender) -> None:
            self.by_name[name] = sender
            sender.start()
            cleanup.callback(sender.close)

        def database() -> Database:
            investigation.reviewed()
            return services.own()

        def waiting() -> ApprovalList:
            return hub.approvals.added_to(waiting_in(home, POLL_SECONDS))

        # Imported late, because `requests` and OpenTelemetry would slow every daemon's start.
        if config.hub:
            from sandtrail_collector.sinks.forwarder import Forwarder

            start("hub", forwarder := Forwarder(home, config))
            services.needed_by.append(forwarder.still_needs)
        if config.feed:
            from sandtrail_collector.sinks.feed.feed import Feed

            start("feed", feed := Feed(home, config, database))
            services.needed_by.append(feed.still_needs)
        if config.webhook:
            from sandtrail_collector.sinks.webhook import ApprovalWebhook, Webhook

            start("approvals", ApprovalWebhook(home, config, waiting))
            start("webhook", Webhook(home, config, database))
        if config.exports:
            from sandtrail_collector.sinks.otlp.exporter import Exporter

            start("otlp", Exporter(home, config, database))

    @property
    def problem(self) -> str | None:
        problems = (sender.problem for sender in self.by_name.values())
        return next(filter(None, problems), None)

    @property
    def lag_seconds(self) -> float | None:
        return max((sender.lag.seconds for sender in self.by_name.values()), default=None)

    @property
    def are_needed(self) -> bool:
        """Whether an idle daemon must stay: to catch up, or to send its hub heartbeats."""
        return "hub" in self.by_name or any(s.can_catch_up for s in self.by_name.values())
