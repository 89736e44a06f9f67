"""Boots a microVM, and makes it look to the recorder like any other sandbox."""

import ipaddress
import math
import os
import socket
import struct
import time
from typing import TYPE_CHECKING, Final

import msgspec

from sandtrail.home.layout import listen_at
from sandtrail.model.errors import SandtrailError
from sandtrail.protocol.frames import Frame, FrameError, FrameReader
from sandtrail_probes.ebpf import layout as probe_layout
from sandtrail_probes.ebpf.decoder import Decoder
from sandtrail_probes.ebpf.libbpf import PROBES_OBJECT
from sandtrail_probes.ebpf.source import Losses
from sandtrail_probes.ebpf.views import LaunchedViews
from sandtrail_probes.native import split_ring
from sandtrail_probes.state import host_files
from sandtrail_probes.state.file_tree import FileTree
from sandtrail_runner.backends.backend import Backend, Done, Launch
from sandtrail_runner.backends.firecracker import disks, protocol, vmm
from sandtrail_runner.backends.firecracker.link import Link, SavedLink
from sandtrail_runner.backends.firecracker.protocol import Guest
from sandtrail_runner.backends.firecracker.transfer import Transfer
from sandtrail_runner.backends.supervisor import forbidden_bits
from sandtrail_runner.host.ext4 import empty_disk
from sandtrail_runner.host.loop import Channel
from sandtrail_runner.network.gateway.messages import (
    GATEWAY_ADDRESS,
    PREFIX_LENGTH,
    SANDBOX_ADDRESS,
    TAP_NAME,
)
from sandtrail_runner.rootfs.guest import AGENT_PROGRAM, GuestFiles

if TYPE_CHECKING:
    from sandtrail_runner.backends.snapshots import Restoring, Saving

BOOT_SECONDS: Final = 60
SILENT_SECONDS: Final = 30
_DEFAULT_MEMORY_BYTES: Final = 2**30
_GUEST_OWN_MIB: Final = 192  # for its kernel, the agent and the ring
_MAX_CPUS: Final = 32
_SAVE_SECONDS: Final = 600
_VSOCK: Final = f"vsock_{protocol.PORT}"
_SNAPSHOT_FILES: Final = ("machine", "memory")
_MAX_INIT_BACKLOG: Final = 64 * 2**20
_BOOT_ARGUMENTS: Final = (
    "console=ttyS0 quiet reboot=k panic=-1 pci=off i8042.noaux i8042.nomux i8042.nopnp "
    "i8042.dumbkbd cryptomgr.notests"
)


class _Saved(msgspec.Struct):
    link: SavedLink
    disk_bytes: int
    identities: list[tuple[int, int, int]]
    view: tuple[int | None, bool, bool]
    counts: tuple[int, int, int]


