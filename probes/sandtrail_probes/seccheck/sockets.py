"""Network events, and what the model knows of each socket."""

import errno
import re
import socket
from collections.abc import Callable
from typing import Final

from sandtrail.model.events import Event
from sandtrail_probes.attribution.connections import Destination
from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.seccheck.messages import Message
from sandtrail_probes.seccheck.strace_log import unquote
from sandtrail_probes.state.addresses import (
    Address,
    ip_address,
    note_connect_in_progress,
    parse_sockaddr,
    protocol_name,
    unix_address,
)
from sandtrail_probes.state.paths import Resolver
from sandtrail_probes.state.processes import errno_name
from sandtrail_probes.state.syscall_table import signed
from sandtrail_probes.state.tasks import Socket, Task
from sandtrail_probes.syscalls.finished import FinishedSyscall

_LOGGED_IP: Final = re.compile(r"\{Family: AF_INET(6?), Addr: ([0-9a-f:.]*), Port: (\d{1,5})\}")
_LOGGED_UNIX: Final = re.compile(r'\{Family: AF_UNIX, Addr: (".*")\}')
_NAMES_A_DESTINATION: Final = re.compile(r"\{name=0x[0-9a-f]+, namelen=[1-9]")


class SocketSyscalls:
    """Records connects, binds, accepts and sends, and tells connection attribution of them."""

    def __init__(self, processes: ProcessTable, resolver: Resolver) -> None:
        self._processes = processes
        self._resolver = resolver
        self.handlers: dict[str, Callable[[FinishedSyscall], None]] = dict.fromkeys(
            ["sendto", "sendmsg", "sendmmsg"], self._send
        )

    def socket(self, task: Task, message: Message) -> None:
        if not message.exit.errno:
            protocol = protocol_name(message.family, message.type, message.protocol)
            created = Socket(protocol, message.type & 0xF in (socket.SOCK_DGRAM, socket.SOCK_RAW))
            task.fds.put(message.exit.result, created, message.type)

    def socket_pair(self, task: Task, message: Message) -> None:
        if not message.exit.errno:
            for fd in (message.first, message.second):
                end = Socket("unix", message.type & 0xF == socket.SOCK_DGRAM, connected=True)
                task.fds.put(fd, end, message.type)

    def connect(self, task: Task, message: Message) -> None:
        error, known = message.exit.errno, _socket_at(task, message.fd)
        address = parse_sockaddr(message.address)
        connections, event = self._processes.connections, None
        if not message.has_returned:
            is_new = known and (known.is_datagram or not known.has_begun_connect)
            if connections and known and address and is_new:
                connections.begin(task.tid, task.process, Destination(known.protocol, *address))
            return
        if known and not error:
            known.connected = address is not None
        # A program may call connect again only to learn how its first attempt went.
        is_repeated = error in (errno.EALREADY, errno.EISCONN)
        if connections and address and known and known.has_begun_connect and not known.is_datagram:
            is_repeated |= connections.leads_to_the_gateway(Destination(known.protocol, *address))
        if address and not is_repeated:
            event = self._record(task, "net.connect", message.context.time, error, known, address)
            if known:
                known.has_begun_connect = not event.error
        if connections:
            connections.end(task.tid, event)

    def bind(self, task: Task, message: Message) -> None:
        error, known = message.exit.errno, _socket_at(task, message.fd)
        if address := parse_sockaddr(message.address):
            event = self._record(task, "net.bind", message.context.time, error, known, address)
            if known and not error:
                known.bound_to = Address(event.address or "", event.port)

    def accept(self, task: Task, message: Message) -> None:
        error, listener = message.exit.errno, _socket_at(task, message.fd)
        if errno_name(error) in ("EAGAIN", "EINTR"):
            return  # nobody was there
        protocol = listener.protocol if listener else None
        if not error:
            task.fds.put(message.exit.result, Socket(protocol, False, True), message.flags)
        peer = None if error else parse_sockaddr(message.address)
        if listener and protocol == "unix":
            peer = listener.bound_to  # a Unix peer has no name worth having
        self._record(task, "net.accept", message.context.time, error, listener, peer)

    def begin_send(self, task: Task, fd: int) -> None:
        known, connections = _socket_at(task, signed(fd)), self._processes.connections
        if connections and known and known.protocol == "udp" and not known.connected:
            connections.sends_in_flight.add(task.tid)

    def _send(self, syscall: FinishedSyscall) -> None:
        task, fd = syscall.task, signed(syscall.values[0])
        known, connections = _socket_at(task, fd), self._processes.connections
        if connections:
            connections.sends_in_flight.discard(task.tid)
        if (known and known.protocol is None) or syscall.error in (errno.EBADF, errno.ENOTSOCK):
            return
        address = None
        if syscall.spec.name == "sendto":
            if not syscall.values[4]:
                return
            address = _logged_address(syscall.text(4) or "")
        elif syscall.spec.name == "sendmsg":
            if syscall.texts and not _NAMES_A_DESTINATION.match(syscall.texts[1]):
                return
        elif known and (known.connected or not known.is_datagram):
            return
        if connections and known and address and not syscall.error:
            if known.last_send != (task.process.id, address):
                connections.note_new_sender(Destination(known.protocol, *address), task.process)
            known.last_send = (task.process.id, address)
        destination = (address or fd, known and known.protocol, syscall.error)
        if not task.process.is_first_send_to(destination):
            return
        event = self._record(task, "net.send", syscall.time_ns, syscall.error, known, address)
        if connections:
            connections.note(event, task.process, None)
        if address is None and not syscall.error:
            event.flag("unresolved")
            reason = f"gVisor does not report where {syscall.spec.name} sends to"
            self._processes.gap("blind_spot", reason, ("net.send",), task.process, syscall.time_ns)

    def _record(
        self,
        task: Task,
        kind: str,
        time_ns: int,
        error: int,
        known: Socket | None,
        address: Address | None,
    ) -> Event:
        event = self._processes.record(task.process, kind, time_ns, error)
        note_connect_in_progress(event)
        event.protocol = known.protocol if known else None
        if address:
            self._resolver.describe_address(task, address, event)
        return event


def _socket_at(task: Task, fd: int) -> Socket | None:
    description = task.fds.open.get(fd)
    return description if isinstance(description, Socket) else None


def _logged_address(text: str) -> Address | None:
    if match := _LOGGED_UNIX.fullmatch(text):
        return unix_address(unquote(match[1]))
    if match := _LOGGED_IP.fullmatch(text):
        try:
            return ip_address(match[2] or ("::" if match[1] else "0.0.0.0"), int(match[3]) & 0xFFFF)
        except ValueError:
            return None
    return None
