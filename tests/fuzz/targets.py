"""Each parser of a sandbox's bytes, as a function of those bytes.

A target catches only what the parser's caller catches, and checks that the result can be stored.
Nothing here connects to anything.
"""

import contextlib
import functools
import io
import tomllib
from types import SimpleNamespace

import msgspec

from sandtrail.model.account import Step
from sandtrail.model.agent import Agent, Housekeeping
from sandtrail.model.errors import SandtrailError
from sandtrail.model.text import decode, encode
from sandtrail.model.tracecontext import TraceContext
from sandtrail.options.checks import Mount
from sandtrail.options.network import NetworkOptions, Secret
from sandtrail.options.sandbox import Children, checked_options
from sandtrail.protocol.frames import Frame, FrameError, FrameReader
from sandtrail.sdk.result import CodeResult, Result
from sandtrail.spans import otlp
from sandtrail.spans.privacy import Privacy
from sandtrail.summary.arguments import gist
from sandtrail_probes.attribution.housekeeping import AgentHousekeeping
from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.attribution.tool_calls import ToolCall
from sandtrail_probes.ebpf.source import Losses
from sandtrail_probes.init_protocol import InitFrame
from sandtrail_runner.backends.firecracker.archive import ArchiveError, read_archive
from sandtrail_runner.backends.firecracker.backend import Firecracker
from sandtrail_runner.backends.firecracker.protocol import ClockOffset, Guest, NumberedStream
from sandtrail_runner.host.loop import Loop
from sandtrail_runner.sandbox.child_requests import child_options, parse_words
from sandtrail_runner.sandbox.children import Asker
from sandtrail_runner.sandbox.intake import Intake
from sandtrail_runner.sandbox.parts import Parts
from tests.fuzz import gateway_targets  # noqa: F401  (it registers its targets)
from tests.fuzz.harness import (
    SECRET,
    TARGETS,
    Recorder,
    chunks,
    parts,
    redactor,
    store,
    target,
    writer,
)
from tests.support import CHECKOUT
from tests.unit.probes import replays
from tests.unit.probes.builders import NEXT, launch_the_waiting, new_call

__all__ = ["TARGETS"]


@target
def frames(data):
    reader = FrameReader()
    with contextlib.suppress(FrameError):
        read = [frame for chunk in chunks(data, 7) for frame in reader.feed(chunk)]
        assert b"".join(frame.pack() for frame in read) + reader.unfinished == data


@target
def vsock_stream(data):
    stream, clock = NumberedStream(), ClockOffset()
    stream.write(b"from the recorder")
    with contextlib.suppress(FrameError):
        for connection in data.split(NEXT):
            stream.reconnected()
            for now, _ in enumerate(stream.feed(connection)):
                clock.sample(stream.peer_clock_ns, now)
                stream.next_message()
    unacknowledged, acknowledged, received = stream.saved()
    assert unacknowledged == b"from the recorder"[acknowledged:] and received <= len(data)


@target
def archive(data):
    with contextlib.suppress(ArchiveError):
        folders = [read_archive(io.BytesIO(data))]
        for folder in folders:
            for name, item in folder.items():
                assert b"/" not in name and name not in (b"", b".", b"..")
                assert not item.mode & 0o6000 and item.offset + item.size <= len(data)
                folders.append(item.children)


@target
def seccheck(data):
    """Packets, and between them pieces of the strace log."""
    store(replays.seccheck(data))


@target
def pod(data):
    store(replays.pod(data))


@target
def guest_records(data):
    """Stretches of a microVM's ring. One of 24 bytes stands for its counts of losses."""
    backend = object.__new__(Firecracker)  # its decoding needs no machine
    backend._decoder = replays.probes_decoder()
    processes = backend._decoder.processes
    backend._losses, backend._link = Losses(backend._decoder), SimpleNamespace(clock=ClockOffset())
    with contextlib.suppress(FrameError):
        for part in data.split(NEXT):
            backend._decode(Frame(Guest.COUNTS if len(part) == 24 else Guest.RECORDS, 0, part))
            launch_the_waiting(processes)
    store(processes.take_events())


