"""Processes, files, ports and users. Each test covers much, as a sandbox's start costs most."""

import asyncio
import concurrent.futures
import errno
import hashlib
import io
import os
import signal
import socket
import threading

import pytest

from sandtrail import AsyncSandbox, Client, FileChange, NotFoundError, Sandbox, SandtrailError
from tests.support import journal_events, matching, require_root, wait_for

FLOOD = 5_000_000
# It greets, and echoes until the end of its input.
SERVER = """
import socketserver
class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.sendall(b"hello ")
        while data := self.request.recv(65536):
            self.request.sendall(data)
        self.request.sendall(b" bye")
socketserver.ThreadingTCPServer.request_queue_size = 64
server = socketserver.ThreadingTCPServer(("127.0.0.1", 8000), Echo)
print("ready", flush=True)
server.serve_forever()
"""


def read_until(process, wanted):
    seen = b""
    for _, chunk in process.output(replay=False):
        if wanted in (seen := seen + chunk):
            return seen
    pytest.fail(f"{wanted} is not in {seen}")


def echoed(box, data):
    with box.connect_port(8000) as connection:

        def send():
            connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)

        (sender := threading.Thread(target=send)).start()
        answer = connection.makefile("rb").read()
        sender.join()
        return answer


def test_processes_in_the_background(sdk_options):
    with Sandbox(**sdk_options) as box:
        cat = box.start("cat; echo done >&2; exit 3", stdin=True, tag="cat", cwd="/tmp")
        cat.write("one\n")
        assert read_until(cat, b"\n") == b"one\n"
        with pytest.raises(TimeoutError):
            cat.wait(0)
        other = Sandbox.connect(box.name, home=sdk_options["home"])
        (listed,) = other.processes()
        assert (listed.id, listed.tag, listed.cwd, cat.poll()) == (cat.id, "cat", "/tmp", None)
        again = other.process(cat.pid)
        box.pause()
        assert again.poll() is None
        box.resume()
        again.write(b"\xff" * 300_000)
        again.close_stdin()
        assert b"".join(c for s, c in again.output(False) if s == "stdout") == b"\xff" * 300_000
        result = cat.wait()
        assert (result.exit_code, result.stderr, cat.poll()) == (3, "done\n", 3)
        assert result.stdout_bytes == b"one\n" + b"\xff" * 300_000 and not result.truncated
        with pytest.raises(BrokenPipeError):
            cat.write("more")
        with pytest.raises(NotFoundError):
            box.process("none")

        flood = box.start(f"head -c {FLOOD} /dev/zero")
        assert sum(len(chunk) for _, chunk in flood.output()) == FLOOD and not flood.dropped
        tail = sum(len(chunk) for _, chunk in flood.output())
        assert 2**20 <= tail < 2**21 and tail + flood.dropped == FLOOD and flood.wait().truncated

        trap = box.start("trap 'exit 7' USR1; echo set; while :; do sleep 0.05; done")
        read_until(trap, b"set")
        trap.signal(signal.SIGUSR1)
        assert trap.wait().exit_code == 7
        assert box.start("sleep 100", timeout=0.1).wait().timed_out
        (doomed := box.start("sleep 100 & sleep 100")).kill()
        assert doomed.wait().exit_code == 137 and box.processes() == []

        terminal = box.start("stty size; read line; stty size; cat; echo end", pty=(24, 80))
        read_until(terminal, b"24 80")
        terminal.resize(50, 132)
        terminal.write("\n")
        read_until(terminal, b"50 132")
        terminal.close_stdin()
        assert terminal.wait().stdout.endswith("end\r\n")

        words = ["x" * 2**16] * 17
        assert box.run(["printf", "%s", *words]).stdout == "".join(words)
        assert box.describe().gaps == 0


