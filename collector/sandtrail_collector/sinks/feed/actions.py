"""The operators' actions that are due. Each is ticked off alone, since they come in any order."""

from collections.abc import Iterator

from sandtrail.evidence import ocsf
from sandtrail.model.records import ActionRecord
from sandtrail_collector.sinks.feed.progress import Progress, Shipment
from sandtrail_collector.sinks.feed.scan import Survey
from sandtrail_collector.store.clickhouse import Store

_SENT = "action"


class ActionBacklog:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._survey = Survey(
            ActionRecord, "SELECT * FROM actions", "time_ns", "user, role, action, subject, detail"
        )

    def due(self, store: Store) -> list[ActionRecord]:
        return sorted(self._survey.due(store, self._is_due), key=lambda action: action.time_ns)

    def shipments(self, actions: list[ActionRecord]) -> Iterator[Shipment]:
        for action in actions:
            yield Shipment.of(ocsf.of_action(action), {(_SENT, ocsf.action_uid(action)): 1})

    def _is_due(self, action: ActionRecord) -> bool:
        return self._progress.of(_SENT, ocsf.action_uid(action)) is None