def _ask_the_intake(pieces):
    processes, init = ProcessTable("sandbox"), Recorder()
    processes.adopt(2, housekeeping=True)
    processes.launch(2, new_call(), 0)
    config = SimpleNamespace(store_prompts=True)
    launch = SimpleNamespace(loop=Loop(), processes=processes, config=config, sandbox_id="s")
    launch.note = lambda text: None
    launch.layout = SimpleNamespace(host_path="/home/ada/project")
    backend = SimpleNamespace(catch_up=lambda: None)
    served = Intake(Parts(launch, backend, init, writer(), redactor()), None)
    for piece in pieces:
        served.from_init(Frame(InitFrame.DATA, 1, piece))
    served.finish()
    return [frame.payload for frame in init.frames if frame.type == InitFrame.DATA]


@target
def intake(data):
    """The pieces of one connection."""
    _ask_the_intake(data.split(NEXT))


@target
def hook(data):
    head = b"POST /hook?pid=2 HTTP/1.1\r\nHost: h\r\nContent-Length: %d\r\n\r\n" % len(data)
    (answer,) = _ask_the_intake([head + data])
    assert answer.startswith((b"HTTP/1.1 200", b"HTTP/1.1 400"))


@target
def otlp_request(data):
    kind = otlp.JSON if data.startswith(b"{") else otlp.PROTOBUF
    encoding = "gzip" * data.startswith(b"\x1f\x8b")
    with contextlib.suppress(otlp.OtlpError):
        received = otlp.read_request(data, kind, encoding, 2**20, Privacy(redactor(), True, True))
        writer().write_spans(received.spans)


@target
def cell_result(data):
    plain = Result(0, "", "", False, None, "", "", "", lambda: None)
    cell = CodeResult.of(plain, "", data, is_cut=False)
    cell.output.encode()
    assert cell.error or b"kind" in data or b"\\u" in data  # only a message can say it ended


@target
def child_request(data):
    parent = checked_options(workspace="/usr", memory="1G", pids=50)
    parent.mounts, parent.children = [Mount("/opt", "/ro", True)], Children(4, 2)
    secrets = [Secret("KEY", "api.example", SECRET)]
    parent.network = NetworkOptions(False, ["*.example:443", "203.0.113.0/24"], [], secrets)
    try:
        asked = parse_words(decode(data).split("\0")[:-1])
        assert isinstance(vars(asked).get("timeout"), float | None)
        if asked.verb in ("run", "create"):
            child = child_options(asked, parent, 4)
            assert child.memory <= 2**30 and child.pids <= 50
            assert all(mount.read_only for mount in child.mounts)
            assert not (child.network and child.network.is_open)
            msgspec.msgpack.encode(child)
    except SandtrailError as error:
        Asker(Recorder(), 1).end(125, str(error))


@target
def redaction(data):
    text = decode(data)
    for redacted in (redactor().text(text), redactor().name(text)):
        assert SECRET not in redacted
    for redacted in (*redactor().argv(text.split("\0")), redactor().head(text, 4096)):
        encode(redacted)
    redactor().holds_secret(text)


@target
def traceparent(data):
    if context := TraceContext.parse(decode(data)):
        assert TraceContext.parse(context.traceparent()) == context
        assert context.trace_id.encode() in data and context.span_id.encode() in data


@functools.cache
def _agent(name):
    preset = tomllib.loads((CHECKOUT / f"sandtrail/options/agents/{name}.toml").read_text())
    return Agent(
        name=name, program=name, links={name: f"/opt/{name}"}, runtime=None, installation=[],
        subcommands=[], files={}, providers=[], shares=[],
        habits=msgspec.convert(preset["habits"], Housekeeping),
    )  # fmt: skip


@target
def command_matching(data):
    """The command that an agent announces, then the arguments that it runs."""
    announced, arguments = map(decode, parts(data, 2))
    step = Step(kind="tool", span_id="1", started_ns=0, input=announced, reported_by="s")
    gist(step, [SimpleNamespace(id="s", host_path="/home/ada/project")])
    for name in ("claude", "codex"):
        processes = ProcessTable("sandbox")
        processes.agent = AgentHousekeeping(_agent(name), processes.tool_calls)
        agent = processes.adopt(2, housekeeping=True)
        processes.launch(2, new_call(), 0)
        started = processes.exec(agent, 1, exe=f"/opt/{name}", argv=[name], traceparent=None)
        started.path = started.exe
        processes.tool_calls.begin(ToolCall("ab" * 16, "ef" * 8, "call", announced))
        shell = processes.fork(agent, 3, 2)
        processes.exec(shell, 3, exe="/bin/sh", argv=arguments.split("\0"), traceparent=None)
        store(processes.take_events())
