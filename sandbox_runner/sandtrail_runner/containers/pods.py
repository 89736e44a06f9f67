"""Records a pod. Its pause container's recorder also keeps the record of each other container."""

import contextlib
import functools
import gc
import io
import os
from collections.abc import Callable
from typing import Any, Final, NamedTuple

from sandtrail.model.errors import SandtrailError, describe
from sandtrail_probes.linux import pidfd_getfd, pidfd_open
from sandtrail_runner.containers.backend import KILL_SECONDS
from sandtrail_runner.containers.bundle import Bundle
from sandtrail_runner.containers.command_line import CommandLine
from sandtrail_runner.containers.identity import identify_in_a_pod
from sandtrail_runner.containers.looked_up import LookedUp
from sandtrail_runner.containers.pausing import Pausing
from sandtrail_runner.containers.pod_backends import MembersGvisor, PodsGvisor
from sandtrail_runner.containers.pod_guard import MemberGuard, PodGuard
from sandtrail_runner.containers.recording import ContainerRecording, Creation
from sandtrail_runner.host.loop import Loop, Scope
from sandtrail_runner.recording.base import Host, Replies

MAX_CONTAINERS: Final = 64  # at one time
_TIMERS_END_SECONDS: Final = 2


class Pod(NamedTuple):
    """What its containers share."""

    loop: Loop
    backend: PodsGvisor
    guard: PodGuard | None
    pausing: Pausing
    names: LookedUp | None


class MemberRecording(ContainerRecording):
    """It shares the pod's process, and may end before it."""

    _backend: MembersGvisor

    def __init__(self, pod: Pod, creation: Creation, waiter: int, telling: int) -> None:
        self._pod, self._waiter, self._telling = pod, waiter, telling
        self._scope, cleanup = Scope(pod.loop), contextlib.ExitStack()
        cleanup.callback(os.close, telling)
        try:
            super().__init__(Host(self._scope, set(), cleanup), creation, pod.pausing)
        except BaseException:
            self._scope.close()
            cleanup.close()
            raise

    def _make_the_backend(self, asked: CommandLine) -> MembersGvisor:
        waiter = (self._waiter, self._telling)
        return MembersGvisor(self._launch, self._bundle, asked, self._pod.backend, *waiter)

    def _make_the_guard(self) -> MemberGuard | None:
        if not self._needs_a_guard:
            return None
        if not self._pod.guard:
            raise SandtrailError(
                "the policy guards files, unlike at the pod's start; restart the pod"
            )
        return MemberGuard(self._launch, self._redactor, self._pod.guard)

    def _watch_lookups(self) -> LookedUp | None:
        return self._pod.names

    def _watch_signals(self) -> None:
        """The pod's recording does that for all."""

    @property
    def is_over(self) -> bool:
        has_exited = self._backend.exit_status is not None and not self._processes.by_pid
        return has_exited or self._has_ended

    def give_the_reason(self, reason: str) -> None:
        """It is about to be killed with its pod."""
        self._stop_reason = self._stop_reason or reason

    def keep_up(self) -> None:
        self._write_events()

    def close(self) -> None:
        replies = self._finish()
        self.abandon()
        for reply in replies:
            reply()
        for channel in (*self._clients, *self._links):
            channel.on_close = lambda: None
            channel.close(timeout=1)

    def abandon(self) -> None:
        """Give up the name. An unfinished journal is read as a crash, which ends in a gap."""
        self._scope.close()
        self._cleanup.close()


class PodRecording(ContainerRecording):
    _backend: PodsGvisor
    _guard: PodGuard | None

    def __init__(self, host: Host, creation: Creation) -> None:
        self._creation, self._members = creation, list[MemberRecording]()
        self._stop_itself: Callable[[], None] | None = None  # once the others have ended
        super().__init__(host, creation)
        self._cleanup.callback(self._abandon_the_members)

    def _abandon_the_members(self) -> None:
        for member in self._members:
            member.abandon()

    def _make_the_backend(self, asked: CommandLine) -> PodsGvisor:
        return PodsGvisor(self._launch, self._bundle, asked)

    def _make_the_guard(self) -> PodGuard | None:
        """It has to be there from the start, though the volumes come with the other containers."""
        is_needed = self._launch.options.needs_the_guard
        return PodGuard(self._launch, self._redactor) if is_needed else None

    def _before(self, about: dict[str, Any]) -> bool:
        if about["verb"] != "create":
            return super()._before(about)
        if self._stop_itself:
            raise SandtrailError("the pod is being stopped, so nothing can start in it")
        if len(self._members) >= MAX_CONTAINERS:
            raise SandtrailError(f"a pod may run {MAX_CONTAINERS} containers at once; split it")
        try:
            self._add(CommandLine.parse(about["words"]), about)
        except OSError as error:  # the other containers go on
            raise SandtrailError(f"the container cannot be recorded: {describe(error)}") from error
        return True

    def _add(self, asked: CommandLine, about: dict[str, Any]) -> None:
        bundle = Bundle(asked.bundle)
        identity = identify_in_a_pod(asked.container, bundle, self._creation.identity)
        with io.FileIO(pidfd_open(about["pid"])) as verb, contextlib.ExitStack() as lent:
            *streams, telling = (pidfd_getfd(verb.fileno(), fd) for fd in about["fds"])
            for fd in streams:
                lent.callback(os.close, fd)
            shared = self._creation.shared.with_name(asked.container)
            creation = Creation(asked, bundle, identity, shared, streams)
            pod = Pod(self._loop, self._backend, self._guard, self._pausing, self._names)
            self._members.append(MemberRecording(pod, creation, about["waiter"], telling))

    def _write_events(self) -> None:
        super()._write_events()
        for member in list(self._members):
            member.keep_up()
            if member.is_over:
                self._members.remove(member)
                member.close()
                # The engine's `delete` follows, for which runsc pauses all for a moment.
                self._pausing.withdraw("a container of its pod ended")
                self._loop.after(_TIMERS_END_SECONDS, gc.collect)  # it closes what is left open
        if self._stop_itself and not self._members:
            self._stop_itself()

    def _stop(self, reason: str) -> None:
        """The others first: the pause container's end is the sandbox's, and cuts reports short."""
        if not self._stop_itself:
            self._stop_itself = functools.partial(super()._stop, reason)
            self._loop.after(KILL_SECONDS, self._stop_itself)
            if self._pausing.is_wanted:  # then all go at once
                for member in self._members:
                    member.give_the_reason(reason)
                self._stop_itself()
            for member in self._members:
                member.stop(reason)

    def _finish(self) -> Replies:
        self._backend.end(0)
        while self._members:
            self._members.pop().close()
        return super()._finish()
