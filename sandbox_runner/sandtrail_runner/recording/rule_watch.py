"""Notices that a running sandbox's rule files have changed, and reads them again."""

import functools
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Final, NamedTuple

import msgspec

from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError, describe
from sandtrail.model.rule_sources import RuleSource
from sandtrail.model.rules import RuleSet
from sandtrail.options.sandbox import Caller, SandboxOptions
from sandtrail.rules.files import first_few
from sandtrail.rules.sources import folder_that_controls, stamp_of
from sandtrail_runner.host.loop import Loop
from sandtrail_runner.host.rights import acting_as

if TYPE_CHECKING:
    from sandtrail_runner.recording.rule_reader import Outcome, Reading

CHECK_SECONDS: Final = 0.5
_MAX_UNSUPPORTED: Final = 10_000
_SETTLE_SECONDS: Final = 0.2  # an editor may empty a file before it writes it


class Rights(NamedTuple):
    caller: Caller | None = None  # whose rights read the sources that are not the system's
    system_disables: Collection[str] | None = None  # None without a system policy


def rights_of(options: SandboxOptions, home: Home, config: Config) -> Rights:
    if config.policy is None:
        return Rights(options.caller)
    from sandtrail.options.policy import system_policy  # start-up time counts

    policy = system_policy(home)
    return Rights(options.caller, policy.rules.disable if policy else ())


def distrusting(sources: list[RuleSource], options: SandboxOptions, home: Home) -> list[RuleSource]:
    """A sandbox must not weaken its own rules, or its children's, which inherit these sources."""
    lent = options.project.lent() if options.project else {}
    writable = [
        options.workspace,
        *(mount.source for mount in options.mounts if not mount.read_only),
        *(path for path, access in lent.items() if access == "writable"),
        *([str(home.home_of_agent(options.agent.name).parent)] if options.agent else []),
    ]
    return [
        msgspec.structs.replace(source, distrusted=tuple(sorted({*source.distrusted, *writable})))
        for source in sources
    ]


class RuleWatch:
    """Polls, because a source may not exist yet, be behind links, or be on a network drive."""

    def __init__(
        self,
        loop: Loop,
        rules: RuleSet,
        rights: Rights,
        on_reload: Callable[[RuleSet, str], None],
        on_refusal: Callable[[str], None],
    ) -> None:
        self._loop, self._rules, self._rights = loop, rules, rights
        self._on_reload, self._on_refusal = on_reload, on_refusal
        self._last_seen: dict[int, str] = {}  # stamps, by the source's index
        self._tried: dict[int, str] = {}
        self._said: dict[int, str] = {}
        self._reading: Reading | None = None
        self._timer = loop.after(CHECK_SECONDS, self._check)

    def close(self) -> None:
        self._timer.cancel()
        if self._reading:
            self._reading.close()

    def _caller_for(self, source: RuleSource) -> Caller | None:
        return None if source.is_the_systems else self._rights.caller

    def _check(self) -> None:
        started, pause = time.monotonic(), CHECK_SECONDS
        for index, source in enumerate(self._rules.sources):
            with acting_as(self._caller_for(source)):
                stamp = stamp_of(Path(source.path))
            has_settled, self._last_seen[index] = self._last_seen.get(index) == stamp, stamp
            if stamp == self._tried.get(index, source.stamp):
                continue
            if has_settled and not self._reading:
                self._tried[index] = stamp
                self._read(index, source)
            pause = _SETTLE_SECONDS
        # A large folder is checked less often.
        self._timer = self._loop.after(max(pause, 20 * (time.monotonic() - started)), self._check)

    def _read(self, index: int, source: RuleSource) -> None:
        from sandtrail_runner.recording.rule_reader import Reading  # start-up time counts

        caller = self._caller_for(source)
        with acting_as(caller):
            folder = folder_that_controls(Path(source.path), source.distrusted)
        if folder:
            self._refuse(index, f"a sandbox can write in {folder}; keep rules outside it")
            return
        try:
            self._reading = Reading(
                self._loop, source, caller, functools.partial(self._take, index)
            )
        except OSError as error:
            self._refuse(index, describe(error))

    def _take(self, index: int, found: "Outcome") -> None:
        from sandtrail.rules.reloading import difference, reloaded  # start-up time counts

        self._reading, before = None, self._rules
        try:
            if isinstance(found, str):
                raise SandtrailError(found)
            self._rules = reloaded(before, index, found, self._rights.system_disables)
        except SandtrailError as error:
            self._refuse(index, str(error))
            return
        was_refused = self._said.pop(index, None)
        # Another source may have been refused for a rule that has moved to this one.
        self._tried.clear()
        change = difference(before, self._rules) or ("as they were" if was_refused else "")
        if left_out := [reason for reason in found.unsupported if reason not in before.unsupported]:
            self._rules.unsupported = [*before.unsupported, *left_out][-_MAX_UNSUPPORTED:]
            change = f"{change or 'as they were'}; not supported: {first_few(left_out, '; ')}"
        self._on_reload(self._rules, change and f"{before.sources[index].path} ({change})")

    def _refuse(self, index: int, reason: str) -> None:
        if self._said.get(index) != reason:
            self._said[index], path = reason, self._rules.sources[index].path
            self._on_refusal(f"{path} has changed, but its earlier rules stay in force: {reason}")
