"""Records what a runsc reports of streams.c, for replay where that runsc is not to be had.

sudo python -m tests.system.probes.streams RUNSC NAME
"""

import gzip
import json
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from sandtrail_probes import init_protocol
from sandtrail_probes.seccheck import session
from sandtrail_probes.seccheck.messages import HANDSHAKE, MAX_PACKET_BYTES
from tests.support import CHECKOUT, IN_OWN_MOUNTS
from tests.unit.probes.builders import NEXT
from tests.unit.probes.seccheck.expected_streams import add_the_programs_that_fail

CASES = CHECKOUT / "tests/fuzz/cases"
_READ_RECORDS = re.compile(rb'(?m)^\{"msg":"(?:strace|loader)\.go.*\n')


def make_root(root):
    (root / ".sandtrail").mkdir(parents=True)
    (root / "bin").mkdir()
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["gcc", "-static", "-o", root / "bin/one", source], check=True)
    for copy in ("bin/two", ".sandtrail/init"):
        shutil.copy(root / "bin/one", root / copy)
    shutil.copy(init_protocol.INIT_PROGRAM.with_name("preinit"), root / ".sandtrail/preinit")
    return add_the_programs_that_fail(root)


def record(runsc, root, *, with_log):
    """In the form of the fuzzer's `seccheck` target, or without the log, of its `pod`."""
    with (
        tempfile.TemporaryDirectory() as name,
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener,
    ):
        folder = Path(name)
        listener.bind(f"{folder}/s")
        listener.listen()
        listener.settimeout(60)
        wanted = session.trace_session(f"{folder}/s", with_log=with_log)
        (folder / "trace.json").write_text(json.dumps(wanted))
        (folder / "config.json").write_text(json.dumps(_spec(root)))
        flags = ["--network=none", "--ignore-cgroups", "--overlay2=root:memory"]
        flags += [f"--root={folder}/state", f"--pod-init-config={folder}/trace.json"]
        flags += ["--strace", f"--strace-syscalls={','.join(session.logged_names())}"]
        flags += [f"--debug-log={folder}/log", "--debug-log-format=json", "--debug-command=boot"]
        command = [*IN_OWN_MOUNTS, runsc, *flags, "run", "streams"]
        with subprocess.Popen(command, cwd=folder) as process:
            connection, _ = listener.accept()
            with connection:
                connection.recv(100)
                connection.send(HANDSHAKE)
                packets = list(iter(lambda: connection.recv(MAX_PACKET_BYTES), b""))
        assert process.returncode == 0
        log = b"".join(_READ_RECORDS.findall((folder / "log").read_bytes()))
    return NEXT.join([log] * with_log + packets)


def _spec(root):
    kinds = ("bounding", "effective", "permitted")
    return {
        "ociVersion": "1.0.2",
        "root": {"path": str(root)},
        "mounts": [
            {"type": "proc", "source": "proc", "destination": "/proc"},
            {"type": "tmpfs", "source": "tmpfs", "destination": "/dev/shm"},
        ],
        "process": {
            "args": [init_protocol.PREINIT_IN_SANDBOX],
            "cwd": "/",
            "user": {"uid": 0, "gid": 0},
            "capabilities": dict.fromkeys(kinds, init_protocol.PREINIT_CAPABILITIES),
        },
        "linux": {"namespaces": [{"type": kind} for kind in ("pid", "mount", "network")]},
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        made = make_root(Path(scratch, "root"))
        for target in ("seccheck", "pod"):
            stream = record(sys.argv[1], made, with_log=target == "seccheck")
            (CASES / target / f"{sys.argv[2]}.gz").write_bytes(gzip.compress(stream, mtime=0))
