"""Serves a launched sandbox: its clients' requests, its init's frames, and its end."""

import functools
import time
from typing import TYPE_CHECKING, Final

import msgspec

from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import EFFECT_KINDS, INTAKE_PORT, PROXY_PORT
from sandtrail.model.findings import Finding
from sandtrail.model.rules import RuleSet
from sandtrail.model.text import decode, printable, shorten, storable
from sandtrail.options.policy import system_policy
from sandtrail.protocol import control
from sandtrail.protocol.contexts import ContextRequest, ListContexts
from sandtrail.protocol.frames import Frame
from sandtrail.record.redaction import Redactor
from sandtrail.rules.files import default_rules
from sandtrail_probes.init_protocol import INTAKE_STREAM, PROXY_STREAM, InitFrame
from sandtrail_runner.backends.backend import Launch
from sandtrail_runner.host.cgroups import Cgroups
from sandtrail_runner.host.loop import Channel
from sandtrail_runner.recording.base import Host, Peer, Recording, Replies
from sandtrail_runner.sandbox import launching
from sandtrail_runner.sandbox.calls import Calls
from sandtrail_runner.sandbox.cells import Cells
from sandtrail_runner.sandbox.deadlines import Deadlines
from sandtrail_runner.sandbox.description import describe_sandbox
from sandtrail_runner.sandbox.parts import Parts
from sandtrail_runner.sandbox.states import State, StateMachine
from sandtrail_runner.sandbox.users import Users
from sandtrail_runner.workspace.enforcement import Enforcement

if TYPE_CHECKING:
    from sandtrail_runner.sandbox.background import Background
    from sandtrail_runner.sandbox.browsers import Browsers
    from sandtrail_runner.sandbox.checkout_watch import CheckoutWatch
    from sandtrail_runner.sandbox.children import Children
    from sandtrail_runner.sandbox.intake import Intake
    from sandtrail_runner.sandbox.ports import Ports
    from sandtrail_runner.sandbox.traffic import Traffic

_HELD: Final = (
    "the system's policy paused {name}, so an operator or root must resume it; "
    "you can `sandtrail stop {name}`"
)
_MAX_NOTES: Final = 100
_REFRESH_SECONDS: Final = 0.5
_SAVE_AGAIN_SECONDS: Final = 0.02