def test_files_and_ports_and_how_the_account_reads(sdk_options, workspace):
    with Sandbox(**sdk_options) as box:
        files, odd = box.files, "a/b/tab\t%0A\né"
        assert (files.mkdir("a/b/"), files.mkdir("a/b")) == (True, False)
        with files.watch("a", recursive=True) as watch:
            files.write(odd, "12345")
            box.run("chmod 640 a/b/t*; ln -s b a/link; mkdir -p a/new/deep; : > a/new/deep/x")
            files.move("a/new/deep/x", "a/x")
            files.remove("a/new", recursive=True)
            seen = []
            for change in watch.changes():
                seen.append(change)
                if change == FileChange("remove", "a/new"):
                    watch.close()
        wanted = [("create", odd), ("write", odd), ("chmod", odd), ("create", "a/x")]
        assert {FileChange(*pair) for pair in wanted} <= set(seen)
        listing = files.list("a", depth=2)
        assert [(each.path, each.kind, each.target) for each in listing] == [
            ("a/b", "directory", None), (odd, "file", None), ("a/link", "symlink", "b"), ("a/x", "file", None),
        ]  # fmt: skip
        truth = os.stat(workspace / odd)
        assert listing[1] == files.stat(odd)
        assert (listing[1].size, listing[1].mode) == (5, 0o640)
        assert abs(listing[1].modified_ns - truth.st_mtime_ns) < 10**9  # gVisor has its own
        assert (files.stat("a/link").kind, files.stat("a/link", False).kind) == (
            "directory",
            "symlink",
        )
        files.move("a/x", "/tmp/x")
        assert (files.exists("a/x"), files.exists("/tmp/x")) == (False, True)
        for act, number in [
            (lambda: files.remove("a"), errno.ENOTEMPTY),
            (lambda: files.remove("a/link/", recursive=True), errno.ENOTDIR),
            (lambda: files.mkdir(odd), errno.EEXIST),
            (lambda: files.list(odd), errno.ENOTDIR),
            (lambda: files.watch("none"), errno.ENOENT),
            (lambda: [*files.read_stream("a")], errno.EISDIR),
            (lambda: files.write_stream("a", iter(lambda: b"endless", None)), errno.EISDIR),
        ]:
            with pytest.raises(OSError) as raised:
                act()
            assert raised.value.errno == number

        text = os.urandom(FLOOD).hex().encode()
        files.write_stream("/tmp/big", io.BytesIO(text))
        assert b"".join(files.read_stream("/tmp/big")) == text
        script = box.run("echo aGk= | base64 -d > b64", operation=["write_file", "b64"])
        assert script.effects.commands[0].argv == ["write_file", "b64"]

        with pytest.raises(ConnectionRefusedError):
            box.connect_port(8000)
        read_until(box.start(["python3", "-c", SERVER], operation=["serve"]), b"ready")
        assert echoed(box, text) == b"hello " + text + b" bye"
        with concurrent.futures.ThreadPoolExecutor(30) as pool:
            answers = pool.map(lambda n: echoed(box, b"%d" % n), range(260))
            assert [*answers] == [b"hello %d bye" % n for n in range(260)]

    account = Client(home=sdk_options["home"]).account(box.id)
    calls = {call.about: call for call in account.numbered}
    assert account.complete and {"list a", "watch-tree a", "write_file b64"} <= calls.keys()
    assert [call.argv for call in account.calls].count(["port", "8000"]) == 1
    assert [calls[name].failure for name in ("serve", "port 8000", "watch-tree a")] == [None] * 3
    events = journal_events(sdk_options["home"], box.id)
    connects = matching(events, kind="net.connect", port=8000)
    assert len(connects) >= 262 and {e["call"] for e in connects} == {calls["port 8000"].id}
    assert matching(events, kind="process.exec", call=script.call)[0]["argv"][:2] == ["sh", "-c"]
    assert calls["remove a"].failure == "directory not empty"
    assert sum(path.stat().st_size for path in sdk_options["home"].rglob(f"{box.id}*")) < 500_000


