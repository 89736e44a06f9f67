"""The parts that send records elsewhere, as far as the configuration asks for them."""

import contextlib
from typing import Protocol

from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail_collector.investigation.investigator import Investigation
from sandtrail_collector.query.queries import Queries
from sandtrail_collector.services import Services
from sandtrail_collector.sinks.feed.feed import Feed
from sandtrail_collector.sinks.forwarder import Forwarder
from sandtrail_collector.sinks.lag import Lag
from sandtrail_collector.sinks.webhook import Webhook


class Sender(Protocol):
    lag: Lag
    failures: int
    problem: str | None

    def close(self) -> None: ...


class Senders:
    def __init__(
        self,
        home: Home,
        config: Config,
        services: Services,
        investigation: Investigation,
        cleanup: contextlib.ExitStack,
    ) -> None:
        self.by_name: dict[str, Sender] = {}

        def add(name: str, sender: Sender) -> None:
            self.by_name[name] = sender
            cleanup.callback(sender.close)

        def reviewed() -> Queries:
            investigation.reviewed()
            return services.own().queries

        if config.hub:
            add("hub", forwarder := Forwarder(home, config))
            services.needed_by.append(forwarder.still_needs)
        if config.feed:
            add("feed", feed := Feed(home, config, services.own, reviewed))
            services.needed_by.append(feed.still_needs)
        if config.webhook:
            add("webhook", Webhook(home, config, reviewed))
        if config.exports:
            from sandtrail_collector.sinks.otlp.exporter import Exporter  # slow to import

            add("otlp", Exporter(home, config, services.own, reviewed))

    @property
    def problem(self) -> str | None:
        problems = (sender.problem for sender in self.by_name.values())
        return next(filter(None, problems), None)

    @property
    def lag_seconds(self) -> float | None:
        return max((sender.lag.seconds for sender in self.by_name.values()), default=None)

    @property
    def are_needed(self) -> bool:
        """A hub would take an idle daemon's end for silence."""
        return "hub" in self.by_name or any(s.lag.is_behind for s in self.by_name.values())
