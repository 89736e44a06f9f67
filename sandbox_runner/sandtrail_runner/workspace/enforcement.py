"""Joins what looks into files and what holds acts to one sandbox's record."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from sandtrail.model.approvals import Waiting
from sandtrail.protocol import control
from sandtrail.protocol.frames import Frame
from sandtrail.record.redaction import Redactor
from sandtrail_runner.backends.backend import Backend, Launch
from sandtrail_runner.recording.writer import RecordWriter
from sandtrail_runner.workspace.guard import Guard
from sandtrail_runner.workspace.stakes import Stakes

if TYPE_CHECKING:
    from sandtrail_runner.recording.gate import Gate


class Enforcement:
    """It arms the guard. There is a gate only if a rule could stop something."""

    def __init__(
        self,
        launch: Launch,
        backend: Backend,
        writer: RecordWriter,
        redactor: Redactor,
        guard: Guard | None,
        say: Callable[[str], None],
    ) -> None:
        self.gate: Gate | None = None
        stakes = Stakes(launch, writer, redactor, guard.hides if guard else lambda path: False)
        rules = launch.options.rules
        if launch.access or rules.block or rules.ask:
            from sandtrail_runner.recording import gate  # start-up time counts

            self.gate = gate.Gate(rules, launch.loop, launch.processes, writer, redactor, say)
            if launch.options.capabilities.works_on_copies and self.gate.holds_files:
                launch.note("in a microVM, `block` and `ask` do not stop changes to files")
        if guard:
            guard.say = say
            guard.attach(backend, writer, stakes, self.gate)

    def withdraw(self, call: str | None, why: str) -> None:
        """A syscall that waits for a person takes no signal, and gVisor cannot pause amid it."""
        if self.gate:
            self.gate.approvals.withdraw(call, why)

    def close(self) -> None:
        if self.gate:
            self.gate.approvals.close("the sandbox ended")

    def about_approvals(self, request: control.ListApprovals | control.Decide) -> Frame:
        if isinstance(request, control.ListApprovals):
            return control.reply_frame(Waiting(self.gate.approvals.waiting if self.gate else []))
        if approval := self.gate and self.gate.approvals.decide(request):
            return control.reply_frame(approval)
        return control.error_frame(f"{request.approval} no longer waits; see `sandtrail approvals`")
