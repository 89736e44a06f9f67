"""What every kind of recorder does: hold a name, write a journal, and answer clients."""

import abc
import contextlib
import copy
import functools
import os
import signal
import socket
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Final, NamedTuple

from sandtrail.home.config import load_config
from sandtrail.home.layout import Home, listen_at, public_socket
from sandtrail.model.approvals import Waiting
from sandtrail.model.errors import SandtrailError
from sandtrail.model.records import ActionRecord, SandboxRecord
from sandtrail.model.rules import RuleSet
from sandtrail.model.text import printable, shorten, storable
from sandtrail.options.checks import NAME
from sandtrail.options.sandbox import Caller, SandboxOptions
from sandtrail.protocol import control
from sandtrail.protocol.frames import Frame
from sandtrail.protocol.peers import name_of, uid_of_peer
from sandtrail.record.redaction import Redactor
from sandtrail.rules.files import in_force
from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_runner.host.live_folder import live_folder
from sandtrail_runner.host.loop import Channel, Loop, Timer
from sandtrail_runner.recording.rule_watch import Rights, RuleWatch, distrusting, rights_of
from sandtrail_runner.recording.writer import RecordWriter

if TYPE_CHECKING:
    from sandtrail_runner.host.usage import Meter

_FLUSH_SECONDS: Final = 0.2
_SEAL_SECONDS: Final = 1  # a hub is sent only what is sealed
_MAX_NOTES: Final = 100
Replies = list[Callable[[], None]]  # due once all is cleared up


class Host(NamedTuple):
    loop: Loop
    clients: set[Channel]
    cleanup: contextlib.ExitStack


class Peer(NamedTuple):
    """In system mode: who asked, and the folder of the sockets that users can reach."""

    caller: Caller
    system: Path


