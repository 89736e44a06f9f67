"""Drives the installed `sandtrail` command as a user would."""

import contextlib
import functools
import hashlib
import itertools
import json
import os
import subprocess
import sys
import time
import urllib.parse
import uuid
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

from sandtrail.home.layout import Home
from sandtrail.model.events import Event
from sandtrail.model.findings import Finding
from sandtrail.model.records import SandboxRecord
from sandtrail.record.journal import JournalWriter, Kind, read_entries
from sandtrail.sdk.client import Client
from sandtrail.sdk.transport import running_daemon
from sandtrail_runner.host.cgroups import cgroup_name

CHECKOUT = Path(__file__).parent.parent
W = "/workspace"
IN_OWN_MOUNTS = ("unshare", "--mount")  # a newer runsc leaves a mount in its state folder
PLAIN_USER = 54321  # needs no account
SERVER_VARIABLE = "SANDTRAIL_TEST_CLICKHOUSE_URL"
DATABASE_PREFIX = f"sandtrail_test_{uuid.uuid4().hex[:8]}_"
suite_server = {}  # the daemons' variables, if the suite runs on a server


def require(condition, reason):
    """Skip for lack of the real thing. In CI, that is a failure."""
    if not condition:
        if os.environ.get("CI") == "true":
            pytest.fail(f"CI lacks what this test needs: {reason}")
        pytest.skip(reason)


def require_root():
    require(os.geteuid() == 0, "needs root")


def require_ebpf():
    require_root()
    require(Path("/sys/kernel/btf/vmlinux").exists(), "needs a kernel with BTF")


def runsc_under_test():
    """SANDTRAIL_TEST_RUNSC runs the suite on another."""
    path = Path(os.environ.get("SANDTRAIL_TEST_RUNSC") or CHECKOUT / ".tools/runsc-2024")
    require(path.exists(), f"needs {path}: run scripts/fetch-runsc")
    return str(path.absolute())


def runsc_that_claims(version, folder):
    """The real one, but for its answer to --version."""
    wrapper = folder / "runsc"
    wrapper.write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && exec echo "runsc version {version}"\n'
        f'exec {runsc_under_test()} "$@"\n'
    )
    wrapper.chmod(0o755)
    return str(wrapper)


@functools.cache
def with_pips_index():
    """An environment for uv, which does not read pip's settings."""
    asked = [sys.executable, "-m", "pip", "config", "get", "global.index-url"]
    index = os.environ.get("PIP_INDEX_URL") or subprocess.run(asked, capture_output=True, text=True).stdout  # fmt: skip
    return ({"UV_DEFAULT_INDEX": index.strip()} if index else {}) | dict(os.environ)


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


def new_name():
    return f"t-{uuid.uuid4().hex[:10]}"


def new_trace():
    """A trace id, and a function that gives the traceparent of a numbered span in it."""
    trace_id = uuid.uuid4().hex
    return trace_id, lambda number: f"00-{trace_id}-{span_id(number)}-01"


def span_id(number):
    return f"{number:016x}"


def otlp_span(trace_id, number, attributes=None, parent=None, name="span", **more):
    """A span in OTLP's JSON."""

    def value(plain):
        return {"intValue": str(plain)} if isinstance(plain, int) else {"stringValue": plain}

    return {
        "traceId": trace_id,
        "spanId": span_id(number),
        "parentSpanId": span_id(parent) if parent else "",
        "name": name,
        "startTimeUnixNano": str(10**18 + number),
        "endTimeUnixNano": 10**18 + 1000,
        "attributes": [{"key": k, "value": value(v)} for k, v in (attributes or {}).items()],
        **more,
    }


def tool_span(trace_id, number, arguments, **more):
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "shell"}
    return otlp_span(
        trace_id, number, attributes | {"gen_ai.tool.call.arguments": arguments}, **more
    )


def otlp_json(*spans):
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()


def journal_events(home, sandbox_id, after=0):
    """For where the database takes too long to start. It leaves out the first `after`."""
    entries = read_entries(home / "journals" / f"{sandbox_id}.journal")
    events = (event for entry in entries if entry.kind == Kind.EVENTS for event in entry.events())
    return [e.to_dict() | {"time_ns": e.time_ns} for e in itertools.islice(events, after, None)]


