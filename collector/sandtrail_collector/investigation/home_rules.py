"""The rules in the home's folder, as the daemon runs them."""

import logging
import threading
from pathlib import Path

from sandtrail.model.errors import SandtrailError
from sandtrail.model.rules import Rule
from sandtrail.model.text import printable
from sandtrail.rules.files import check_still_supported, load_rules
from sandtrail.rules.sources import stamp_of

log = logging.getLogger(__name__)


class HomeRules:
    """Read again when a file changes. After a broken edit, the earlier rules stay."""

    def __init__(self, folder: Path) -> None:
        self.problem: str | None = None  # as of the last reading
        self._folder, self._lock = folder, threading.Lock()
        self._stamp: str | None = None
        self._rules: list[Rule] | None = None

    def current(self) -> list[Rule] | None:
        """None if they have been broken ever since the daemon started."""
        with self._lock:
            if (stamp := stamp_of(self._folder)) != self._stamp:
                self._stamp = stamp
                self._read()
            return self._rules

    def _read(self) -> None:
        try:
            loaded = load_rules([], usual=self._folder)
            check_still_supported(self._rules or [], loaded)
        except SandtrailError as error:
            meanwhile = "none of them runs" if self._rules is None else "the earlier ones stay"
            self.problem = f"the rules in {self._folder} are broken, so {meanwhile}: {error}"
            log.warning("%s", printable(self.problem))
            return
        self._rules, self.problem = list({rule.id: rule for rule in loaded.rules}.values()), None
        for reason in loaded.unsupported:
            log.warning("a rule is not supported: %s", printable(reason))
