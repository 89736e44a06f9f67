"""What the gateway costs, beside the same client with no sandbox, in namespaces with no route out.

Usage, as root in the checkout: python -m benchmarks.gateway [gvisor|bubblewrap|rootless]...
With `statements` in their place: what a statement costs, against PostgreSQL on loopback.
"""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from sandtrail.options.network_policy import HOST_ALIAS
from tests.support import PLAIN_USER, Sandtrail
from tests.system.databases import servers
from tests.system.network.world import World, make_world

CONNECTIONS = 500
STATEMENTS = 2000
CLIENT = f"""
import json, os, socket, time
def connect(port):
    if not (proxy := os.environ.get('https_proxy')): return socket.create_connection(('web.test', port))
    s = socket.create_connection(('127.0.0.1', int(proxy.rpartition(':')[2])))
    s.sendall(b'CONNECT web.test:%d HTTP/1.1\\r\\n\\r\\n' % port); s.recv(19, socket.MSG_WAITALL); return s
def drain(s, buffer=bytearray(2**20)): return sum(iter(lambda: s.recv_into(buffer), 0))
started = time.perf_counter(); s = connect(19); s.sendall(b'1000'); assert drain(s) == 1000 * 2**20
one = time.perf_counter() - started
started = time.perf_counter(); many = [connect(19) for _ in range({CONNECTIONS})]
for s in many: s.sendall(b'2')
assert all(drain(s) == 2 * 2**20 for s in many)
print(json.dumps([one, time.perf_counter() - started]))
"""  # noqa: E501
PYTHON = ("/usr/bin/python3", "-c", CLIENT)


def measure(world: World, way: str, folder: Path) -> tuple[list[float], float]:
    """The seconds for one connection and for many, and the gateway's peak memory."""
    sandtrail = Sandtrail(folder / "home", folder / "work", world.env)
    sandtrail.workspace.mkdir(exist_ok=True)
    user = PLAIN_USER if way == "rootless" else 0
    for owned in (folder, sandtrail.workspace):
        os.chown(owned, user, user)
    as_user = ("setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups")
    program = world.on_the_host(*as_user, *sandtrail.program)
    sandtrail = sandtrail.but(program=program, backend=way.replace("rootless", "gvisor"))
    sandtrail = sandtrail.with_env(SANDTRAIL_RUNSC=os.environ.get("SANDTRAIL_RUNSC", ""))
    with sandtrail.created("--allow=web.test") as name:
        sandtrail("ls")  # or the daemon's start is measured
        done = sandtrail("exec", name, "--", *PYTHON)
        (gateway,) = sandtrail.processes("sandtrail_runner.network.gateway")
        (peak_kb,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{gateway}/status").read_text())
    closed = sandtrail.json_lines("events", name, "--kind=net.close")
    sandtrail("down")
    if done.returncode or len(closed) != CONNECTIONS + 1:
        sys.exit(f"{len(closed)} connections are on record, so this means nothing: {done.stderr}")
    return json.loads(done.stdout), int(peak_kb) / 1024


def report(world: World, way: str) -> None:
    rounds = []
    for _ in range(3):
        direct = json.loads(
            subprocess.check_output(world.on_the_host(*PYTHON), env={"PATH": os.defpath})
        )
        with tempfile.TemporaryDirectory() as folder:
            (one, many), peak = measure(world, way, Path(folder))
        rounds.append((1000 * 2**20 / 1e6 / one, one / direct[0], many / direct[1], peak))
    speeds, ones, manys, peaks = zip(*rounds, strict=True)
    print(
        f"{way:<11} one connection {statistics.median(speeds):.0f} MB/s "
        f"({min(speeds):.0f} to {max(speeds):.0f}), ×{statistics.median(ones):.1f} the time; "
        f"{CONNECTIONS} at once ×{statistics.median(manys):.1f}; gateway {max(peaks):.0f} MB"
    )


def report_statements(port: int, backend: str, policy: str, folder: Path) -> None:
    """One client waits for each answer. Every statement has a new literal, so none is cached."""
    (folder / "script.sql").write_text(
        "\\set n random(1, 1000000000)\nSELECT relname FROM pg_class WHERE oid = :n;\n"
    )
    (folder / "policy.toml").write_text(f"[rules]\n{policy}")
    runsc = {"SANDTRAIL_RUNSC": os.environ.get("SANDTRAIL_RUNSC", "")}
    sandtrail = Sandtrail(folder.with_name("home"), folder, runsc, backend)

    def pgbench(host: str) -> list[str]:
        url = f"postgresql://app:{servers.PASSWORD}@{host}:{port}/postgres?sslmode=disable"
        return [servers.program("pgbench", "postgresql"), f"-nt{STATEMENTS}", "-fscript.sql", url]

    rounds = []
    with sandtrail.created(f"--allow=127.0.0.1:{port}", "--policy=policy.toml") as name:
        sandtrail("ls")  # or the daemon's start is measured
        for _ in range(5):
            direct = subprocess.check_output(pgbench("127.0.0.1"), cwd=folder, text=True)
            through = sandtrail("exec", name, "--", *pgbench(HOST_ALIAS)).stdout
            times = re.findall(r"latency average = ([\d.]+)", direct + through)
            rounds.append([float(milliseconds) for milliseconds in times])
    recorded = len(sandtrail.json_lines("events", name, "--kind=net.sql"))
    sandtrail("down")
    if recorded != len(rounds) * STATEMENTS:
        sys.exit(f"{recorded} statements are on record, so this means nothing")
    alone, carried = map(statistics.median, zip(*rounds, strict=True))
    ratios = sorted(b / a for a, b in rounds)
    print(
        f"{backend:<11} {policy or 'no policy':<28} {alone:.3f} ms direct, {carried:.3f} ms in "
        f"a sandbox: ×{statistics.median(ratios):.1f} ({ratios[0]:.1f} to {ratios[-1]:.1f})"
    )


if __name__ == "__main__" and sys.argv[1:] == ["statements"]:
    with servers.postgresql() as server:
        for backend in ("gvisor", "bubblewrap"):
            for policy in ("", 'block = ["destructive-sql"]'):
                with tempfile.TemporaryDirectory() as name:
                    (work := Path(name, "work")).mkdir()
                    report_statements(server.port, backend, policy, work)
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, make_world(Path(name)) as made:
        for chosen in sys.argv[1:] or ["gvisor", "bubblewrap", "rootless"]:
            report(made, chosen)
