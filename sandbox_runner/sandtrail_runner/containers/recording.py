"""Records one container from its `create` to its end, and serves the engine's other verbs."""

import contextlib
import importlib.util
import json
import os
import shutil
import socket
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Final, NamedTuple

import msgspec

from sandtrail.home.layout import listen_at
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import EFFECT_KINDS, Event
from sandtrail.model.findings import Finding
from sandtrail.model.records import SandboxRecord
from sandtrail.model.text import shorten, storable
from sandtrail.protocol import control
from sandtrail.protocol.frames import Frame
from sandtrail.protocol.peers import pid_of_peer
from sandtrail.record.redaction import Redactor
from sandtrail.rules.files import default_rules
from sandtrail_runner.backends.backend import Launch
from sandtrail_runner.containers import engine_link
from sandtrail_runner.containers.admitting import admitted_options
from sandtrail_runner.containers.backend import EnginesGvisor
from sandtrail_runner.containers.bundle import Bundle, Command
from sandtrail_runner.containers.command_line import CommandLine
from sandtrail_runner.containers.commands import Commands, Expected
from sandtrail_runner.containers.health_checks import HealthChecks
from sandtrail_runner.containers.identity import Identity
from sandtrail_runner.containers.looked_up import LookedUp
from sandtrail_runner.containers.pausing import Pausing
from sandtrail_runner.host.cgroups import Cgroups
from sandtrail_runner.host.loop import Channel
from sandtrail_runner.recording.base import Host, Recording, Replies
from sandtrail_runner.rootfs.layout import Layout
from sandtrail_runner.sandbox.description import describe_sandbox, repository_and_commit
from sandtrail_runner.workspace.enforcement import Enforcement
from sandtrail_runner.workspace.guard import Guard

_MAX_NOTES: Final = 100
_ENDING_SIGNALS: Final = ("9", "15")  # as engines spell SIGKILL and SIGTERM
_REFRESH_SECONDS: Final = 0.5
_EPOCH_SECONDS: Final = 5  # its first command may never end, and `diff` should not wait for that


class Creation(NamedTuple):
    asked: CommandLine
    bundle: Bundle
    identity: Identity
    shared: Path  # the folder through which the later verbs find the recorder
    streams: Sequence[int]  # the container's standard ones


