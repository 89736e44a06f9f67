"""Has the rules judge a change that the guard holds."""

import errno
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Final

from sandtrail.model.events import Event
from sandtrail_runner.backends.backend import Backend, Launch
from sandtrail_runner.host.rights import acting_as
from sandtrail_runner.workspace.guard_link import Question
from sandtrail_runner.workspace.places import Places
from sandtrail_runner.workspace.stakes import LOOKED_AT_FIRST, Stakes

if TYPE_CHECKING:
    from sandtrail_runner.recording.gate import Gate

ASK_LATER: Final = -4096  # as in guard.h


@dataclass
class FileJudge:
    launch: Launch
    backend: Backend
    places: Places
    stakes: Stakes
    gate: "Gate | None"
    on_verdict: Callable[[Question, Event, bool], None]  # and whether it is final

    def answer(self, question: Question, *, holds_files: bool) -> int:
        """0, `ASK_LATER`, or a negative errno."""
        paths = [path for path in (question.path, question.new_path) if path]
        may_lose = question.act in ("delete", "write", "rename", "exchange")
        is_telling = may_lose and any(
            re.search(LOOKED_AT_FIRST, path, re.IGNORECASE) and "/node_modules/" not in path
            for path in paths
        )
        if not (holds_files or is_telling):
            return 0
        self.backend.catch_up()
        self.launch.processes.flush()
        for name in (name for path in paths for name in self.places.names_of(path)):
            self.stakes.before_a_change(name)
        try:
            return self._judged(question, self.gate) if holds_files and self.gate else 0
        except OSError as error:  # what cannot be judged is not allowed
            return -(error.errno or errno.EACCES)

    def _judged(self, question: Question, gate: "Gate") -> int:
        from sandtrail_runner.workspace.file_acts import events_for  # start-up time counts

        with acting_as(self.launch.options.caller):
            acts = list(events_for(question, self.places, self.backend))
        for act in acts:
            self.stakes.appraise(act)
            verdict = gate.judge(act, (act.process, act.call, act.span_id))
            refusal = verdict.refusal if verdict else "it ended while a rule held it"
            if refusal or (verdict and verdict.approved):
                act.verdict, act.reason = "blocked" if refusal else "approved", refusal
                self.on_verdict(question, act, verdict is not None)
            if refusal:
                return -errno.EACCES if verdict else ASK_LATER
        return 0