class Recording(abc.ABC):
    """Runs the loop for one record. A subclass feeds `_processes`, and says when it ends."""

    _writer: RecordWriter
    _folder: Path

    def __init__(self, host: Host) -> None:
        self._loop, self._clients, self._cleanup = host
        self._home = Home.open()
        self._config = load_config(self._home.config)
        self._id = os.urandom(10).hex()
        self._processes = ProcessTable(self._id)
        self._stop_reason: str | None = None
        self._stoppers: list[Channel] = []
        self._uids = weakref.WeakKeyDictionary[Channel, int]()
        self._flush_timer: Timer | None = None
        self._watch_signals()

    def run(self, starter: Channel) -> Replies:
        starter.send(control.reply_frame(self._writer.sandbox))
        while self._goes_on():
            self._write_events()
            self._loop.turn()
        return self._finish()

    def _write_events(self) -> None:
        self._processes.flush()
        if self._writer.has_unwritten_events and not self._flush_timer:
            self._flush_timer = self._loop.after(_FLUSH_SECONDS, self._flush)

    @abc.abstractmethod
    def _finish(self) -> Replies:
        """Take the last events, and end with `_close_record`."""

    def _goes_on(self) -> bool:
        return not self._stop_reason

    def _stop(self, reason: str) -> None:
        self._stop_reason = self._stop_reason or reason

    def _serve(self, client: Channel, request: control.Request) -> None:
        sandbox = self._writer.sandbox
        if isinstance(request, control.Describe):
            client.send(control.reply_frame(sandbox))
        elif isinstance(request, control.ListApprovals):
            client.send(control.reply_frame(Waiting()))
        elif isinstance(request, control.Report):
            self._store_report(client, request)
        else:
            why = f"Sandtrail did not launch {sandbox.name}; it can only record it, or stop that"
            client.send(control.error_frame(why))

    def _local_user(self, client: Channel) -> str | None:
        """In system mode, who it is, by the kernel's word. None for root and the home's owner."""
        uid = self._uids[client]
        return None if uid in (0, os.geteuid(), self._home.owner.uid) else name_of(uid)

    def _audit(self, client: Channel, order: control.Order) -> None:
        if order.is_by_hand:
            user, verb = self._local_user(client), type(order).__name__.lower()
            who = (user, "user") if user else (self._home.owner.name, "administrator")
            self._writer.write_action(ActionRecord(time.time_ns(), *who, verb, self._id, ""))

    def _store_report(self, client: Channel, report: control.Report) -> None:
        from sandtrail.spans.privacy import Privacy  # start-up time counts
        from sandtrail_runner.recording.reports import store_report

        privacy = Privacy(self._span_redactor, self._config.store_prompts, keep_attributes=False)
        try:
            store_report(report, self._writer, privacy)
        except SandtrailError as error:
            client.send(control.error_frame(str(error)))
        else:
            client.send(control.reply_frame(self._writer.sandbox))

    def _claim(self, name: str) -> Path:
        self._folder = self._cleanup.enter_context(live_folder(self._home, name))
        (self._folder / self._id).touch()  # so that clients can find it by its id
        return self._folder

    def _claim_a_name(self, wanted: str) -> None:
        """For a container, whose own name may be taken here, or be no valid one."""
        for name in (wanted, f"{wanted[:56]}-{self._id[:6]}"):
            with contextlib.suppress(SandtrailError):
                if NAME.fullmatch(name):
                    self._claim(name)
                    return
        self._claim(f"gvisor-{self._id[:6]}")

    def _describe_other(self, backend: str, what: str, labels: dict[str, str]) -> SandboxRecord:
        """The record of something that Sandtrail did not launch."""
        return SandboxRecord(
            id=self._id,
            name=self._folder.name,
            host=self._config.host,
            user=self._home.owner.name,
            started_ns=time.time_ns(),
            backend=backend,
            attached_to=what,
            labels=labels,
        )

    def _tell_callers(self, message: str) -> None:  # noqa: B027
        """Say it on the stderr of the commands that are running, if any can be."""

    def _open_record(
        self,
        record: SandboxRecord,
        redactor: Redactor,
        rules: RuleSet,
        launched: SandboxOptions | None = None,
    ) -> None:
        if left_out := rules.unsupported:
            rest = left_out[3:]
            more = f", and {len(rest)} more that `sandtrail scan` names" if rest else ""
            record.notes.append(f"rules that are not supported: {'; '.join(left_out[:3])}{more}")
        with self._home.owner.acting():
            self._listen(self._home.switch_of(self._id), is_switch=True)
        caller = launched.caller if launched else None
        record.tool_rules = _tool_rules(rules, caller)
        self._span_redactor = redactor
        self._writer = RecordWriter(self._home, record, redactor, in_force(rules))
        if record.recorded and (launched or record.attached_to):
            self._watch_rules(rules, redactor, launched)
        self._processes.sink = self._writer.add
        # A journal that has failed must not fail the cleanup too.
        self._cleanup.callback(setattr, self._processes, "sink", None)
        self._loop.after(_SEAL_SECONDS, self._seal)
        self._listen(self._folder / control.SOCKET_NAME, is_switch=False)

    def _watch_rules(
        self, rules: RuleSet, redactor: Redactor, launched: SandboxOptions | None
    ) -> None:
        """`rules` is kept current, because children, snapshots and containers start from it."""
        rights, writer = Rights(), self._writer
        if launched:
            rules.sources = distrusting(rules.sources, launched, self._home)
            rights = rights_of(launched, self._home, self._config)

        def note(text: str) -> None:
            writer.sandbox.notes.append(shorten(redactor.text(storable(text)), 2000))
            del writer.sandbox.notes[:-_MAX_NOTES]
            writer.write_state(writer.sandbox.state)

        def on_reload(new: RuleSet, change: str) -> None:
            self._processes.flush()  # what has happened is judged by the rules of its time
            rules.rules, rules.sources, rules.disable = new.rules, new.sources, new.disable
            writer.engine.set_rules(in_force(rules))
            writer.sandbox.tool_rules = _tool_rules(rules, rights.caller)
            if change:
                note(f"rules reloaded after event {writer.sandbox.events:,}, from {change}")

        def on_refusal(message: str) -> None:
            note(message)
            self._tell_callers(printable(writer.sandbox.notes[-1]))

        watch = RuleWatch(self._loop, copy.copy(rules), rights, on_reload, on_refusal)
        self._cleanup.callback(watch.close)

    def _listen(self, path: Path, *, is_switch: bool) -> None:
        listener = self._cleanup.enter_context(listen_at(path))
        listener.setblocking(False)
        self._loop.watch(listener.fileno(), lambda: self._accept(listener, is_switch))
        self._cleanup.callback(self._loop.forget, listener.fileno())

    def _publish(self, peer: Peer, name: str) -> None:
        """In system mode, listen also where the user who asked can connect."""
        for known_as in dict.fromkeys((name, self._id)):
            path = public_socket(peer.system, peer.caller.uid, known_as)
            path.parent.mkdir(mode=0o711, exist_ok=True)
            self._listen(path, is_switch=False)
            self._cleanup.callback(path.unlink, missing_ok=True)
            path.chmod(0o600)
            os.chown(path, peer.caller.uid, peer.caller.gid)

    @functools.cached_property
    def _meter(self) -> "Meter":
        from sandtrail_runner.host.usage import Meter  # only a dashboard asks

        return Meter(self._host_pids)

    def _host_pids(self) -> list[int]:
        raise SandtrailError("this sandbox's processes on the host are not known")

    def _close_record(self, reason: str) -> Replies:
        self._processes.flush()
        self._writer.finish(reason)
        stopped = control.reply_frame(self._writer.sandbox)
        return [functools.partial(client.send, stopped) for client in self._stoppers]

    def _seal(self) -> None:
        self._writer.seal()
        self._loop.after(_SEAL_SECONDS, self._seal)

    def _flush(self) -> None:
        self._flush_timer = None
        self._writer.flush()

    def _watch_signals(self) -> None:
        wakeup, notify = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(notify)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)

        def stop() -> None:
            self._loop.forget(wakeup)
            if not hasattr(self, "_writer"):
                raise SandtrailError("the recorder was told to end before it had begun")
            self._stop("signalled")

        self._loop.watch(wakeup, stop)

    def _accept(self, listener: socket.socket, is_switch: bool) -> None:
        try:
            connection, _ = listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        self._clients -= {client for client in self._clients if client.closed}
        client = Channel(self._loop, connection)
        self._clients.add(client)
        self._uids[client] = uid_of_peer(connection)
        client.on_frame = lambda frame: self._take_request(client, frame, is_switch)

    def _take_request(self, client: Channel, frame: Frame, is_switch: bool) -> None:
        client.on_frame = lambda frame: None
        try:
            request = control.parse_request(frame)
            if is_switch and not isinstance(request, control.Switch):
                raise SandtrailError("this socket only measures, decides, pauses and stops")
            if isinstance(request, control.Decide) and not is_switch:
                raise SandtrailError("answer with `sandtrail approve` or `sandtrail deny`")
            if isinstance(request, control.Measure):
                usage = self._meter.usage()
                usage.times_behind = self._processes.times_behind
                client.send(control.reply_frame(usage))
                return
        except SandtrailError as error:
            client.send(control.error_frame(str(error)))
            return
        if isinstance(request, control.Stop):
            self._audit(client, request)
            self._stoppers.append(client)
            self._stop(request.reason if request.reason in control.STOP_REASONS else "stopped")
        else:
            self._serve(client, request)


def _tool_rules(rules: RuleSet, caller: Caller | None) -> str | None:
    if not (rules.rules or rules.disable):
        return None
    from sandtrail.rules.tool_rules import encoded  # start-up time counts

    return encoded(rules, is_a_local_users=caller is not None)