class ContainerRecording(Recording):
    """The engine owns the container's life. The sandbox dies with this process."""

    def __init__(self, host: Host, creation: Creation, pausing: Pausing | None = None) -> None:
        super().__init__(host)
        asked, self._bundle, identity, shared, streams = creation
        self._has_ended = False
        self._notes = [identity.note] if identity.note else []
        self._epoch_began = time.monotonic()
        self._links: set[Channel] = set()  # to the verbs that are under way
        self._claim_a_name(identity.name)
        self._redactor = Redactor(self._home.fingerprint_key(), self._config.redact)
        self._launch = launch = self._plan(identity)
        launch.guard = self._guard = self._make_the_guard()
        if self._guard:
            self._cleanup.callback(self._guard.clean_up)
        self._backend = backend = self._make_the_backend(asked)
        self._cleanup.callback(backend.end, 0)
        self._pausing = pausing or Pausing(backend)
        shutil.rmtree(shared, ignore_errors=True)  # of its last start, if the engine was killed
        shared.mkdir(mode=0o700, parents=True)
        await_creation = backend.create(streams, shared)
        os.chdir("/")

        # This overlaps with runsc's start.
        record = self._describe(asked.container, identity)
        if self._guard:
            self._guard.prepare()
        default_rules()  # read now, and remembered
        await_creation()

        self._open_record(record, self._redactor, launch.options.rules, launch.options)
        self._connect_the_parts(identity)
        self._listen_to_the_engine(shared / engine_link.SOCKET)

    def _plan(self, identity: Identity) -> Launch:
        (empty := self._folder / "empty").mkdir()
        bundle, home, user = self._bundle, self._home, self._bundle.command.user
        options = admitted_options(bundle, identity.labels, home, self._config, empty, self._note)
        launch = Launch(
            self._id, options, self._config, home, self._folder, Cgroups(self._id, self._folder),
            self._loop, self._processes, self._note, empty_folder=str(empty),
        )  # fmt: skip
        launch.layout = Layout(
            bundle.root, bundle.binds, user.uid, user.gid, env={}, host_path=None, layers=[],
            links={}, folders=[], checkout=None, pinned={},
        )  # fmt: skip
        return launch

    def _make_the_backend(self, asked: CommandLine) -> EnginesGvisor:
        return EnginesGvisor(self._launch, self._bundle, asked)

    @property
    def _needs_a_guard(self) -> bool:
        options = self._launch.options
        has_work = options.hides or not all(mount.read_only for mount in options.mounts)
        return has_work and options.needs_the_guard

    def _make_the_guard(self) -> Guard | None:
        return Guard(self._launch, self._redactor) if self._needs_a_guard else None

    def _describe(self, container_id: str, identity: Identity) -> SandboxRecord:
        launch = self._launch
        launch.options.labels = identity.labels_to_keep(container_id)
        record = describe_sandbox(launch, self._folder.name, self._backend.runtime)
        record.image, record.notes = identity.image and storable(identity.image), self._notes
        record.network = ["the engine's network"]
        record.keeps_changes = (
            self._guard.keeps_changes if self._guard else launch.options.keeps_changes
        )
        if record.workspace == launch.empty_folder:
            record.workspace = ""
            if project := self._bundle.source_of(self._bundle.command.cwd):
                record.repository, record.commit = repository_and_commit(project, None)
        return record

    def _connect_the_parts(self, identity: Identity) -> None:
        launch, backend, writer = self._launch, self._backend, self._writer
        shared = (launch, backend, writer, self._redactor, self._guard)
        self._enforcement = Enforcement(*shared, self._tell_callers)
        is_in_a_pod = engine_link.ROLE_IN_A_POD in self._bundle.annotations
        checks = HealthChecks(identity.health_check, is_in_a_pod=is_in_a_pod)
        self._commands = Commands(*shared, checks)
        self._names = self._watch_lookups()
        self._pausing.containers.append(self)
        self._cleanup.callback(self._pausing.containers.remove, self)
        self._processes.sink, writer.sieve.on_finding = self._take_events, self._respond
        backend.on_its_end = lambda: setattr(self, "_has_ended", True)
        self._loop.after(_REFRESH_SECONDS, self._refresh_files)
        # A node's copy of the runtime has no daemon: that one is in the DaemonSet's pod.
        if self._config.sends_records and importlib.util.find_spec("sandtrail_collector"):
            from sandtrail.home import daemon_control  # start-up time counts

            daemon_control.start_unless_running(self._home)

    def _watch_lookups(self) -> LookedUp | None:
        if not self._bundle.has_its_own_network:
            return None  # other programs' lookups would be seen too
        names = LookedUp(self._backend.pid, self._bundle.source_of("/etc/resolv.conf"))
        self._loop.watch(names.socket.fileno(), names.read)
        return names

    def _take_events(self, events: list[Event]) -> None:
        self._commands.see(events)
        if self._names:
            self._names.name_the_hosts(events)
        self._writer.add(events)

    def _write_events(self) -> None:
        super()._write_events()
        self._commands.conclude_what_exited()

    def _note(self, text: str) -> None:
        self._notes.append(shorten(self._redactor.name(text), 2000))
        del self._notes[:-_MAX_NOTES]

    def _refresh_files(self) -> None:
        started = time.monotonic()
        if self._processes.has_workload:
            self._backend.refresh_files(idle=False)
            is_due = started - self._epoch_began > _EPOCH_SECONDS
            self._epoch_began = started if is_due else self._epoch_began
            if self._guard:
                self._guard.refresh(ends_the_epoch=is_due)
        delay = max(_REFRESH_SECONDS, 30 * (time.monotonic() - started))
        self._loop.after(delay, self._refresh_files)

    def _listen_to_the_engine(self, path: Path) -> None:
        listener = self._cleanup.enter_context(listen_at(path))
        listener.setblocking(False)
        self._loop.watch(listener.fileno(), lambda: self._accept_a_verb(listener))

    def _accept_a_verb(self, listener: socket.socket) -> None:
        """A verb's process says what it is about to run, and then how that went."""
        try:
            connection, _ = listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        link = Channel(self._loop, connection)
        about: dict[str, Any] = {"pid": pid_of_peer(connection)}

        def take(frame: Frame) -> None:
            about.update(json.loads(frame.payload))
            failure, is_done = None, False
            try:
                if "status" not in about:
                    link.on_close = lambda: None  # while the verb may be carried out here
                    is_done = self._before(about)
                elif about["verb"] == "delete" and not about["status"]:
                    self._has_ended = True
                    return  # it is answered by the link's end
                if is_done or "status" in about:
                    self._after(about["verb"], about.get("status", 0), about.pop("expected", None))
            except SandtrailError as error:
                failure = str(error)
            answer = {"failure": failure, "is_done": is_done}
            link.send(engine_link.frame_of(**answer, ended_paused=self._pausing.ended_paused))
            link.on_close = closed
            if link.closed:
                closed()

        def closed() -> None:
            self._links.discard(link)
            if expected := about.pop("expected", None):  # it was killed, or it failed here
                self._commands.runsc_returned(expected)

        link.on_frame, link.on_close = take, closed
        self._links.add(link)

    def _before(self, about: dict[str, Any]) -> bool:
        """Returns whether the verb has been carried out here."""
        if (verb := about["verb"]) == "start":
            about["expected"] = self._commands.expect(self._bundle.command, None)
        elif verb == "exec":
            command = Command.read(about["process"])
            about["expected"] = self._commands.expect(command, Path(about["pid_file"]))
        elif verb == "kill" and self._ends_the_pause(about.get("signal")):
            self._stop("its engine stopped it while it was paused")
            return True
        elif verb == "resume" and self._stop_reason:  # Docker follows its signal with that
            return True
        else:
            self._pausing.withdraw(f"the engine gave `{verb}`")
        return self._backend.take_over(verb)

    def _ends_the_pause(self, signal: str | None) -> bool:
        is_paused = self._writer.sandbox.state == "paused"
        return self._pausing.is_unknown_to_the_engine or (is_paused and signal in _ENDING_SIGNALS)

    def _after(self, verb: str, status: int, expected: Expected | None) -> None:
        if expected:
            self._commands.runsc_returned(expected)
        if status:
            return  # runsc has said why
        if verb == "pause" or (verb == "resume" and not self._stop_reason):
            self._pausing.note(self, self._backend, verb == "pause")
        if verb == "start" and not self._backend.decoder.has_started:
            failure = f"{self._backend.runtime} started the container without working tracing"
            self._processes.gap("blind_spot", failure, EFFECT_KINDS)
            self._stop("it was not traced")
            cure = "use a runsc that the manual lists as tested"
            raise SandtrailError(f"{failure}, so it was killed; {cure}")

    def withdraw(self, why: str) -> None:
        self._enforcement.withdraw(None, why)

    def stop(self, reason: str) -> None:
        self._stop(reason)

    def note_the_state(self, paused: bool) -> None:
        self._backend.catch_up()
        self._processes.flush()
        self._writer.write_state("paused" if paused else "running")

    def _respond(self, finding: Finding) -> None:
        finding.response = self._launch.options.rules.response_to(finding) or finding.response
        if finding.response == "kill":
            self._commands.note_a_kill()
            self._loop.after(0, lambda: self._stop(f"killed on the finding {finding.rule}"))
        elif finding.response == "pause":
            self._loop.after(0, lambda: self._set_paused(True, None))

    def _set_paused(self, paused: bool, client: Channel | None) -> None:
        def done(failure: str | None) -> None:
            if client:
                reply = control.reply_frame(self._writer.sandbox)
                client.send(control.error_frame(failure) if failure else reply)

        if self._stop_reason:  # a pause would keep it from dying
            done("the container is being stopped")
        elif paused:
            self._pausing.pause(self, done)
        else:
            self._pausing.resume(done)

    def _serve(self, client: Channel, request: control.Request) -> None:
        if isinstance(request, control.ListApprovals | control.Decide):
            client.send(self._enforcement.about_approvals(request))
        elif isinstance(request, control.Pause | control.Resume):
            self._audit(client, request)
            self._set_paused(isinstance(request, control.Pause), client)
        elif isinstance(request, control.Sync):
            if self._guard:
                self._guard.checkpoint()
            sandbox = msgspec.structs.replace(self._writer.sandbox, notes=[])
            client.send(control.reply_frame(sandbox))
        elif isinstance(request, control.Describe):
            super()._serve(client, request)
        else:
            name = self._writer.sandbox.name
            client.send(control.error_frame(f"{name} is a container; use its engine for that"))

    def _host_pids(self) -> list[int]:
        import psutil  # only a dashboard asks

        with contextlib.suppress(psutil.Error):
            below = psutil.Process(self._backend.pid).children(recursive=True)
            return [self._backend.pid, *(process.pid for process in below)]
        return []

    def _stop(self, reason: str) -> None:
        """A container cannot go on unrecorded."""
        if not self._stop_reason:
            self._stop_reason = reason
            self._enforcement.close()
            self._pausing.kill(self._backend)

    def _goes_on(self) -> bool:
        return not self._has_ended

    def _finish(self) -> Replies:
        self._enforcement.close()
        self._backend.end(0)
        if self._guard:
            self._guard.finish()
        decoder, reason = self._backend.decoder, self._stop_reason or "stopped"
        if self._pausing.ended_paused:
            self._backend.record_the_kill()
        elif decoder.has_started and not decoder.has_exited:
            reason = "the sandbox died"
            why = "the sandbox died unannounced, as it does when it runs out of memory"
            self._processes.gap("sandbox_death", why, EFFECT_KINDS)
        self._commands.finish()
        return self._close_record(reason)