class Firecracker(Backend):
    """Drives the VMM and the guest agent, and relays the init's frames and the probes' records."""

    explains_its_death = True
    start_seconds = stop_seconds = 1800  # copying takes its time, and silence is noticed sooner
    report_seconds = 10

    def __init__(self, launch: Launch) -> None:
        super().__init__(launch)
        self._guest = GuestFiles(launch.config, launch.home)
        programs, release = vmm.find_programs(launch.config), self._guest.release()
        vmm.check_kvm()
        self.runtime = f"Firecracker {programs.version}, Linux {release}"
        self._vmm = vmm.Vmm(launch, programs, self._vmm_exited)
        self._views = LaunchedViews(
            launch.processes, FileTree(str(launch.layout.root), host_files.inspect)
        )
        self._decoder = Decoder(launch.processes, self._views, launched=True)
        self._losses = Losses(self._decoder)
        self._memory_bytes = launch.options.memory or _DEFAULT_MEMORY_BYTES
        self._from_init = FrameReader()
        listener = listen_at(self._vmm.folder / _VSOCK)
        self._link = Link(launch.loop, listener, self._from_guest, self._fail)
        self._awaited: dict[int, Done] = {}
        self._kills = self._earlier_kills = 0  # the latter, before its snapshot
        self._paused = self._has_served = self._has_ended = False
        self._fault: str | None = None

    def start(self) -> socket.socket:
        launch, folder = self._launch, self._vmm.folder
        launch.cgroups.limit(None, launch.options.cpus if (launch.options.cpus or 0) % 1 else None)
        self._transfer = Transfer(launch, folder / "transfer", self._views.first.resolver)
        with launch.home.owner.acting():
            root_disk = disks.disk_of(launch.layout.root)
        self._vmm.show(root_disk, "root.ext4")
        own = {"init": AGENT_PROGRAM.read_bytes(), "probes.bpf.o": PROBES_OBJECT.read_bytes()}
        # A snapshot's memory has its own agent and probes, so it outlasts an upgrade of ours. A
        # change to their protocol needs a new version of the snapshot format.
        self._programs = f"{self.runtime}; {root_disk.stat().st_mtime_ns}"
        if restoring := launch.restoring:
            restoring.check_programs(self._programs)
            disks.copy_disk(restoring.folder / "scratch", folder / "scratch")
            for name in _SNAPSHOT_FILES:
                self._vmm.show(restoring.folder / name, name)
        else:
            empty_disk(folder / "scratch", self._transfer.disk_bytes)
            initramfs = self._guest.modules.read_bytes() + disks.initramfs(own)
            (folder / "initramfs").write_bytes(initramfs)
            self._vmm.show(self._guest.kernel, "kernel")

        ours, theirs = socket.socketpair()
        self._init = Channel(launch.loop, ours)
        self._init.on_frame = lambda frame: self._send(Guest.INIT, frame.pack())
        self._vmm.start(["transfer", "scratch", _VSOCK])
        self._restore(restoring) if restoring else self._boot()
        self._check_the_heartbeat(0, 0)
        return theirs

    def _boot(self) -> None:
        options, request = self._launch.options, self._vmm.request
        cpus = math.ceil(options.cpus or min(2, len(os.sched_getaffinity(0))))
        mebibytes = self._memory_bytes // 2**20 * 103 // 100 + _GUEST_OWN_MIB
        request("PUT", "/machine-config", vcpu_count=min(cpus, _MAX_CPUS), mem_size_mib=mebibytes)
        kernel = {"kernel_image_path": "kernel", "initrd_path": "initramfs"}
        request("PUT", "/boot-source", **kernel, boot_args=_BOOT_ARGUMENTS)
        for number, name in enumerate(("root.ext4", "scratch", "transfer")):
            access = {"is_root_device": False, "is_read_only": not number}
            request("PUT", f"/drives/d{number}", drive_id=f"d{number}", path_on_host=name, **access)
        if self._launch.network_namespace:
            request("PUT", "/network-interfaces/eth0", iface_id="eth0", host_dev_name=TAP_NAME)
        request("PUT", "/vsock", guest_cid=3, uds_path="vsock")
        request("PUT", "/entropy")
        request("PUT", "/actions", action_type="InstanceStart")

    def _restore(self, restoring: "Restoring") -> None:
        saved, views = restoring.own_part(_Saved), self._views
        self._transfer.resize(saved.disk_bytes)
        restoring.load_model(self._launch.processes, views.first.resolver.tree)
        self._decoder.recognise(saved.identities)
        views.first_namespace, views.first.mounts.altered, views.first.lost_events = saved.view
        self._losses.lost, self._losses.skipped, self._kills = saved.counts
        self._earlier_kills = self._kills
        self._link.load(saved.link)
        memory = {"backend_type": "File", "backend_path": "memory"}
        self._vmm.request("PUT", "/snapshot/load", snapshot_path="machine", mem_backend=memory)
        self._send(Guest.SEED, os.urandom(64))
        if self._outcome_of(lambda done: self.set_paused(False, done), BOOT_SECONDS):
            raise SandtrailError(f"the snapshot's guest does not answer: {self.error_message()}")

    def save(self, saving: "Saving") -> None:
        """The workspace comes back first, so that the host's copy is the guest's."""
        failure = self._outcome_of(lambda done: self._bring_back(done, is_last=False))
        try:
            if failure := failure or self._set_state("Paused"):
                raise SandtrailError(f"the snapshot failed: {failure}")
            self._save_while_paused(saving)
        finally:
            self._outcome_of(lambda done: self.set_paused(False, done))

    def _save_while_paused(self, saving: "Saving") -> None:
        from sandtrail_probes.checkpoint import save_model  # start-up time counts

        views, files = self._views, {"snapshot_path": "new-machine", "mem_file_path": "new-memory"}
        with self._vmm.writing([saving.folder / name for name in _SNAPSHOT_FILES]):
            self._vmm.request(
                "PUT", "/snapshot/create", _SAVE_SECONDS, snapshot_type="Full", **files
            )
        disks.copy_disk(self._vmm.folder / "scratch", saving.folder / "scratch")
        self._link.drain()
        saved = _Saved(
            self._link.saved(),
            self._transfer.disk_bytes,
            self._decoder.identities(),
            (views.first_namespace, views.first.mounts.altered, views.first.lost_events),
            (self._losses.lost, self._losses.skipped, self._kills),
        )
        model = save_model(self._launch.processes, views.first.resolver.tree, [])
        saving.keep(self._programs, model, saved)

    def _instruct(self) -> None:
        launch, layout = self._launch, self._launch.layout
        self._set_clock()
        if launch.options.recorded:
            self._send(Guest.RULES, probe_layout.all_rules())
        for frame in self._transfer.mount_frames:
            self._link.send(frame)
        rights = (layout.uid, layout.gid, forbidden_bits(layout), not launch.options.image)
        addresses = [b""] * 3
        if launch.network_namespace:
            own = ipaddress.IPv4Interface((SANDBOX_ADDRESS, PREFIX_LENGTH))
            addresses = [own.packed, socket.inet_aton(GATEWAY_ADDRESS), own.netmask.packed]
        self._send(Guest.START, protocol.START.pack(self._memory_bytes, *rights, *addresses))

    def prove_tracing(self) -> None:
        self._has_served = True
        if self._launch.options.recorded and not self._decoder.saw_the_init:
            raise SandtrailError(
                "the probes loaded in the guest but did not see the sandbox start, so nothing "
                "was run; use the kernel that `sandtrail guest --rebuild` gets"
            )

    def memory_kills(self) -> int:
        return self._kills - self._earlier_kills

    def set_paused(self, paused: bool, done: Done) -> None:
        """The guest freezes its sandbox first, so that every earlier event has arrived."""
        if paused:
            self._ask(Guest.FREEZE, lambda failure: done(failure or self._set_state("Paused")))
        elif failure := self._set_state("Resumed"):
            done(failure)
        else:
            self._set_clock()
            self._ask(Guest.THAW, done)

    def sync(self, done: Done) -> None:
        def then_thaw(failure: str | None) -> None:
            self._ask(Guest.THAW, lambda further: done(failure or further))

        self._bring_back(then_thaw, is_last=False)

    def end(self, timeout: float) -> None:
        if self._has_ended:
            return
        self._has_ended = True
        try:
            if self._has_served:
                self._take_the_workspace_back()
        finally:
            self._vmm.end()
            self._link.close()

    def error_message(self) -> str:
        return ": ".join(filter(None, [self._fault, self._vmm.error_message()]))

    def _take_the_workspace_back(self) -> None:
        self._launch.loop.turn_until(lambda: not self._awaited)
        if self._paused:  # its sandbox stays frozen
            self._set_state("Resumed")
        if failure := self._outcome_of(lambda done: self._bring_back(done, is_last=True)):
            self._launch.note(f"the sandbox's changes did not reach the workspace: {failure}")

    def _bring_back(self, done: Done, *, is_last: bool) -> None:
        def packed(failure: str | None) -> None:
            try:
                if not failure:
                    self._transfer.bring_back()
            except (SandtrailError, OSError) as error:
                failure = str(error)
            done(failure)

        self._ask(Guest.FREEZE, lambda _: self._ask(Guest.PACK, packed, is_last))

    def _set_state(self, state: str) -> str | None:
        try:
            self._vmm.request("PATCH", "/vm", state=state)
        except SandtrailError as error:
            self._fail(str(error))
            return str(error)
        self._paused = state == "Paused"
        return None

    def _set_clock(self) -> None:
        self._send(Guest.CLOCK, protocol.CLOCK.pack(*divmod(time.time_ns(), 10**9)))

    def _ask(self, order: Guest, done: Done, subject: int = 0) -> None:
        if self._fault:
            done(self._fault)
        else:
            self._awaited[order] = done
            self._send(order, subject=subject)

    def _send(self, order: Guest, payload: bytes = b"", subject: int = 0) -> None:
        self._link.send(Frame(order, subject, payload))

    def _from_guest(self, frame: Frame) -> None:
        if frame.type == Guest.HELLO and not self._has_served:
            self._instruct()
        elif frame.type == Guest.INIT:
            for inner in self._from_init.feed(frame.payload):
                self._init.send(inner)
            if self._init.backlog > _MAX_INIT_BACKLOG:
                raise FrameError("more than was asked for")
        elif frame.type == Guest.INIT_CLOSED:
            self._init.close_when_sent()
        elif frame.type in (Guest.RECORDS, Guest.COUNTS):
            self._decode(frame)
        elif done := self._awaited.pop(frame.type, None):
            if frame.type == Guest.THAW:  # its clock may have stood still
                self._link.restart_the_clock()
            done(None)

    def _decode(self, frame: Frame) -> None:
        try:
            if frame.type == Guest.COUNTS:
                lost, skipped, self._kills = protocol.COUNTS.unpack(frame.payload)
                self._losses.update(lost, skipped)
                return
            records, end = split_ring(frame.payload)
            if end != len(frame.payload):
                raise ValueError("a record is cut short")
            boot_ns = self._link.clock.offset_ns + time.time_ns() - time.monotonic_ns()
            self._decoder.decode(records, boot_ns)
        except (struct.error, LookupError, ValueError, TypeError) as error:
            raise FrameError(repr(error)) from error

    def _check_the_heartbeat(self, heard: int, seconds: int) -> None:
        """Fail a silent guest. It counts ticks, so that a stopped recorder blames no guest."""
        messages = self._link.messages
        seconds = 0 if messages > heard or self._paused else seconds + 1
        if not messages and seconds >= BOOT_SECONDS:
            self._fail(f"KVM did not boot the guest in {seconds} s; nested KVM often cannot")
        elif messages and seconds >= SILENT_SECONDS:
            self._fail(f"the guest was silent for {seconds} s")
        else:
            self._launch.loop.after(1, lambda: self._check_the_heartbeat(messages, seconds))

    def _vmm_exited(self) -> None:
        self._link.drain()
        self._fail("the microVM ended")

    def _fail(self, reason: str) -> None:
        if self._fault:
            return
        self._fault = reason
        self._link.close()
        self._init.close_when_sent()
        self._launch.loop.after(0, self._fail_awaited)

    def _fail_awaited(self) -> None:
        while self._awaited:
            self._awaited.popitem()[1](self._fault)
