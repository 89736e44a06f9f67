"""Launches a sandbox: admits its options, plans what it sees, and starts its runtime."""

import os
import socket
from collections.abc import Callable
from contextlib import ExitStack

from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail.options.checks import checked_seconds
from sandtrail.options.sandbox import SandboxOptions
from sandtrail.protocol import control
from sandtrail.protocol.frames import Frame
from sandtrail.record.redaction import Redactor
from sandtrail_probes.init_protocol import InitFrame
from sandtrail_runner.backends.backend import Launch, backend_class, own_uid
from sandtrail_runner.host.loop import Channel
from sandtrail_runner.recording.base import Peer
from sandtrail_runner.rootfs import kernel_packages
from sandtrail_runner.rootfs.layout import plan_layout
from sandtrail_runner.rootfs.project_mounts import move_mounts_into_the_workspace
from sandtrail_runner.workspace.guard import Guard


def admitted_options(
    request: control.Start, peer: Peer | None, home: Home, config: Config
) -> SandboxOptions:
    options = request.options
    if peer:
        from sandtrail_runner.admission.local_users import admitted  # start-up time counts

        checked_seconds(request.idle_timeout, "idle_timeout")
        return admitted(options, peer.caller, home, config)
    if config.policy is not None and not options.parent:  # as for the API
        from sandtrail.options.policy import system_policy  # start-up time counts
        from sandtrail_runner.admission.ceiling import under_the_ceiling

        if policy := system_policy(home):
            under_the_ceiling(options, policy, home)
    return options


def prepare(launch: Launch, redactor: Redactor, cleanup: ExitStack, is_for_one_call: bool) -> None:
    """Start the gateway, fill the workspace and plan the layout, all of which go into `launch`."""
    options, home, folder = launch.options, launch.home, launch.folder
    if options.network:
        _start_the_gateway(launch, redactor, cleanup)
    mounts, env = (launch.access.mounts, launch.access.env) if launch.access else ([], {})
    may_run_cells = options.snapshot or not is_for_one_call
    if lends_a_kernel := may_run_cells and options.has_the_hosts_root:
        mounts = [*mounts, *kernel_packages.lending_mounts(home)]
    if options.workspace in ("", os.path.realpath(home.empty_folder)):
        from sandtrail_runner.workspace.making import make_workspace  # start-up time counts

        make_workspace(options, home, folder)
    if options.snapshot:
        from sandtrail_runner.backends.snapshots import Restoring  # start-up time counts

        launch.restoring = Restoring(home, options, folder)
        redactor.known_values.update(launch.restoring.secrets)
    move_mounts_into_the_workspace(options)
    launch.layout = plan_layout(options, launch.config, home, folder, mounts, env)
    if lends_a_kernel:
        kernel_packages.show_to_commands(home, launch.layout.root)
    for note in options.project.notes if options.project else ():
        launch.note(note)
    if options.agent:
        from sandtrail_probes.attribution import housekeeping  # start-up time counts

        processes = launch.processes
        processes.agent = housekeeping.AgentHousekeeping(options.agent, processes.tool_calls)


def _start_the_gateway(launch: Launch, redactor: Redactor, cleanup: ExitStack) -> None:
    from sandtrail_runner.network.access import start_gateway  # most have no network

    assert launch.options.network
    for secret in launch.options.network.secrets:
        redactor.learn_secret(secret.name, secret.value, "supplied")
    key = launch.home.secret("placeholder.key")
    launch.access = start_gateway(launch.options, launch.folder, own_uid(launch.sandbox_id), key)
    cleanup.callback(launch.access.close)
    if not launch.access.namespace:
        launch.note("without root the gateway is a proxy: only what obeys $https_proxy gets out")


class Runtime:
    """A started back end, with its guard and the channel to its init."""

    def __init__(self, launch: Launch, redactor: Redactor, cleanup: ExitStack) -> None:
        self._loop = launch.loop
        self.backend = backend_class(launch.options.backend)(launch)
        self.guard: Guard | None = None
        if launch.options.needs_the_guard:
            launch.guard = self.guard = Guard(launch, redactor)
            cleanup.callback(self.guard.clean_up)
            is_roots = not (launch.options.caller or os.geteuid())
            launch.has_other_users = is_roots and launch.options.capabilities.has_own_users
        cleanup.callback(self.backend.end, 0)
        self.init = Channel(launch.loop, self.backend.start())
        self.init.on_frame = self._from_init
        self.on_frame: Callable[[Frame], None] = lambda frame: None  # all but HELLO and BYE
        self._heard: set[int] = set()
        if launch.restoring:
            self.init.send(Frame(InitFrame.HELLO))

    @property
    def ended_in_order(self) -> bool:
        return InitFrame.BYE in self._heard

    def await_init(self) -> None:
        """Raise unless the init answers and tracing works."""
        init, heard, seconds = self.init, self._heard, self.backend.start_seconds
        if not self._loop.turn_until(lambda: InitFrame.HELLO in heard or init.closed, seconds):
            init.close()
        if not init.closed:
            self.backend.prove_tracing()
            return
        self.backend.end(1)
        if self.backend.memory_kills():
            raise SandtrailError("the sandbox ran out of memory as it started; raise --memory")
        cause = self.backend.error_message() or "it gave no reason"
        raise SandtrailError(f"the sandbox did not start ({cause}); try `sandtrail doctor`")

    def reconnect(self, connection: socket.socket) -> None:
        """Go on with the new connection to the init that a snapshot has left."""
        self.init.close()
        self.init.open(connection)
        self._heard.discard(InitFrame.HELLO)
        self.init.send(Frame(InitFrame.HELLO))
        try:
            self.await_init()
        except SandtrailError:
            self.init.close()
            raise

    def _from_init(self, frame: Frame) -> None:
        if frame.type in (InitFrame.HELLO, InitFrame.BYE):
            self._heard.add(frame.type)
        else:
            self.on_frame(frame)
        if frame.type == InitFrame.BYE:
            self.init.close()