class Journal:
    """One with known counts, written as a recorder would."""

    def __init__(self, sandtrail, name, **fields):
        self.record = SandboxRecord(
            id=name, name=name, host="h", user="u", started_ns=1, backend="gvisor", **fields
        )
        self.path = Home.open(sandtrail.home).journal_of(name)
        self.writer = JournalWriter(self.path, Kind.SANDBOX, [self.record])

    def add(self, count, **fields):
        numbers = range(self.record.events + 1, self.record.events + count + 1)
        self.writer.append(
            Kind.EVENTS, [Event("file.open", n, seq=n, path=f"/{n}", **fields) for n in numbers]
        )
        self.record.events += count
        return self

    def finish(self, ended_ns=2):
        self.record.state, self.record.ended_ns = "finished", ended_ns
        self.writer.append(Kind.SANDBOX, [self.record])
        self.writer.close()
        return self


def stored(sandtrail):
    """For each sandbox: its rows, its distinct numbers, and the highest."""
    query = "SELECT sandbox, [count(), uniqExact(seq), max(seq)] AS counts FROM events GROUP BY 1"
    if running_daemon(Home.open(sandtrail.home)):  # the SDK would start one without `env`
        rows = Client(home=sandtrail.home).sql(query)
    else:
        rows = sandtrail.json_lines("sql", query)
    return {row["sandbox"]: row["counts"] for row in rows}


def server_variables(home):
    """If the suite runs on a server, each home has a database of its own there."""
    if not suite_server:
        return {}
    database = DATABASE_PREFIX + hashlib.sha256(bytes(home)).hexdigest()[:12]
    url = urllib.parse.urlsplit(suite_server["SANDTRAIL_CLICKHOUSE_URL"])._replace(path=database)
    return suite_server | {"SANDTRAIL_CLICKHOUSE_URL": url.geturl()}


def matching(events, **wanted):
    """The events with these field values. A callable is a test of a value that is present."""

    def fits(value, expected):
        return value is not None and expected(value) if callable(expected) else value == expected

    return [e for e in events if all(fits(e.get(key), want) for key, want in wanted.items())]


@dataclass
class Run:
    name: str
    status: int
    stdout: str
    stderr: str
    sandtrail: "Sandtrail"

    def events(self, *options):
        return self.sandtrail.json_lines("events", self.name, *options)

    def account(self):
        return self.sandtrail.json_lines("show", self.name)[0]

    def findings(self):
        return self.sandtrail.json_lines("findings", self.name)

    def touched(self, subject):
        done = self.sandtrail("touched", self.name, subject)
        answer = done.stdout.partition("\n")[0]
        assert done.returncode == {"yes": 0, "no": 1, "unknown": 3}[answer]
        return answer


