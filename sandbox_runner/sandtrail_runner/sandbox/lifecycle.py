"""The life of a sandbox that Sandtrail launches."""

import os
import socket
import time
from pathlib import Path
from typing import TYPE_CHECKING, Final

import msgspec

from sandtrail.home.layout import public_socket
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import EFFECT_KINDS, INTAKE_PORT, PROXY_PORT
from sandtrail.model.findings import Finding
from sandtrail.model.records import SandboxRecord
from sandtrail.model.text import decode, printable, shorten, storable
from sandtrail.options.sandbox import SandboxOptions, checked_seconds
from sandtrail.protocol import control
from sandtrail.protocol.frames import Frame
from sandtrail.record.redaction import Redactor
from sandtrail.rules.files import default_rules
from sandtrail_probes.init_protocol import INTAKE_STREAM, PROXY_STREAM, Line
from sandtrail_runner.backends.backend import Backend, Launch, own_uid
from sandtrail_runner.host.cgroups import Cgroups
from sandtrail_runner.host.loop import Channel, Timer
from sandtrail_runner.recording.base import Host, Peer, Recording, Replies
from sandtrail_runner.rootfs import kernel_packages
from sandtrail_runner.rootfs.layout import plan_layout
from sandtrail_runner.rootfs.project_mounts import move_mounts_into_the_workspace
from sandtrail_runner.sandbox.calls import Calls
from sandtrail_runner.sandbox.cells import Cells
from sandtrail_runner.sandbox.description import describe_sandbox
from sandtrail_runner.workspace.guard import Guard

if TYPE_CHECKING:
    from sandtrail_runner.network.access import Access
    from sandtrail_runner.sandbox.checkout_watch import CheckoutWatch
    from sandtrail_runner.sandbox.children import Children
    from sandtrail_runner.sandbox.intake import Intake
    from sandtrail_runner.sandbox.traffic import Traffic

_MAX_NOTES: Final = 100
_REFRESH_SECONDS: Final = 0.5


