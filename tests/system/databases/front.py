"""The gateway's own connections in front of one server, with no sandbox and a stand-in recorder."""

import asyncio
import contextlib
import socket
import threading
from ipaddress import IPv4Address

import msgspec

from sandtrail.options.network_policy import Policy, Rule
from sandtrail_runner.network.gateway import messages
from sandtrail_runner.network.gateway.authority import Authority
from sandtrail_runner.network.gateway.connection import Connection, Rules
from sandtrail_runner.network.gateway.names import Names
from sandtrail_runner.network.gateway.pipes import SocketPipe
from sandtrail_runner.network.gateway.reporter import Flow
from sandtrail_runner.network.gateway.secrets import Secrets
from sandtrail_runner.network.gateway.upstream import Upstream
from tests.support import wait_for

REFUSAL = "sandtrail: the rule forbids it"
LOOPBACK = "127.0.0.1"


class Front:
    def __init__(self, server, *, inspects=False):
        rule, upstream = Rule.parse(f"{LOOPBACK}:{server.port}"), Upstream()
        policy, authority = Policy([rule], False), Authority() if inspects else None
        names, secrets = Names(policy, upstream), Secrets([], b"key")
        self.rules = Rules(
            policy, [rule] * inspects, secrets, authority, upstream, names, set(), False
        )
        self.refuses = lambda event: event.stake == "data"
        self.is_a_proxy = False
        self.events, self.searched = [], b""
        self._server, self._open = server, set()
        self._listener = socket.create_server((LOOPBACK, 0))
        self._listener.setblocking(False)
        self.port = self._listener.getsockname()[1]

    def statements(self, *fields):
        """Once every connection has ended."""
        wait_for(lambda: not self._open)
        rows = [[getattr(e, name) for name in fields] for e in self.events if e.kind == "net.sql"]
        return [tuple(row) if len(row) > 1 else row[0] for row in rows]

    def say(self, message):
        self.events.append(
            msgspec.msgpack.decode(msgspec.msgpack.encode(message), type=type(message)).event
        )

    async def keep_pace(self):
        pass

    async def ask(self, question):
        await asyncio.sleep(0)
        self.searched += question.data[:4096]
        return messages.Judged(0, "the rule forbids it" if self.refuses(question.event) else None)

    async def _serve(self, stop):
        async def carry(accepted):
            try:
                connection = Connection(self.rules, Flow(self, 1), SocketPipe(accepted))
                destination = IPv4Address(LOOPBACK), self._server.port
                await connection.run(None if self.is_a_proxy else destination, True)
            finally:
                self._open.remove(accepted)

        def accept():
            self._open.add(accepted := self._listener.accept()[0])
            tasks.append(asyncio.create_task(carry(accepted)))

        tasks = []
        asyncio.get_running_loop().add_reader(self._listener, accept)
        await asyncio.to_thread(stop.wait)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks)

    @contextlib.contextmanager
    def running(self):
        stop = threading.Event()
        thread = threading.Thread(target=lambda: asyncio.run(self._serve(stop)))
        thread.start()
        try:
            yield self
        finally:
            stop.set()
            thread.join()
            self._listener.close()