@pytest.mark.parametrize("each_backend", ["gvisor"], indirect=True)
def test_the_same_in_asyncio_and_a_snapshot(sdk_options):
    async def chunks():
        for _ in range(3):
            yield b"x" * 400_000

    async def main():
        async with AsyncSandbox(**sdk_options) as box:
            watch = await box.files.watch(".")
            await box.files.write_stream("big", chunks())
            changes = watch.changes()
            assert await anext(changes) == FileChange("create", "big")
            digest = hashlib.sha256()
            async for chunk in box.files.read_stream("big"):
                digest.update(chunk)
            assert (await box.run("sha256sum big")).stdout.startswith(digest.hexdigest())
            assert [(each.name, each.size) for each in await box.files.list()] == [
                ("big", 1_200_000)
            ]

            async def rest():
                return {change.kind async for change in changes}

            waiting = asyncio.create_task(rest())
            server = await box.start(["python3", "-uc", SERVER])
            await watch.close()
            assert await waiting == {"write"}
            assert (await anext(server.output()))[0] == "stdout"
            reader, writer = await box.connect_port(8000)
            writer.write(b"you")
            writer.write_eof()
            assert await reader.read() == b"hello you bye"
            writer.close()
            if os.geteuid():
                return
            with pytest.raises(SandtrailError, match="a process, watch or connection"):
                await box.snapshot()
            await server.kill()
            assert (await server.wait()).exit_code == 137
            with pytest.raises(ConnectionRefusedError):
                await box.connect_port(8000)
            await box.snapshot()  # an idle port does not stand in its way
            assert await box.files.exists("big")

    asyncio.run(main())


@pytest.mark.parametrize("each_backend", ["bubblewrap"], indirect=True)
def test_a_background_process_alone_keeps_no_sandbox_alive(sdk_options):
    client = Client(home=sdk_options["home"])
    with Sandbox(**sdk_options, idle_timeout=2) as idle, Sandbox(**sdk_options) as timed:
        idle.start("sleep 100")
        assert timed.deadline_ns() is None
        timed.set_lifetime(1000)
        assert timed.deadline_ns() > timed.describe().started_ns + 1000 * 10**9
        timed.set_lifetime(None)
        assert timed.deadline_ns() is None
        with pytest.raises(SandtrailError, match="above 0"):
            timed.set_lifetime(-1)
        sleeper = timed.start("sleep 100")
        timed.set_lifetime(2)
        assert sleeper.wait().exit_code == 137
        reasons = {idle.id: "idle", timed.id: "its lifetime ended"}
        wait_for(
            lambda: reasons.items() <= {s.id: s.end_reason for s in client.sandboxes()}.items()
        )


def test_another_user_has_no_more_on_the_host(sdk_options, workspace):
    require_root()
    (workspace / "theirs").write_text("secret")
    os.chown(workspace / "theirs", 4242, 4242)
    (workspace / "theirs").chmod(0o600)
    workspace.chmod(0o777)
    with Sandbox(**sdk_options, lend=False) as box:
        assert box.run("id -u", user="root").stdout == "0\n"
        with pytest.raises(SandtrailError, match="no such user"):
            box.run("id", user="user")
        entries = "ann:x:4343:4344::/tmp/ann:/bin/sh\nthief:x:4242:1::/:/bin/sh\n"
        box.run("cat >> /etc/passwd; (umask 077; echo own > /tmp/own)", stdin=entries)
        if sdk_options["backend"] == "bubblewrap":
            with pytest.raises(SandtrailError, match="only one user"):
                box.run("id", user="ann")
        else:
            for user, why in (("thief", "owns files"), (4242, "owns files"), (65533, "the init's")):
                with pytest.raises(SandtrailError, match=why):
                    box.run("cat theirs", user=user)
            ann = box.run(
                "cat; id -un; id -G; echo ~; : > /tmp/hers; mkdir her; ln -s a hers; : > left",
                user="ann",
                stdin="I ",
            )
            assert ann.stdout == "I ann\n4344\n/tmp/ann\n"
            assert box.start("id -u", user="ann", pty=(9, 9)).wait().stdout == "4343\r\n"
            assert box.files.stat("/tmp/hers").uid == 4343
            assert [path.name for path in workspace.iterdir()] == ["theirs"]
            with pytest.raises(PermissionError):
                box.files.read("/tmp/own", user="ann")
            box.stop()
            events = journal_events(sdk_options["home"], box.id)
            assert {event["uid"] for event in matching(events, call=ann.call)} == {4343}
            assert not matching(events, kind="gap")

    os.chown(workspace, 4242, 4242)
    with Sandbox(**sdk_options, lend=False) as box:
        assert box.run("cat theirs", user="agent").stdout == "secret"
        with pytest.raises(SandtrailError, match="root on the host's files"):
            box.start("id", user="root")