class RunningSandbox(Recording):
    def __init__(self, request: control.Start, host: Host, peer: Peer | None = None) -> None:
        super().__init__(host)
        self._request = request
        self._said: set[int] = set()
        self._idle_timer: Timer | None = None
        self._intake: Intake | None = None
        self._traffic: Traffic | None = None
        self._children: Children | None = None
        self._guard: Guard | None = None
        self._checkout: CheckoutWatch | None = None
        self._switching = False  # between running and paused, or syncing
        self._is_saving = False
        self._is_held = False  # paused on a finding
        self._notes: list[str] = []

        options = request.options = self._admitted(peer)
        patterns = [*self._config.redact, *options.redact]
        self._redactor = Redactor(self._home.fingerprint_key(), patterns)
        self._redactor.learn({decode(name): decode(value) for name, value in options.env.items()})
        name = options.name or f"{'box' if request.detached else 'run'}-{self._id[:6]}"
        folder = self._claim(f"{name}@{options.caller.uid}" if options.caller else name)
        self._launch = self._plan(options, folder)
        self._start_the_runtime()
        record = self._prepare_the_record(name)  # while the runtime starts
        self._await_init()

        if restoring := self._launch.restoring:
            restoring.describe(record)
        self._open_record(record, self._redactor, options.rules)
        if peer:
            self._publish(peer, name)
        if restoring:
            self._writer.write_call(restoring.call_record(record))
        self._writer.on_finding = self._respond
        self._writer.lent = options.project.toolchain_prefixes() if options.project else ()
        self._connect_the_parts()

    def _admitted(self, peer: Peer | None) -> SandboxOptions:
        options = self._request.options
        if peer:
            from sandtrail_runner.admission.local_users import admitted  # start-up time counts

            checked_seconds(self._request.idle_timeout, "idle_timeout")
            return admitted(options, peer.caller, self._home, self._config)
        if self._config.policy is not None and not options.parent:  # as for the API
            from sandtrail.options.policy import system_policy  # start-up time counts
            from sandtrail_runner.admission.ceiling import under_the_ceiling

            if policy := system_policy(self._home):
                under_the_ceiling(options, policy, self._home)
        return options

    def _plan(self, options: SandboxOptions, folder: Path) -> Launch:
        home, config = self._home, self._config
        access = self._start_the_gateway(options, folder) if options.network else None
        mounts, env = (access.mounts, access.env) if access else ([], {})
        may_run_cells = options.snapshot or not self._request.is_for_one_call
        if lends_a_kernel := may_run_cells and kernel_packages.can_lend(options):
            mounts = [*mounts, *kernel_packages.lending_mounts(home)]
        if not options.workspace:  # one that ends with it
            (folder / "workspace").mkdir()
            options.workspace = str(folder / "workspace")
            if options.caller:
                os.chown(options.workspace, options.caller.uid, options.caller.gid)
        restoring = None
        if options.snapshot:
            from sandtrail_runner.backends.snapshots import Restoring  # start-up time counts

            restoring = Restoring(home, options, folder)
            self._redactor.known_values.update(restoring.secrets)
        move_mounts_into_the_workspace(options)
        layout = plan_layout(options, config, home, folder, mounts, env)
        if lends_a_kernel:
            kernel_packages.show_to_commands(home, layout.root)
        for note in options.project.notes if options.project else ():
            self._note(note)
        return Launch(
            self._id, options, config, home, folder, layout, Cgroups(self._id, folder), self._loop,
            self._processes, self._note, access, restoring,
        )  # fmt: skip

    def _start_the_runtime(self) -> None:
        if agent := self._launch.options.agent:
            from sandtrail_probes.attribution.housekeeping import (
                AgentHousekeeping,
            )  # start-up time counts

            self._processes.agent = AgentHousekeeping(agent, self._processes.tool_calls)
        self._backend = _backend_for(self._launch)
        if self._launch.options.needs_the_guard:
            self._launch.guard = self._guard = Guard(self._launch, self._redactor)
            self._guard.on_death = lambda: self._loop.after(0, self._end_unguarded)
            self._cleanup.callback(self._guard.clear_up)
        self._cleanup.callback(self._backend.end, 0)
        self._init = Channel(self._loop, self._backend.start())
        self._init.on_frame = lambda frame: self._said.add(frame.type)
        if self._launch.restoring:
            self._init.send(Frame(Line.HELLO))

    def _prepare_the_record(self, name: str) -> SandboxRecord:
        launch = self._launch
        record = describe_sandbox(launch, name, self._backend.runtime)
        record.notes = self._notes
        if self._guard:
            record.keeps_changes = self._guard.keeps_changes
            self._guard.prepare()
        default_rules()  # read now, and remembered
        return record

    def _connect_the_parts(self) -> None:
        launch = self._launch
        parts = (self._backend, self._init, self._writer, self._redactor)
        self._calls = Calls(launch, *parts)
        self._cells = Cells(launch, self._calls)
        if guard := self._guard:
            guard.say = lambda message: self._calls.interrupt(message, for_good=False)
            guard.attach(self._backend, self._writer)
            self._calls.guard = guard
        if access := launch.access:
            from sandtrail_runner.sandbox import traffic  # most have no network

            self._traffic = traffic.Traffic(launch, access, *parts)
            self._calls.settle = self._traffic.settle
            if not access.namespace:
                self._init.send(Frame(Line.LISTEN, PROXY_PORT))
        if launch.options.children.count:
            from sandtrail_runner.sandbox import children  # start-up time counts

            self._children = children.Children(launch, self._backend, self._writer, self._redactor)
        if copy := launch.layout.checkout:
            from sandtrail_runner.sandbox import checkout_watch  # start-up time counts

            self._checkout = checkout_watch.CheckoutWatch(launch, copy)
        self._init.on_frame = self._from_init
        if launch.options.intake and not launch.restoring:
            self._init.send(Frame(Line.LISTEN, INTAKE_PORT))

    def _publish(self, peer: Peer, name: str) -> None:
        for known_as in dict.fromkeys((name, self._id)):
            path = public_socket(peer.system, peer.caller.uid, known_as)
            path.parent.mkdir(mode=0o711, exist_ok=True)
            self._listen(path, is_switch=False)
            self._cleanup.callback(path.unlink, missing_ok=True)
            path.chmod(0o600)
            os.chown(path, peer.caller.uid, peer.caller.gid)

    def _start_the_gateway(self, options: SandboxOptions, folder: Path) -> "Access":
        from sandtrail_runner.network.access import start_gateway  # most have no network

        assert options.network
        for secret in options.network.secrets:
            self._redactor.learn_secret(secret.name, secret.value, "supplied")
        access = start_gateway(
            options, folder, own_uid(self._id), self._home.secret("placeholder.key")
        )
        self._cleanup.callback(access.close)
        if not access.namespace:
            self._note("without root the gateway is a proxy: only what obeys $https_proxy gets out")
        return access

    def _respond(self, finding: Finding) -> None:
        rules = self._launch.options.rules
        finding.response = rules.response_to(finding)
        message, name = printable(finding.message), self._writer.sandbox.name
        if finding.response == "kill" and not self._stop_reason:
            self._calls.interrupt(f"killed, because {message}", for_good=True)
            self._stop(f"killed on the finding {finding.rule}")
        elif finding.response == "pause" and not (self._stop_reason or self._is_held):
            self._is_held = True
            cure = f"`sandtrail resume {name}` or `sandtrail stop {name}`"
            self._calls.interrupt(f"paused, because {message}; {cure}", for_good=False)
            self._loop.after(0, lambda: None if self._stop_reason else self._switch("paused", None))

    def _note(self, text: str) -> None:
        self._notes.append(shorten(self._redactor.name(text), 2000))
        del self._notes[:-_MAX_NOTES]

    def _await_init(self) -> None:
        timer = self._loop.after(self._backend.start_seconds, self._init.close)
        while Line.HELLO not in self._said and not self._init.closed:
            self._loop.turn()
        timer.cancel()
        if not self._init.closed:
            self._backend.prove_tracing()
            return
        self._backend.end(1)
        if self._backend.memory_kills():
            raise SandtrailError("the sandbox ran out of memory as it started; raise --memory")
        complaint = self._backend.complaint() or "it gave no reason"
        raise SandtrailError(f"the sandbox did not start ({complaint}); try `sandtrail doctor`")

    def run(self, starter: Channel) -> Replies:
        starter.on_close = self._owner_left
        if starter.closed:
            starter.on_close()
        self._loop.after(_REFRESH_SECONDS, self._refresh_files)
        return super().run(starter)

    def _end_unguarded(self) -> None:
        """Nothing new can be changed without the guard, but an open file could still be written."""
        if self._guard and not (self._is_saving or self._guard.is_alive):
            self._init.close_when_read()  # the supervisor also ends just after an orderly init

    def _owner_left(self) -> None:
        if not self._request.detached:
            has_parent = self._launch.options.parent
            self._stop("its parent ended" if has_parent else "its owner went away")

    def _refresh_files(self) -> None:
        """People edit files while an agent works. In a large workspace, it looks less often."""
        started = time.monotonic()
        if self._processes.has_workload and not self._is_saving:
            self._backend.refresh_files(idle=False)
            if self._guard:
                self._guard.refresh()
        self._loop.after(
            max(_REFRESH_SECONDS, 30 * (time.monotonic() - started)), self._refresh_files
        )

    def _host_pids(self) -> list[int]:
        from sandtrail_runner.host.usage import own_descendants  # only a dashboard asks

        return own_descendants()

    def _goes_on(self) -> bool:
        self._mind_idleness()
        return not self._init.closed

    def _finish(self) -> Replies:
        orderly = Line.BYE in self._said
        self._stop_reason = self._stop_reason or "stopped"
        if self._children:
            self._children.finish()
        self._backend.end(self._backend.stop_seconds if orderly else 0)
        if self._traffic:
            self._traffic.finish()
        if self._guard:
            self._guard.finish()
        if self._checkout:
            self._checkout.finish()
        failure = None
        if self._guard and self._guard.has_failed:
            failure = (
                f"the guard failed ({self._backend.complaint() or 'it could not write why'}), so "
                "the sandbox was stopped and its record is incomplete; "
                f"see that there is free space in {self._home.path}"
            )
        out_of_memory, replies = self._calls.sandbox_ended(failure)
        reason = "out of memory" if out_of_memory and not orderly else self._stop_reason
        if not orderly and not out_of_memory:
            reason = "the sandbox died"
            cause = self._backend.complaint()
            if self._launch.options.backend != "firecracker" and not failure:
                cause = ""
            why = ": ".join(filter(None, ["the sandbox died unannounced", storable(cause)]))
            self._processes.gap("sandbox_death", why, EFFECT_KINDS)
        if self._intake:
            self._intake.finish()
        return [*replies, *self._close_record(reason)]

    def _mind_idleness(self) -> None:
        is_idle = not self._calls.are_running and self._writer.sandbox.state == "running"
        if self._idle_timer and not is_idle:
            self._idle_timer.cancel()
            self._idle_timer = None
        elif is_idle and not self._idle_timer and (seconds := self._request.idle_timeout):
            self._idle_timer = self._loop.after(seconds, lambda: self._stop("idle"))

    def _from_init(self, frame: Frame) -> None:
        if frame.type == Line.HELLO:
            self._said.add(frame.type)
        elif frame.type == Line.BYE:
            self._said.add(frame.type)
            self._init.close()
        elif frame.subject & PROXY_STREAM and self._traffic:
            self._traffic.proxy_streams.from_init(frame)
        elif frame.subject & INTAKE_STREAM:
            if not self._intake:
                # slow to import, and often not needed
                from sandtrail_runner.sandbox.intake import Intake

                parts = (self._backend, self._init, self._writer, self._redactor)
                self._intake = Intake(self._launch, *parts, self._children)
            self._intake.from_init(frame)
        else:
            self._calls.from_init(frame)

    def _serve(self, client: Channel, request: control.Request) -> None:
        if self._is_saving:
            self._loop.after(0.01, lambda: self._serve(client, request))
        elif self._stop_reason:
            client.send(control.error_frame("the sandbox is stopping"))
        elif isinstance(request, control.Resume) and request.is_with_its_parent and self._is_held:
            client.send(control.reply_frame(self._writer.sandbox))
        elif isinstance(request, control.Pause | control.Resume):
            self._is_held &= isinstance(request, control.Pause)
            self._switch("paused" if isinstance(request, control.Pause) else "running", client)
        elif isinstance(request, control.Claim) and not self._launch.options.caller:
            self._request.detached = request.detached
            self._request.idle_timeout = request.idle_timeout
            self._writer.relabel(request.labels)
            self._switch("running", client)
        elif not isinstance(request, control.Exec | control.Sync | control.Save):
            super()._serve(client, request)
        elif self._writer.sandbox.state == "paused":
            name = self._writer.sandbox.name
            client.send(control.error_frame(f"{name} is paused; `sandtrail resume {name}` first"))
        elif isinstance(request, control.Sync):
            self._sync(client)
        elif isinstance(request, control.Save):
            self._save(client, request.name)
        else:
            self._start_a_call(client, request)

    def _start_a_call(self, client: Channel, request: control.Exec) -> None:
        if self._checkout:
            self._checkout.look()
        if request.cell is not None:
            self._cells.add(client, request)
        else:
            self._calls.start(client, request)

    def _save(self, client: Channel, name: str) -> None:
        try:
            if self._calls.are_running or self._cells.are_waiting or self._switching:
                raise SandtrailError("a command is running there; take the snapshot when it ends")
            if self._children and self._children.are_running:
                raise SandtrailError("a snapshot cannot hold a sandbox's children; stop them first")
            self._is_saving = self._switching = True
            client.send(control.reply_frame(self._take_a_snapshot(name)))
        except (SandtrailError, OSError) as error:
            client.send(control.error_frame(str(error)))
        finally:
            if self._is_saving:
                self._is_saving = self._switching = False

    def _take_a_snapshot(self, name: str) -> msgspec.Struct:
        from sandtrail_runner.backends import snapshots  # start-up time counts

        sandbox, secrets = self._writer.sandbox, self._redactor.known_values
        with snapshots.saving(self._launch, sandbox, name, self._calls.started, secrets) as saving:
            line = self._backend.save(saving)
            self._processes.hand_over()
            events = sandbox.events
            if line:
                self._greet_again(line)
            return saving.finish(sandbox, events)

    def _greet_again(self, line: socket.socket) -> None:
        self._init.close()
        self._init.open(line)
        self._said.discard(Line.HELLO)
        self._init.send(Frame(Line.HELLO))
        try:
            self._await_init()
        except SandtrailError:
            self._init.close()
            raise

    def _sync(self, client: Channel) -> None:
        """The reply's notes are only those that this caused."""

        def done(failure: str | None) -> None:
            self._switching = False
            if self._guard:
                self._guard.checkpoint()
            new = [note for note in self._notes if id(note) not in earlier]
            if new:
                self._writer.write_state(self._writer.sandbox.state)
            reply = control.reply_frame(msgspec.structs.replace(self._writer.sandbox, notes=new))
            client.send(control.error_frame(failure) if failure else reply)

        if self._switching:
            self._loop.after(0.01, lambda: self._serve(client, control.Sync()))
        else:
            self._switching, earlier = True, {id(note): note for note in self._notes}
            self._backend.sync(done)

    def _switch(self, state: str, client: Channel | None) -> None:
        def done(failure: str | None) -> None:
            self._switching = False
            if not failure and self._writer.sandbox.state != state:
                self._backend.catch_up()
                self._processes.hand_over()
                if self._guard:
                    self._guard.checkpoint()
                self._writer.write_state(state)
                self._calls.set_paused(state == "paused")
                if self._children:
                    self._children.set_paused(state == "paused")
            if client:
                sandbox = self._writer.sandbox
                client.send(
                    control.error_frame(failure) if failure else control.reply_frame(sandbox)
                )

        if self._switching:
            self._loop.after(0.01, lambda: self._switch(state, client))
        elif self._writer.sandbox.state == state:
            done(None)
        else:
            self._switching = True
            self._backend.set_paused(state == "paused", done)

    def _stop(self, reason: str) -> None:
        if self._is_saving:
            self._loop.after(0.01, lambda: self._stop(reason))
        elif not self._stop_reason:
            self._stop_reason = reason
            self._init.send(Frame(Line.SHUTDOWN))
            self._switch("running", None)
            self._loop.after(self._backend.stop_seconds, self._init.close)


def _backend_for(launch: Launch) -> Backend:
    """Only the chosen one is imported, as start-up time counts."""
    if launch.options.backend == "bubblewrap":
        from sandtrail_runner.backends.bubblewrap import Bubblewrap

        return Bubblewrap(launch)
    if launch.options.backend == "firecracker":
        from sandtrail_runner.backends.firecracker.backend import Firecracker

        return Firecracker(launch)
    from sandtrail_runner.backends.gvisor.backend import Gvisor

    return Gvisor(launch)