class RunningSandbox(Recording):
    """Launches a sandbox, then takes it through the states of `states.py` as clients ask."""

    def __init__(self, request: control.Start, host: Host, peer: Peer | None = None) -> None:
        super().__init__(host)
        self._request = request
        self._states = StateMachine(functools.partial(self._loop.after, 0))
        self._deadlines = Deadlines(self._loop, self._stop)
        self._intake: Intake | None = None
        self._traffic: Traffic | None = None
        self._browsers: Browsers | None = None
        self._children: Children | None = None
        self._checkout: CheckoutWatch | None = None
        self._paused_by: Finding | None = None  # then its parent's resume does not resume it
        self._is_held = False  # by the system's policy; then its user cannot resume it
        self._ends_paused = False
        self._notes: list[str] = []

        options = launching.admitted_options(request, peer, self._home, self._config)
        policy = system_policy(self._home) if options.caller else None
        self._systems_rules = RuleSet(pause=policy.rules.pause if policy else [])
        patterns = [*self._config.redact, *options.redact]
        self._redactor = Redactor(self._home.fingerprint_key(), patterns)
        self._redactor.learn({decode(name): decode(value) for name, value in options.env.items()})
        name = options.name or f"{'box' if request.detached else 'run'}-{self._id[:6]}"
        folder = self._claim(f"{name}@{options.caller.uid}" if options.caller else name)
        self._launch = launch = Launch(
            self._id, options, self._config, self._home, folder, Cgroups(self._id, folder),
            self._loop, self._processes, self._note,
        )  # fmt: skip
        self._cleanup.callback(launch.cgroups.remove)
        launching.prepare(launch, self._redactor, self._cleanup, request.is_for_one_call)
        self._runtime = runtime = launching.Runtime(launch, self._redactor, self._cleanup)
        self._backend, self._init, self._guard = runtime.backend, runtime.init, runtime.guard

        # What follows overlaps with the runtime's start.
        record = describe_sandbox(launch, name, self._backend.runtime)
        record.notes = self._notes
        if self._guard:
            self._guard.on_death = lambda: self._loop.after(0, self._end_unguarded)
            record.keeps_changes = self._guard.keeps_changes
            self._guard.prepare()
        default_rules()  # read now, and remembered
        runtime.await_init()

        if restoring := launch.restoring:
            restoring.describe(record)
        self._open_record(record, self._redactor, options.rules, options)
        if peer:
            self._publish(peer, name)
        if restoring:
            self._writer.write_call(restoring.call_record(record))
        self._writer.sieve.on_finding = self._respond
        self._writer.sieve.lent = options.project.toolchain_prefixes() if options.project else ()
        self._connect_the_parts()

    def _connect_the_parts(self) -> None:
        launch = self._launch
        parts = self._parts = Parts(launch, self._backend, self._init, self._writer, self._redactor)
        self._users = Users(launch, self._serve)
        self._calls = Calls(parts, self._users.known)
        self._cells = Cells(parts, self._calls)
        self._enforcement = enforcement = Enforcement(
            launch, self._backend, self._writer, self._redactor, self._guard, self._tell_callers
        )
        self._calls.guard = self._guard
        self._calls.on_signal = lambda call: enforcement.withdraw(call, "it was interrupted")
        if (access := launch.access) and enforcement.gate:
            from sandtrail_runner.sandbox import traffic  # most have no network

            self._traffic = traffic.Traffic(parts, access, enforcement.gate)
            self._calls.settle = self._traffic.settle
            if not access.namespace:
                self._init.send(Frame(InitFrame.LISTEN, PROXY_PORT))
        if launch.options.children.count:
            from sandtrail_runner.sandbox import children  # start-up time counts

            self._children = children.Children(parts)
        if copy := launch.layout.checkout:
            from sandtrail_runner.sandbox import checkout_watch  # start-up time counts

            self._checkout = checkout_watch.CheckoutWatch(launch, copy)
        if launch.options.disk:
            from sandtrail_runner.workspace.quota import watching  # start-up time counts

            self._cleanup.enter_context(watching(launch, self._end_over_quota))
        self._runtime.on_frame = self._from_init
        if launch.options.intake and not launch.restoring:
            self._init.send(Frame(InitFrame.LISTEN, INTAKE_PORT))

    @functools.cached_property
    def _background(self) -> "Background":
        from sandtrail_runner.sandbox.background import Background  # start-up time counts

        return Background(self._loop, self._serve)

    @functools.cached_property
    def _ports(self) -> "Ports":
        from sandtrail_runner.sandbox.ports import Ports  # start-up time counts

        return Ports(self._loop, self._serve)

    def _tell_callers(self, message: str) -> None:
        self._calls.interrupt(message, is_fatal=False)

    def _respond(self, finding: Finding) -> None:
        rules = self._launch.options.rules
        finding.response = rules.response_to(finding) or finding.response
        message, name = printable(finding.message), self._writer.sandbox.name
        self._is_held |= self._systems_rules.lists("pause", finding.rule, finding.severity)
        if finding.response == "kill" and not self._states.is_ending:
            self._calls.interrupt(f"killed, because {message}", is_fatal=True)
            self._stop(f"killed on the finding {finding.rule}")
        elif finding.response == "pause" and not (self._states.is_ending or self._paused_by):
            self._paused_by = finding
            cure = f"`sandtrail resume {name}` or `sandtrail stop {name}`"
            cure = _HELD.format(name=name) if self._is_held else cure
            self._calls.interrupt(f"paused, because {message}; {cure}", is_fatal=False)
            pause = functools.partial(self._pause_on, finding)
            self._loop.after(0, lambda: self._states.when_steady(pause))  # not amid a batch

    def _end_over_quota(self, message: str) -> None:
        self._note(message)
        self._calls.hit_the_disk_limit()
        self._stop("over its disk quota")

    def _pause_on(self, finding: Finding) -> None:
        if not self._states.is_ending:
            self._paused_by = finding  # again, as a resume from before it may have been waiting
            self._set_paused(True)

    def _note(self, text: str) -> None:
        self._notes.append(shorten(self._redactor.name(text), 2000))
        del self._notes[:-_MAX_NOTES]

    def run(self, starter: Channel) -> Replies:
        starter.on_close = self._owner_left
        if starter.closed:
            starter.on_close()
        self._loop.after(_REFRESH_SECONDS, self._refresh_files)
        return super().run(starter)

    def _end_unguarded(self) -> None:
        """Nothing new can be changed without the guard, but an open file could still be written."""
        if self._guard and not self._guard.is_alive and self._states.state is not State.SAVING:
            self._init.close_when_read()  # the supervisor also ends just after an orderly init

    def _owner_left(self) -> None:
        if not self._request.detached:
            has_parent = self._launch.options.parent
            self._stop("its parent ended" if has_parent else "its owner went away")

    def _refresh_files(self) -> None:
        """People edit files while an agent works. A large workspace is checked less often."""
        started = time.monotonic()
        if self._processes.has_workload and self._states.state is not State.SAVING:
            self._backend.refresh_files(idle=False)
            if self._guard:
                self._guard.refresh()
        delay = max(_REFRESH_SECONDS, 30 * (time.monotonic() - started))
        self._loop.after(delay, self._refresh_files)

    def _host_pids(self) -> list[int]:
        from sandtrail_runner.host.usage import own_descendants  # only a dashboard asks

        return own_descendants()

    def _goes_on(self) -> bool:
        if self._calls.are_active or self._writer.sandbox.state != "running":
            self._deadlines.note_activity()
        else:
            self._deadlines.note_idleness(self._request.idle_timeout)
        return not self._init.closed

    def _finish(self) -> Replies:
        orderly = self._runtime.ended_in_order
        self._states.enter(State.ENDED)
        self._enforcement.close()
        if self._children:
            self._children.finish()
        self._backend.end(self._backend.stop_seconds if orderly else 0)
        if self._ends_paused:
            self._backend.record_the_kill()
            orderly = True
        if self._traffic:
            self._traffic.finish()
        if self._guard:
            self._guard.finish()
        if self._checkout:
            self._checkout.finish()
        failure = None
        if self._guard and self._guard.has_failed:
            failure = (
                f"the guard failed ({self._backend.error_message() or 'it could not write why'}), "
                "so the sandbox was stopped and its record is incomplete; "
                f"see that there is free space in {self._home.path}"
            )
        if self._browsers:
            self._browsers.finish()
        out_of_memory, replies = self._calls.sandbox_ended(failure)
        reason = "out of memory" if out_of_memory and not orderly else self._stop_reason
        if not orderly and not out_of_memory:
            reason = "the sandbox died"
            is_explained = failure or self._backend.explains_its_death
            cause = self._backend.error_message() if is_explained else ""
            why = ": ".join(filter(None, ["the sandbox died unannounced", storable(cause)]))
            self._processes.gap("sandbox_death", why, EFFECT_KINDS)
        if self._intake:
            self._intake.finish()
        return [*replies, *self._close_record(reason or "stopped")]

    def _from_init(self, frame: Frame) -> None:
        if frame.subject & PROXY_STREAM and self._traffic:
            self._traffic.proxy_streams.from_init(frame)
        elif frame.subject & INTAKE_STREAM:
            if not self._intake:
                from sandtrail_runner.sandbox.intake import Intake  # start-up time counts

                self._intake = Intake(self._parts, self._children)
            self._intake.from_init(frame)
        else:
            self._calls.from_init(frame)

    def _serve(self, client: Channel, request: control.Request) -> None:
        if isinstance(request, control.ListApprovals | control.Decide):
            client.send(self._enforcement.about_approvals(request))
        elif isinstance(request, control.Lifetime):
            client.send(self._deadlines.about_the_lifetime(request))
        elif isinstance(request, control.AboutProcesses):
            self._deadlines.note_activity()
            self._background.serve(client, request)
        elif isinstance(request, control.Exec) and request.user not in self._users.known:
            client.hold()
            go_on = functools.partial(self._when_steady, client, request)
            self._users.look_up(request.user or "", request.traceparent, go_on)
        elif isinstance(request, control.Describe) or not self._states.is_busy:
            self._carry_out(client, request)
        else:
            self._when_steady(client, request)

    def _when_steady(
        self, client: Channel, request: control.Request, refusal: str | None = None
    ) -> None:
        def carry_out() -> None:
            if refusal:
                self._reply(client, refusal)
            elif not (client.closed and isinstance(request, control.Exec | control.ConnectPort)):
                self._carry_out(client, request)
                client.release()

        client.hold()  # an exec's input follows its request at once
        self._states.when_steady(carry_out)

    def _carry_out(self, client: Channel, request: control.Request) -> None:
        if self._states.is_ending:
            self._reply(client, "the sandbox is stopping")
        elif isinstance(request, control.Pause):
            self._audit(client, request)
            self._set_paused(True, client)
        elif isinstance(request, control.Resume) and request.is_with_its_parent and self._paused_by:
            self._reply(client, None)
        elif isinstance(request, control.Resume) and self._is_held and self._local_user(client):
            self._reply(client, _HELD.format(name=self._writer.sandbox.name))
        elif isinstance(request, control.Resume):
            self._audit(client, request)
            self._paused_by, self._is_held = None, False
            self._set_paused(False, client)
        elif isinstance(request, control.Claim) and not self._launch.options.caller:
            self._request.detached = request.detached
            self._request.idle_timeout = request.idle_timeout
            self._writer.relabel(request.labels)
            self._set_paused(False, client)
        elif not isinstance(
            request,
            control.Exec | control.ConnectPort | control.Sync | control.Save | ContextRequest,
        ):
            super()._serve(client, request)
        elif self._states.state is State.PAUSED and not isinstance(request, ListContexts):
            name = self._writer.sandbox.name
            self._reply(client, f"{name} is paused; `sandtrail resume {name}` first")
        elif isinstance(request, control.Sync):
            self._sync(client)
        elif isinstance(request, ContextRequest):
            self._cells.serve(client, request)
        elif isinstance(request, control.ConnectPort):
            self._ports.connect(client, request)
        elif isinstance(request, control.Save):
            self._save(client, request.name)
        elif isinstance(request, control.Exec) and request.browser:
            from sandtrail_runner.sandbox import browsers  # start-up time counts

            self._browsers = self._browsers or browsers.Browsers(self._parts, self._calls)
            self._browsers.start(client, request)
        else:
            if self._checkout:
                self._checkout.look()
            (self._calls.start if request.cell is None else self._cells.add)(client, request)

    def _reply(self, client: Channel | None, failure: str | None, **changes: object) -> None:
        if client:
            sandbox = msgspec.structs.replace(self._writer.sandbox, **changes)
            client.send(control.error_frame(failure) if failure else control.reply_frame(sandbox))

    def _save(self, client: Channel, name: str) -> None:
        from sandtrail_runner.backends.snapshots import saving  # start-up time counts

        self._ports.end_the_idle()
        if self._calls.are_ending:
            self._loop.after(_SAVE_AGAIN_SECONDS, lambda: self._serve(client, control.Save(name)))
            return
        sandbox, secrets = self._writer.sandbox, self._redactor.known_values
        source = (self._home, self._launch.options, self._folder, sandbox)
        self._states.enter(State.SAVING)
        try:
            if self._calls.are_running or self._cells.is_busy:
                raise SandtrailError(
                    "a command is running there, or a process, watch or connection of the SDK's; "
                    "take the snapshot when it ends"
                )
            if self._children and self._children.are_running:
                raise SandtrailError("a snapshot cannot hold a sandbox's children; stop them first")
            with saving(*source, name, self._calls.started, secrets) as draft:
                connection = self._backend.save(draft)
                self._processes.flush()
                events = sandbox.events
                if connection:
                    self._runtime.reconnect(connection)
                snapshot = draft.finish(events)
            client.send(control.reply_frame(snapshot))
        except (SandtrailError, OSError) as error:
            client.send(control.error_frame(str(error)))
        self._states.enter(State.RUNNING)

    def _sync(self, client: Channel) -> None:
        """The reply carries only the notes that this sync caused."""
        earlier = {id(note): note for note in self._notes}

        def done(failure: str | None) -> None:
            if self._guard:
                self._guard.checkpoint()
            if new := [note for note in self._notes if id(note) not in earlier]:
                self._writer.write_state(self._writer.sandbox.state)
            self._reply(client, failure, notes=new)
            self._enter(State.RUNNING)

        self._enter(State.SYNCING)
        self._backend.sync(done)

    def _set_paused(self, paused: bool, client: Channel | None = None) -> None:
        def done(failure: str | None) -> None:
            if not failure:
                self._backend.catch_up()
                self._processes.flush()
                if self._guard:
                    self._guard.checkpoint()
                self._writer.write_state("paused" if paused else "running")
                self._calls.set_paused(paused)
                if self._children:
                    self._children.set_paused(paused)
            self._reply(client, failure)
            self._enter(State.PAUSED if self._writer.sandbox.state == "paused" else State.RUNNING)
            if self._states.state is State.STOPPING and self._writer.sandbox.state == "paused":
                self._end_paused()  # the stop came meanwhile

        if paused == (self._writer.sandbox.state == "paused"):
            self._reply(client, None)
        else:
            if paused:
                self._enforcement.withdraw(None, "the sandbox was paused")
            self._enter(State.PAUSING if paused else State.RESUMING)
            self._backend.set_paused(paused, done)

    def _enter(self, state: State) -> None:
        """A sandbox that is ending stays so, whatever the back end still does."""
        if not self._states.is_ending:
            self._states.enter(state)

    def _stop(self, reason: str) -> None:
        if (before := self._states.state) is State.SAVING:
            self._states.when_steady(lambda: self._stop(reason))
        elif not self._states.is_ending:
            self._stop_reason = reason
            self._states.enter(State.STOPPING)
            self._enforcement.close()
            if before is State.PAUSED:
                self._end_paused()
            else:
                self._init.send(Frame(InitFrame.SHUTDOWN))
                self._loop.after(self._backend.stop_seconds, self._init.close)

    def _end_paused(self) -> None:
        """The init could obey only if all else ran too, so the back end kills it as it stands."""
        self._ends_paused = True
        self._loop.after(0, self._init.close)