@dataclass
class Sandtrail:
    home: Path
    workspace: Path
    env: dict = field(default_factory=dict)
    backend: str = "gvisor"
    program: tuple = (str(Path(sys.executable).with_name("sandtrail")),)
    user: int | None = None

    def but(self, **changes):
        return replace(self, **changes)

    def with_env(self, **variables):
        return self.but(env=self.env | variables)

    @property
    def environment(self):
        ours = ("SANDTRAIL_", "OTEL_", "SUDO_", "TRACEPARENT")
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(ours)}
        if self.backend == "firecracker":
            inherited["SANDTRAIL_GUEST"] = os.environ["SANDTRAIL_GUEST"]
        return (
            inherited | {"SANDTRAIL_HOME": str(self.home)} | server_variables(self.home) | self.env
        )

    def start(self, *arguments, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        as_user = {"user": self.user, "group": self.user, "extra_groups": []} if self.user else {}
        return _Process(
            [*self.program, *map(os.fspath, arguments)],
            cwd=self.workspace,
            env=self.environment,
            **as_user | pipes | options,
        )

    def __call__(self, *arguments, stdin=b""):
        with self.start(*arguments) as process:
            try:
                streams = process.communicate(stdin, timeout=600)
            finally:
                process.kill()
        stdout, stderr = (stream.decode(errors="surrogateescape") for stream in streams)
        assert "Traceback" not in stderr or arguments[0] in ("run", "exec"), stderr
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def json_lines(self, *arguments):
        done = self(*arguments, "--json")
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    def run(self, *command, options=(), stdin=b"", status=0):
        name = new_name()
        chosen = ["--backend", self.backend, "--name", name, *options]
        done = self("run", *chosen, "--", *command, stdin=stdin)
        assert status in (None, done.returncode), done.stderr
        return Run(name, done.returncode, done.stdout, done.stderr, self)

    def shell(self, script, *options, **more):
        return self.run("sh", "-c", script, options=options, **more)

    def python(self, program, *options, **more):
        return self.run("/usr/bin/python3", "-S", "-c", program, options=options, **more)

    @contextlib.contextmanager
    def created(self, *options):
        name = new_name()
        done = self("create", "--backend", self.backend, "--name", name, *options)
        assert (done.returncode, done.stdout) == (0, f"{name}\n"), done.stderr
        try:
            yield name
        finally:
            self("stop", name)

    def show(self, ref):
        return self.json_lines("show", ref)[0]

    def processes(self, module):
        """The pids of this home's recorders or daemons."""
        return [
            pid
            for pid, command, environment in _process_list()
            if module.encode() in command and f"SANDTRAIL_HOME={self.home}".encode() in environment
        ]

    def assert_nothing_left(self):
        deadline = time.monotonic() + 5  # a process that has said goodbye still has to exit
        while self.leftovers() and time.monotonic() < deadline:
            time.sleep(0.02)
        assert self.leftovers() == []

    def leftovers(self):
        """Whatever sandboxes of this home have left on the host."""
        mounts = [
            line for line in Path("/proc/mounts").read_text().splitlines() if str(self.home) in line
        ]
        live = list((self.home / "live").glob("*"))
        return [
            *self.processes("sandtrail_runner"),
            *self.runtime_processes(),
            *self.cgroups(),
            *mounts,
            *live,
        ]

    def cgroups(self):
        """Those of this home's sandboxes. Other runs of the suite may have theirs beside them."""
        pattern = cgroup_name("*", self.home / "live") + "*"
        return [path for path in _cgroups() - _EARLIER_CGROUPS if path.match(pattern)]

    def runtime_processes(self):
        marker = f"{self.home}/live/".encode()
        return [pid for pid, command, _ in _process_list() if any(marker in w for w in command)]


def _cgroups():
    walk = os.walk("/sys/fs/cgroup")  # it passes over those that vanish meanwhile
    return {Path(parent, name) for parent, names, _ in walk for name in names}


def _start_time(process):
    return int((process / "stat").read_bytes().rpartition(b")")[2].split()[19])


# An earlier run may have had a home at the same path. What it left is not this run's.
_EARLIER_CGROUPS = _cgroups()
_RUN_BEGAN = _start_time(Path("/proc/self"))


def _process_list():
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            if _start_time(folder) < _RUN_BEGAN:
                continue
            command, environment = ((folder / n).read_bytes() for n in ("cmdline", "environ"))
        except OSError:
            continue
        yield int(folder.name), command.split(b"\0"), environment.split(b"\0")


class _Process(subprocess.Popen):
    def __exit__(self, failure, *more):
        if failure:  # or a failed test would wait for an endless command
            self.kill()
        super().__exit__(failure, *more)


def assert_one_clear_line(done, status, *words):
    assert done.returncode == status, done.stderr
    assert done.stdout == ""
    assert done.stderr.startswith("sandtrail: ") and done.stderr.count("\n") == 1, done.stderr
    for word in words:
        assert word in done.stderr


def raise_findings(home, number=1, **fields):
    """Journal made-up findings, and return their ids."""
    usual = {
        "rule": "made-up",
        "severity": "high",
        "message": "m",
        "sandbox": "s",
        "sandbox_id": "",
    }
    usual |= {"time_ns": time.time_ns(), "host": "elsewhere"}
    found = [Finding(id=os.urandom(6).hex(), **usual | fields) for _ in range(number)]
    JournalWriter(Home.open(home).new_span_journal(), Kind.FINDINGS, found).close()
    return [finding.id for finding in found]
