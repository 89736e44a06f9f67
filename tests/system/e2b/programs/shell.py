"""Sandboxes, commands, terminals and files, as E2B's manual teaches them."""

import io
import time
import urllib.request

from e2b import (
    CommandExitException,
    FileNotFoundException,
    FilesystemEventType,
    FileType,
    PtySize,
    Sandbox,
    SandboxQuery,
    SandboxState,
    TimeoutException,
)
from pytest import raises

sandbox = Sandbox.create(timeout=600, metadata={"job": "a b&c"}, envs={"COLOUR": "green"})
print(sandbox.sandbox_id)
run, files = sandbox.commands.run, sandbox.files

info = sandbox.get_info()
assert (info.template_id, info.metadata, info.state) == ("base", {"job": "a b&c"}, "running")
assert 600 <= (info.end_at - info.started_at).total_seconds() < 900
(listed,) = Sandbox.list(SandboxQuery(metadata={"job": "a b&c"})).next_items()
assert listed.sandbox_id == sandbox.sandbox_id

said = run("whoami; pwd; echo ~ $COLOUR $SHAPE", envs={"SHAPE": "round"}).stdout
assert said == "user\n/home/user\n/home/user green round\n", said
assert run("pwd", cwd="/tmp", user="root").stdout == "/tmp\n"
heard = []
with raises(CommandExitException) as failed:
    run("echo out; echo err >&2; exit 3", on_stdout=heard.append, on_stderr=heard.append)
assert (failed.value.exit_code, sorted(heard)) == (3, ["err\n", "out\n"])
assert run("head -c 6000000 /dev/zero").stdout == "\0" * 6_000_000
with raises(TimeoutException):
    run("sleep 1000", timeout=1)

sorting = run("sort", background=True, stdin=True)
sandbox.commands.send_stdin(sorting.pid, "pear\n")
sandbox.commands.stream_input(sorting.pid, ["fig\n", b"apple\n"])
sorting.disconnect()
assert ["-l", "-c", "sort"] in [p.args for p in sandbox.commands.list() if p.pid == sorting.pid]
again = Sandbox.connect(sandbox.sandbox_id).commands.connect(sorting.pid)
again.close_stdin()
assert again.wait().stdout == "apple\nfig\npear\n"
sleeper = run("sleep 1000", background=True)
assert sleeper.kill()
with raises(CommandExitException):
    sleeper.wait()
assert not sandbox.commands.kill(sleeper.pid)

terminal, screen = sandbox.pty.create(PtySize(rows=24, cols=80)), []
sandbox.pty.resize(terminal.pid, PtySize(rows=40, cols=120))
sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n")
terminal.wait(on_pty=screen.append)
assert b"40 120" in b"".join(screen), screen

assert files.write("notes/today.txt", "héllo").path == "/home/user/notes/today.txt"
assert files.read("~/notes/today.txt") == "héllo"
every_byte = bytes(range(256)) * 4096
files.write_files([{"path": 'a "b".bin', "data": every_byte}, {"path": "/tmp/x/é", "data": ""}])
files.write("zipped.bin", io.BytesIO(every_byte), gzip=True)
assert files.read('a "b".bin', format="bytes") == every_byte
assert b"".join(files.read("zipped.bin", format="stream")) == every_byte
assert files.read("/tmp/x/é") == ""
assert files.make_dir("archive/old") and not files.make_dir("archive/old")
moved = files.rename("notes/today.txt", "archive/2030/notes.txt")
assert (moved.name, moved.type, moved.size, moved.owner) == ("notes.txt", FileType.FILE, 6, "user")
assert (moved.mode, moved.permissions) == (0o644, "-rw-r--r--")
assert sorted(entry.name for entry in files.list("archive", depth=2)) == [
    "2030",
    "notes.txt",
    "old",
]
run("ln -s archive link")
link = files.get_info("link")
assert (link.type, link.symlink_target_type) == (FileType.SYMLINK, FileType.DIR)
files.remove("archive")
assert files.exists("notes") and not files.exists("archive")
for missing in (files.read, files.list, files.watch_dir):
    with raises(FileNotFoundException):
        missing("archive")

urllib.request.urlopen(urllib.request.Request(sandbox.upload_url("up.txt"), b"by URL")).close()
with urllib.request.urlopen(sandbox.download_url("up.txt", use_signature_expiration=600)) as answer:
    assert answer.read() == b"by URL"

watcher, seen = files.watch_dir("notes", recursive=True), []
files.write("notes/new.txt", "x")
while ("new.txt", FilesystemEventType.WRITE) not in seen:
    seen += [(event.name, event.type) for event in watcher.get_new_events()]
    time.sleep(0.02)
watcher.stop()

assert sandbox.pause() and not sandbox.pause() and not sandbox.is_running()
(paused,) = Sandbox.list(SandboxQuery({"job": "a b&c"}, [SandboxState.PAUSED])).next_items()
assert Sandbox.connect(paused.sandbox_id).files.read("notes/new.txt") == "x"
assert sandbox.is_running() and sandbox.kill()
assert not sandbox.is_running() and not sandbox.kill()
